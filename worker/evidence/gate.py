"""What a gate decides. The exit status and the files for CI are all read from one `Gate`."""

from collections.abc import Collection, Mapping
from numbers import Real
from typing import NamedTuple

import msgspec

from venire.core import SetupError

# Exit statuses. Only TOO_LOW says that the answers are bad; the others, that nothing is known.
UNRELIABLE, CAPPED, TOO_LOW, CANNOT_TELL, INTERRUPTED = 1, 3, 4, 5, 130

EVERY = "*"  # in `Floors`: any evaluator that is not named

Floors = Mapping[str, float]  # the lowest pass rate allowed, by evaluator id
FailUnder = float | Floors | None


class Finding(NamedTuple):
    """One reason why a gate does not pass."""

    status: int
    why: str
    evaluator: str | None = None  # None if it is about the input as a whole

    def __str__(self) -> str:
        return f"{self.evaluator}: {self.why}" if self.evaluator else self.why


class Gate(msgspec.Struct, frozen=True):
    findings: list[Finding]  # the first decides

    @property
    def status(self) -> int:
        return self.findings[0].status if self.findings else 0

    def about(self, evaluator: str | None) -> "Gate":
        return Gate([it for it in self.findings if it.evaluator == evaluator])


WAS_INTERRUPTED = Finding(
    INTERRUPTED, "Interrupted. The verdicts so far are kept, and the same command goes on."
)
CAP_REACHED = "A cap stopped the run. The same command goes on, after 00:00 UTC or with more."


def as_floors(fail_under: FailUnder) -> dict[str, float]:
    if fail_under is None:
        return {}
    floors = dict(fail_under) if isinstance(fail_under, Mapping) else {EVERY: fail_under}
    if not all(isinstance(it, Real) and 0 <= float(it) <= 1 for it in floors.values()):
        raise SetupError("A floor is a pass rate from 0 to 1, such as 0.9.")
    return {name: float(floor) for name, floor in floors.items()}


def floor_of(floors: Floors, evaluator: str) -> float | None:
    """Its own, else its checklist's, else the one for all."""
    return next((floors[name] for name in (*_names(evaluator), EVERY) if name in floors), None)


def is_named(floors: Floors, evaluator: str) -> bool:
    return any(name in floors for name in _names(evaluator))


def require_rated(floors: Floors, rated: Collection[str]) -> None:
    """Refuses a floor that would hold nothing. `rated` are the evaluators with a pass rate."""
    known = {name for evaluator in rated for name in _names(evaluator)}
    if unknown := [name for name in floors if name not in known and name != EVERY]:
        raise SetupError(
            f"There is a floor for `{unknown[0]}`, but no such evaluator gives a pass rate here. "
            f"Those that do: {', '.join(rated) or 'none'}."
        )


def under_floor(evaluator: str, rate: float, floor: float, kind: str = "pass") -> Finding:
    return Finding(TOO_LOW, f"the {kind} rate, {rate:.2%}, is under {floor:.2%}.", evaluator)


def in_doubt(evaluator: str, floor: float, kind: str = "pass") -> Finding:
    why = f"rows with no verdict could put the {kind} rate under {floor:.2%}."
    return Finding(UNRELIABLE, why, evaluator)


def too_many_unscored(evaluator: str, share: float, allowed: float) -> Finding:
    over = f"over --max-unscored ({allowed:.2%})"
    why = f"{share:.2%} of rows met an error, were refused or are missing, {over}."
    return Finding(UNRELIABLE, why, evaluator)


def no_verdict(evaluator: str | None) -> Finding:
    start = "no" if evaluator else "There is no"
    return Finding(UNRELIABLE, f"{start} verdict to hold against --fail-under.", evaluator)


def _names(evaluator: str) -> tuple[str, str]:
    return evaluator, evaluator.partition("/")[0]
