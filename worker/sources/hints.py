"""Spells a field mapping in messages the way that the user would write it."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_in_python = ContextVar("in_python", default=False)


@contextmanager
def python_hints() -> Iterator[None]:
    """Inside `with`, readers' messages name the `mapping` argument in place of `--map`."""
    token = _in_python.set(True)
    try:
        yield
    finally:
        _in_python.reset(token)


def map_hint(**paths: str) -> str:
    """With no paths, the option's name."""
    if _in_python.get():
        return f"mapping={paths}" if paths else "`mapping`"
    pairs = [f"{field}={path}" for field, path in paths.items()]
    return " ".join(f"--map {shlex.quote(pair)}" for pair in pairs) or "--map"
