"""When a growing sample is large enough: for a precision, or to settle a gate."""

from dataclasses import dataclass
from math import ceil, lgamma, log

from venire.core import SetupError
from venire.evidence.stats.rates import wilson, z_score

FIRST_LOOK = 60  # rows
_WRONG_GATE = 0.05
_MOST_GROWTH = 1.6  # between two looks
_LEAST_GROWTH = 1.01


@dataclass(frozen=True, slots=True)
class Precision:
    within: float  # both ends of the 95% interval are to be this near the rate
    floor: float | None = None  # a gate: knowing the rate's side of it is enough

    def __post_init__(self) -> None:
        if not 0.0001 <= self.within < 0.5:
            raise SetupError("A precision is from 0.0001 to under 0.5: 0.02 means two points.")

    @property
    def most_rows(self) -> int:
        """What independent rows need at worst, which is at a rate of one half."""
        return ceil((z_score(0.95) / (2 * self.within)) ** 2)

    def growth(self, rate: float, n: float) -> float | None:
        """The factor by which a sample of `n` effective rows should grow. None: it is enough."""
        low, high = wilson(rate * n, n)
        reach = max(rate - low, high - rate)
        if reach <= self.within or (self.floor and _is_settled(rate * n, n, self.floor)):
            return None
        return min(max((reach / self.within) ** 2, _LEAST_GROWTH), _MOST_GROWTH)


def _is_settled(passed: float, n: float, floor: float) -> bool:
    """Robbins's mixture test, with a uniform prior. It is valid however often it is asked."""
    failed = n - passed
    if floor >= 1:
        return failed > 0
    mixture = lgamma(passed + 1) + lgamma(failed + 1) - lgamma(n + 2)
    return mixture - passed * log(floor) - failed * log(1 - floor) >= -log(_WRONG_GATE)
