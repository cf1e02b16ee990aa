"""A function of a record, as a judge."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import msgspec
from msgspec.structs import astuple

from venire.core import VenireError
from venire.judges.protocol import Ask, Kind, Slot, Verdict, Vote, eval_ver
from venire.judges.record import CheckResult, Record
from venire.judges.replies import short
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


class Params(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A built-in check's `params`, and the test that they describe."""

    version: ClassVar[int] = 1  # raise it when the same params could give another verdict
    reads_tool_calls: ClassVar[bool] = False

    @property
    def needs(self) -> Sequence[str]:
        return ("response",)

    def build(self) -> Test:
        """Override this to prepare something once, or else just `test`."""
        return self.test

    def test(self, record: Record) -> Result:
        raise NotImplementedError


class Check:
    kind: Kind = "bool"
    seats: Sequence[Seat] = ()

    def __init__(
        self,
        test: Callable[[Record], object],
        needs: Sequence[str],
        identity: object,
        reads_tool_calls: bool = True,
        sees_metadata: bool = False,
    ) -> None:
        self.identity = identity
        self.sees_metadata = sees_metadata  # its verdict may turn on more than the text
        self.reads_tool_calls = reads_tool_calls
        self._test = test
        self._needs = needs
        self.key = eval_ver(self)  # names its result in a redacted record

    def step(self, record: Record, votes: Mapping[Slot, Vote]) -> Verdict:
        if record.original:
            status, cause, passed, reason = astuple(record.original.checks.get(self.key, _TOO_LATE))
        else:
            status, cause, passed, reason = astuple(self.run(record))
        return Verdict(
            status, cause, passed, None if passed is None else float(passed), reason=reason
        )

    def run(self, record: Record, mask: Callable[[str], str] = str) -> CheckResult:
        """`mask` gets the whole reason: once that is shortened, a value in it may be cut in two."""
        if refusal := missing(record, self._needs):
            return CheckResult("refused", refusal.cause, reason=refusal.reason)
        try:
            result = self._test(record)
        except VenireError as error:
            return _failed(mask(str(error)))
        except Exception as error:  # one bad record must not end a run
            return _failed(mask(f"The check raised {type(error).__name__}: {error}"))
        passed, reason = result if isinstance(result, tuple) and len(result) == 2 else (result, "")
        if not isinstance(passed, bool):
            kind = f"{type(passed).__module__}.{type(passed).__name__}".removeprefix("builtins.")
            return _failed(f"The check returned {kind}. Return a bool, or a bool and a reason.")
        has_reason = isinstance(reason, str) and reason
        return CheckResult("scored", None, passed, short(mask(reason)) if has_reason else None)

    def asks(self, record: Record) -> Mapping[Slot, Ask]:
        return {}


def _failed(reason: str) -> CheckResult:
    return CheckResult("failed", "check_error", reason=short(reason))
