"""The values that every statistic shares."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Estimate:
    """A value with its two-sided interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class TooFew:
    """Stands in for a statistic that the data cannot support. `what` names the thing counted."""

    what: str
    need: int
    have: int

    def __str__(self) -> str:
        return f"too few {self.what}: need {self.need}, have {self.have}"
