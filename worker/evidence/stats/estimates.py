"""The result types of the statistics, and exact binomial bounds."""

from dataclasses import dataclass

Interval = tuple[float, float]

MIN_LABELS = 10  # for any figure of agreement


@dataclass(frozen=True, slots=True)
class Estimate:
    """A point estimate with its two-sided interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class TooFew:
    """The result when there is too little data. `what` names the thing counted."""

    what: str
    need: int
    have: int

    def __str__(self) -> str:
        return f"too few {self.what}: need {self.need}, have {self.have}"


def upper_bound(events: float, n: float, delta: float) -> float:
    """The one-sided Clopper-Pearson bound: the true rate is higher with probability `delta`."""
    from scipy.special import betaincinv

    return 1.0 if events >= n else float(betaincinv(events + 1, n - events, 1 - delta))


def clopper_pearson(events: float, n: float, confidence: float = 0.95) -> tuple[float, float]:
    tail = (1 - confidence) / 2
    return 1 - upper_bound(n - events, n, tail), upper_bound(events, n, tail)


def sign_test(one_way: int, other_way: int) -> float:
    """The two-sided p-value for both ways being equally likely."""
    from scipy.special import bdtr

    return min(1.0, 2 * float(bdtr(min(one_way, other_way), one_way + other_way, 0.5)))
