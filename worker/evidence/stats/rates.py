"""Pass rates with intervals. Standard library only, so any command can afford to import it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist

from venire.evidence.stats.estimates import Estimate, Interval, TooFew

# How many cases have each number of tries, number of passes, and weight.
Cases = Mapping[tuple[int, int, float], int]

# The share of a sample that may lack a verdict before rates get bounds and, by default, gates fail.
MAX_UNSCORED = 0.01


def z_score(confidence: float) -> float:
    """The normal quantile of a two-sided interval: 1.96 at 0.95."""
    return NormalDist().inv_cdf((1 + confidence) / 2)


def wilson(passed: float, n: float, confidence: float = 0.95) -> tuple[float, float]:
    """Wilson's score interval. Counts may be fractional. With no rows it is (0, 1)."""
    if n <= 0:
        return 0.0, 1.0
    z = z_score(confidence)
    centre = (passed + z * z / 2) / (n + z * z)
    half_width = z * sqrt(max(passed * (n - passed), 0) / n + z * z / 4) / (n + z * z)
    low, high = centre - half_width, centre + half_width
    return (0.0 if passed <= 0 else low), (1.0 if passed >= n else high)


def rows_behind(share: float, interval: Interval) -> float:
    """The inverse of `wilson` at 95%: how many independent rows would give this interval."""
    end = max(interval, key=lambda it: abs(it - share))
    return z_score(0.95) ** 2 * end * (1 - end) / (share - end) ** 2


def rate(passed: float, n: float, confidence: float = 0.95) -> Estimate | TooFew:
    """The share that passed, with Wilson's interval."""
    if n <= 0:
        return TooFew("rows", need=1, have=0)
    return Estimate(passed / n, *wilson(passed, n, confidence))


def bounds(passed: float, missing: float, total: float) -> Interval | None:
    """The rate if all the rows without a verdict failed, and if all passed. None if they are few.

    The arguments are counts or weights, and `total` includes `missing`.
    """
    if missing <= 0 or round(missing / total, 10) <= MAX_UNSCORED:
        return None
    return round(passed / total, 10), round((passed + missing) / total, 10)


def could_overturn(limits: Interval | None, floor: float, max_unscored: float) -> bool:
    """Whether more rows lack a verdict than is allowed, and enough to put a rate under `floor`."""
    if limits is None:
        return False
    low, high = limits
    return low < floor and round(high - low, 9) > max_unscored


@dataclass(frozen=True, slots=True)
class WeightedSums:
    """The sums for a weighted rate, with w = 1 / inclusion probability and y = 1 for a pass."""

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


@dataclass(frozen=True, slots=True)
class ValueSums:
    """The sums for a weighted mean of values v from 0 to 1: `wwv` is SUM(w * w * v)."""

    w: float
    wv: float
    ww: float
    wwv: float
    wwvv: float


def weighted_mean(sums: ValueSums, confidence: float = 0.95) -> Estimate:
    """A weighted mean, with Wilson's interval at the sample size that has the same variance.

    One prior row at each end of the range keeps the interval open when all values agree.
    """
    mean, rows = min(max(sums.wv / sums.w, 0.0), 1.0), sums.w**2 / sums.ww
    spread = max(sums.wwvv - 2 * mean * sums.wwv + mean**2 * sums.ww, 0) / sums.w**2
    variance = spread + (mean**2 + (1 - mean) ** 2) / rows**2
    n = max(rows, mean * (1 - mean) / variance)
    return Estimate(mean, *wilson(mean * n, n, confidence))


def design_effect(cases: Cases) -> float:
    """The design effect: how much correlated tries of a case inflate a pass rate's variance.

    Where the data cannot show the correlation, the tries count as identical.
    """
    rows = [(tries, passes, w, count) for (tries, passes, w), count in cases.items()]
    total, number = sum(t * w * c for t, _, w, c in rows), sum(cases.values())
    share = sum(p * w * c for _, p, w, c in rows) / total
    copies = sum((t * w) ** 2 * c for t, _, w, c in rows) / sum(t * w**2 * c for t, _, w, c in rows)
    if number < 2 or not 0 < share < 1:
        return copies
    together = sum((w * (p - t * share)) ** 2 * c for t, p, w, c in rows)
    apart = sum(w**2 * (p * (1 - share) ** 2 + (t - p) * share**2) * c for t, p, w, c in rows)
    # A prior of one case with identical tries, since a few cases may hide the correlation.
    return min(max((together / apart * number + copies) / (number - 1), 1.0), copies)
