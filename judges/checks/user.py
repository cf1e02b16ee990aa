"""A user's own function as a check, and its version."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from hashlib import sha256
from textwrap import dedent
from tokenize import TokenError
from typing import Any

import msgspec

from venire.core import SetupError
from venire.judges.checks.base import Check
from venire.judges.protocol import Judge
from venire.judges.record import Record


def function_check(
    function: Callable[..., object],
    params: Mapping[str, Any] | None = None,
    *,
    needs: Sequence[str] | None = None,
    version: str | None = None,
) -> Judge:
    """Your own check: `function(record, **params)` returns a bool, or a bool and a reason.

    A record without a field in `needs` (by default the response) is refused. The judge's version
    follows `params` and the function's source, or a stated `version` in place of the source.
    `needs` and `version` may also be attributes of the function.
    """
    name = getattr(function, "__name__", type(function).__name__)
    if inspect.iscoroutinefunction(function):
        raise SetupError(f"The check {name} is async. A check does no I/O: use a plain function.")
    try:
        inspect.signature(function).bind(None, **(params or {}))
    except TypeError as error:
        raise SetupError(f"The check {name} cannot take a record and `params`: {error}.") from None
    needs = getattr(function, "needs", ("response",)) if needs is None else needs
    if isinstance(needs, str) or not set(needs) <= set(Record.__struct_fields__):
        raise SetupError(f"The `needs` of the check {name} must be a list of a record's fields.")
    version = getattr(function, "version", None) if version is None else version
    test = partial(function, **(params or {}))
    code = _digest(_source(function)) if version is None else str(version)
    identity = {"function": code, "params": _digest(sorted((params or {}).items()))}
    return Check(test, needs, identity, sees_metadata=True)


def _source(function: Any) -> object:
    """The function's source text, or its name if it has none. Never state that can change."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        bound = [*enumerate(function.args), *sorted(function.keywords.items())]
        constants = [pair for pair in bound if isinstance(pair[1], str | int | float | None)]
        return _source(function.func), constants
    named = function if hasattr(function, "__qualname__") else type(function)
    try:
        return dedent(inspect.getsource(named)).strip()
    except (OSError, TypeError, SyntaxError, TokenError):  # typed at a prompt, or compiled
        return named.__qualname__


def _digest(value: object) -> str:
    """Stored versions rely on this never changing."""

    def plain(item: object) -> object:
        if isinstance(item, Mapping):
            item = list(item.items())
        return list(map(plain, item)) if isinstance(item, list | tuple) else repr(item)

    return sha256(msgspec.json.encode(plain(value))).hexdigest()[:16]
