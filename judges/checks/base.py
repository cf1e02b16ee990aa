"""A function of a record as a judge: the base of the built-in checks, and a user's own."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from hashlib import sha256
from textwrap import dedent
from tokenize import TokenError
from typing import Any, ClassVar

import msgspec

from venire.core import SetupError, VenireError
from venire.judges.protocol import Ask, Judge, Slot, Verdict, Vote, eval_ver
from venire.judges.record import CheckResult, Record, Unit
from venire.judges.replies import short
from venire.judges.scales import PASS_FAIL
from venire.judges.sections import missing
from venire.transports import Seat

Result = bool | tuple[bool, str | None]
Test = Callable[[Record], Result]

REDACTED = "redacted"
_TOO_LATE = CheckResult(
    "refused",
    REDACTED,
    reason="Only a redacted copy of the text is left, and this check needs the true one. "
    "Score the log itself.",
)


class MissingField(VenireError):
    """The record lacks something that only the test can tell it needs."""


class Params(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A built-in check's `params`, and the test that they describe."""

    version: ClassVar[int] = 1  # raise it when the same params could give another verdict
    reads_tool_calls: ClassVar[bool] = False
    unit: ClassVar[Unit] = "call"  # of an evaluator that names none

    @property
    def needs(self) -> Sequence[str]:
        return ("response",)

    def verbatim(self, record: Record) -> object:
        """The part of a record in which redaction could change the verdict."""
        return record

    def build(self) -> Test:
        """Override this to prepare something once, or else just `test`."""
        return self.test

    def test(self, record: Record) -> Result:
        raise NotImplementedError


class Check:
    scale = PASS_FAIL
    seats: Sequence[Seat] = ()

    def __init__(
        self,
        test: Callable[[Record], object],
        needs: Sequence[str],
        identity: object,
        reads_tool_calls: bool = True,
        sees_metadata: bool = False,
        verbatim: Callable[[Record], object] = lambda record: record,
        threshold: float = 0.5,
    ) -> None:
        self.verbatim = verbatim
        self.needs_trace = not {"context", "retrieved", "metadata", "agent"}.isdisjoint(needs)
        self.identity = identity
        self.sees_metadata = sees_metadata  # its verdict may turn on more than the text
        self.reads_tool_calls = reads_tool_calls
        self._test = test
        self._threshold = threshold  # for a test that returns a number
        self._needs = needs
        self.key = eval_ver(self)  # names its result in a redacted record

    def step(self, record: Record, votes: Mapping[Slot, Vote]) -> Verdict:
        # That a run is unfinished shows only once its trace is read, after redaction.
        if record.original and (self.reads_tool_calls or not record.unfinished):
            it = record.original.checks.get(self.key, _TOO_LATE)
        else:
            it = self.run(record)
        value = float(it.passed) if it.value is None and it.passed is not None else it.value
        return Verdict(it.status, it.cause, it.passed, value, reason=it.reason)

    def run(self, record: Record, mask: Callable[[str], str] = str) -> CheckResult:
        """`mask` gets the whole reason: once that is shortened, a value in it may be cut in two."""
        if refusal := missing(record, self._needs, any_step=self.reads_tool_calls):
            return CheckResult("refused", refusal.cause, reason=refusal.reason)
        try:
            result = self._test(record)
        except MissingField as error:
            return CheckResult("refused", "missing_field", reason=str(error))
        except VenireError as error:
            return _failed(mask(str(error)))
        except Exception as error:  # one bad record must not end a run
            return _failed(mask(f"The check raised {type(error).__name__}: {error}"))
        said, reason = result if isinstance(result, tuple) and len(result) == 2 else (result, "")
        reason = short(mask(reason)) if isinstance(reason, str) and reason else None
        if type(said).__module__ == "numpy" and getattr(said, "shape", None) == ():
            said = getattr(said, "item")()  # noqa: B009
        if isinstance(said, bool):
            return CheckResult("scored", None, said, reason)
        if isinstance(said, int | float) and 0 <= said <= 1:
            return CheckResult("scored", None, said >= self._threshold, reason, float(said))
        kind = f"{type(said).__module__}.{type(said).__name__}".removeprefix("builtins.")
        kind = "a number outside 0 to 1" if isinstance(said, int | float) else kind
        return _failed(
            f"The check returned {kind}. Return a bool or a number from 0 to 1, "
            "alone or with a reason."
        )

    def asks(self, record: Record) -> Mapping[Slot, Ask]:
        return {}


def _failed(reason: str) -> CheckResult:
    return CheckResult("failed", "check_error", reason=short(reason))


def function_check(
    function: Callable[..., object], params: Mapping[str, Any] | None = None
) -> Judge:
    """Your own check: `function(record, **params)` returns a bool or a number from 0 to 1.

    It may add a reason. A number passes at `threshold` (0.5) or more.
    A record without a field in `needs` (by default the response) is refused. The judge's version
    follows `params` and the function's source, or a stated `version` in place of the source.
    `needs`, `threshold` and `version` are optional attributes of the function.
    """
    name = getattr(function, "__name__", type(function).__name__)
    if inspect.iscoroutinefunction(function):
        raise SetupError(f"The check {name} is async. A check does no I/O: use a plain function.")
    try:
        inspect.signature(function).bind(None, **(params or {}))
    except TypeError as error:
        raise SetupError(f"The check {name} cannot take a record and `params`: {error}.") from None
    needs = getattr(function, "needs", ("response",))
    if isinstance(needs, str) or not set(needs) <= set(Record.__struct_fields__):
        raise SetupError(f"The `needs` of the check {name} must be a list of a record's fields.")
    version = getattr(function, "version", None)
    test = partial(function, **(params or {}))
    code = _digest(_source(function)) if version is None else str(version)
    identity = {"function": code, "params": _digest(sorted((params or {}).items()))}
    threshold = getattr(function, "threshold", 0.5)
    if not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
        raise SetupError(f"The `threshold` of the check {name} must be a number from 0 to 1.")
    if threshold != 0.5:
        identity["threshold"] = str(float(threshold))
    return Check(test, needs, identity, sees_metadata=True, threshold=threshold)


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
