"""Pass rates with intervals. Standard library only, so any command can afford to import it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist

from venire.evidence.stats.results import Estimate, TooFew


def z_score(confidence: float) -> float:
    """The normal quantile of a two-sided interval: 1.96 at 0.95."""
    return NormalDist().inv_cdf((1 + confidence) / 2)


def wilson(passed: float, n: float, confidence: float = 0.95) -> tuple[float, float]:
    """Wilson's score interval. Counts may be fractional; no rows rule nothing out: (0, 1)."""
    if n <= 0:
        return 0.0, 1.0
    z = z_score(confidence)
    centre = (passed + z * z / 2) / (n + z * z)
    reach = z * sqrt(max(passed * (n - passed), 0) / n + z * z / 4) / (n + z * z)
    return (0.0 if passed <= 0 else centre - reach), (1.0 if passed >= n else centre + reach)


def rate(passed: float, n: float, confidence: float = 0.95) -> Estimate | TooFew:
    """The share that passed, with Wilson's interval."""
    if n <= 0:
        return TooFew("rows", need=1, have=0)
    return Estimate(passed / n, *wilson(passed, n, confidence))


@dataclass(frozen=True, slots=True)
class WeightedSums:
    """All that a weighted rate needs, with w = 1 / inclusion probability and y = 1 for a pass."""

    weight: float  # SUM(w)
    passed_weight: float  # SUM(w * y)
    squared_weight: float  # SUM(w * w)
    passed_squared_weight: float  # SUM(w * w * y)

    @classmethod
    def of(cls, passed: Sequence[bool], weights: Sequence[float] | None = None) -> "WeightedSums":
        every = [1.0] * len(passed) if weights is None else weights
        passing = [w for w, y in zip(every, passed, strict=True) if y]
        return cls(sum(every), sum(passing), sum(w * w for w in every), sum(w * w for w in passing))

    @property
    def effective_n(self) -> float:
        """How many equally likely rows would give the rate the same variance."""
        if self.weight <= 0:
            return 0.0
        share = self.passed_weight / self.weight
        if not 0 < share < 1:
            return self.weight**2 / self.squared_weight
        failed_squared_weight = self.squared_weight - self.passed_squared_weight
        spread = self.passed_squared_weight * (1 - share) ** 2 + failed_squared_weight * share**2
        return share * (1 - share) * self.weight**2 / spread


def weighted_rate(sums: WeightedSums, confidence: float = 0.95) -> Estimate | TooFew:
    """The traffic's pass rate from rows sampled with unequal, known probabilities.

    With equal probabilities this is exactly `rate`.
    """
    n = sums.effective_n
    return rate(n * (sums.passed_weight / sums.weight) if n else 0, n, confidence)
