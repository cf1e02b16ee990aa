"""System B's pass rate minus system A's, and whether B is shown to be worse."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Literal

from venire.evidence.stats.estimates import Estimate, TooFew, sign_test
from venire.evidence.stats.rates import wilson, z_score

Conclusion = Literal["worse", "not_worse", "cannot_tell"]

_JUST = 1e-9  # past 0


@dataclass(frozen=True, slots=True)
class PairedCounts:
    """A 2x2 table of cases that both systems tried once, by which of them passed."""

    both: int
    only_a: int
    only_b: int
    neither: int


def paired_difference(pairs: PairedCounts) -> Estimate | TooFew:
    """B minus A on the same cases, with Newcombe's interval (his method 10).

    Close to 0, it and McNemar's exact test can disagree. The exact test then says on which side
    of 0 the interval ends.
    """
    a, b = pairs.both + pairs.only_a, pairs.both + pairs.only_b
    n = a + pairs.only_b + pairs.neither
    if not n:
        return TooFew("cases scored on both sides", 1, 0)
    cross = pairs.both * pairs.neither - pairs.only_a * pairs.only_b
    corrected = max(cross - n / 2, 0) if cross > 0 else cross
    correlation = corrected / sqrt(a * (n - a) * b * (n - b)) if corrected else 0
    found = _newcombe(a, n, b, n, correlation)
    if mcnemar(pairs) >= 0.05:
        return Estimate(found.value, min(found.low, 0.0), max(found.high, 0.0))
    if found.value < 0:
        return Estimate(found.value, found.low, min(found.high, -_JUST))
    return Estimate(found.value, max(found.low, _JUST), found.high)


def paired_accuracy(
    right_a: Sequence[bool], right_b: Sequence[bool], weights: Sequence[float]
) -> Estimate | TooFew:
    """Judge B's accuracy minus judge A's, on the same labelled rows.

    The interval is Agresti and Min's, at 80%, so that each end is a 90% bound. Uneven weights
    count as fewer rows.
    """
    if not weights:
        return TooFew("labelled rows that both judged", 1, 0)
    total = sum(weights)
    n = total**2 / sum(weight * weight for weight in weights)
    rows = list(zip(right_a, right_b, weights, strict=True))
    fixed = n * sum(weight for a, b, weight in rows if b and not a) / total
    broken = n * sum(weight for a, b, weight in rows if a and not b) / total
    centre = (fixed - broken) / (n + 2)
    reach = z_score(0.8) * sqrt(fixed + broken + 1 - (fixed - broken) ** 2 / (n + 2)) / (n + 2)
    return Estimate((fixed - broken) / n, max(-1.0, centre - reach), min(1.0, centre + reach))


def mcnemar(pairs: PairedCounts) -> float:
    """The exact two-sided p-value for no difference."""
    return sign_test(pairs.only_a, pairs.only_b)


def case_difference(rates_a: Sequence[float], rates_b: Sequence[float]) -> Estimate | TooFew:
    """B minus A where cases were tried several times: give each case's pass rate on each side.

    Tries of one case are not independent, so the interval resamples whole cases.
    """
    from venire.evidence.stats.bootstrap import MIN_CASES, bounded_mean

    if len(rates_a) < MIN_CASES:
        return TooFew("cases scored on both sides", MIN_CASES, len(rates_a))
    changes = Counter(b - a for a, b in zip(rates_a, rates_b, strict=True))
    return bounded_mean(changes, -1)


def independent_difference(
    passed_a: float, n_a: float, passed_b: float, n_b: float
) -> Estimate | TooFew:
    """B minus A on different cases, with Newcombe's interval. Counts may be effective ones."""
    if min(n_a, n_b) <= 0:
        return TooFew("scored rows on each side", 1, 0)
    return _newcombe(passed_a, n_a, passed_b, n_b, 0)


def conclude(difference: Estimate | TooFew, max_drop: float) -> Conclusion:
    """Whether B is shown worse than A by more than `max_drop`, shown not to be, or neither."""
    if isinstance(difference, TooFew):
        return "cannot_tell"
    if difference.high < -max_drop:
        return "worse"
    return "not_worse" if difference.low > -max_drop else "cannot_tell"


def _newcombe(
    passed_a: float, n_a: float, passed_b: float, n_b: float, correlation: float
) -> Estimate:
    def half_width(x: float, y: float) -> float:
        return sqrt(max(x * x - 2 * correlation * x * y + y * y, 0))

    a, (a_low, a_high) = passed_a / n_a, wilson(passed_a, n_a)
    b, (b_low, b_high) = passed_b / n_b, wilson(passed_b, n_b)
    change = b - a
    below, above = half_width(b - b_low, a_high - a), half_width(b_high - b, a - a_low)
    return Estimate(change, change - below, change + above)
