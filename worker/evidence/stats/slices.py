"""Tests of whether some rows fail more often than others, with weights and repeated cases."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from math import exp, lgamma, sqrt
from statistics import NormalDist
from typing import NamedTuple

from venire.evidence.stats.estimates import Interval
from venire.evidence.stats.rates import WeightedSums, design_effect, wilson


class Tally(NamedTuple):
    """Sums over some rows, where w is a row's weight. A row that is `marked` is, say, a fail."""

    n: int = 0
    marked: int = 0
    w: float = 0
    marked_w: float = 0
    ww: float = 0
    marked_ww: float = 0
    shared: float = 0  # the covariance of rows that share a case, on the scale of `ww`

    @property
    def rate(self) -> float:
        return min(max(self.marked_w / self.w, 0.0), 1.0) if self.n else 0.0

    @property
    def size(self) -> float:
        """How many independent rows of equal weight would tell as much."""
        if not self.n:
            return 0.0
        size = self.w**2 / self.ww
        if 0 < self.marked < self.n:  # it is less if the marked rows are the heavy ones
            size = min(size, WeightedSums(*self[2:6]).effective_n)
        return size / (1 + max(self.shared, 0) / self.ww)

    @property
    def interval(self) -> Interval:
        return wilson(self.rate * self.size, self.size)

    def without(self, part: "Tally") -> "Tally":
        """A case that lies on both sides keeps all its covariance here, which errs on caution."""
        return Tally._make(whole - some for whole, some in zip(self, part, strict=True))


class Rows:
    """Weighted rows, some of them marked. A row whose case is None stands alone."""

    def __init__(
        self, marked: Sequence[bool], weights: Sequence[float], cases: Sequence[object]
    ) -> None:
        self._marked, self._weights, self._cases = marked, weights, cases
        self._correlation = _correlation(marked, cases)
        self.all = self.tally(range(len(marked)))

    def tally(self, places: Iterable[int]) -> Tally:
        n = marked = 0
        w = marked_w = ww = marked_ww = pairs = 0.0
        by_case: defaultdict[object, float] = defaultdict(float)
        for place in places:
            weight = self._weights[place]
            n, w, ww = n + 1, w + weight, ww + weight * weight
            if self._marked[place]:
                marked, marked_w, marked_ww = marked + 1, marked_w + weight, marked_ww + weight**2
            if self._correlation and (case := self._cases[place]) is not None:
                pairs += 2 * weight * by_case[case]
                by_case[case] += weight
        return Tally(n, marked, w, marked_w, ww, marked_ww, self._correlation * pairs)


def _correlation(marked: Sequence[bool], cases: Sequence[object]) -> float:
    """How alike two rows of one case are, from 0 to 1."""
    members: defaultdict[object, list[int]] = defaultdict(list)
    for place, case in enumerate(cases):
        if case is not None:
            members[case].append(place)
    repeated = Counter(
        (len(places), sum(marked[it] for it in places), 1.0)
        for places in members.values()
        if len(places) > 1
    )
    if not repeated:
        return 0.0
    rows = sum(tries * count for (tries, _, _), count in repeated.items())
    if_identical = sum(tries**2 * count for (tries, _, _), count in repeated.items()) / rows
    return (design_effect(repeated) - 1) / (if_identical - 1)


def p_higher(a: Tally, b: Tally) -> float:
    """The one-sided p-value for a's rate being above b's: Fisher's test, at the effective sizes."""
    return _fisher(a.rate, a.size, b.rate, b.size)


def p_larger_share(a: Tally, all_a: Tally, b: Tally, all_b: Tally) -> float:
    """Likewise, for a being a larger part of its rows than b is. A case is taken to move whole."""
    sizes = (it.w**2 / (it.ww + it.shared) for it in (all_a, all_b))
    return _fisher(a.w / all_a.w, next(sizes), b.w / all_b.w, next(sizes))


def p_rose_more(a_then: Tally, a_now: Tally, b_then: Tally, b_now: Tally) -> float:
    """The one-sided p-value for a's rate having risen by more points than b's."""
    parts = a_now, a_then, b_now, b_then
    if not all(part.n for part in parts):
        return 1.0
    # Agresti and Caffo's added rows keep the variance of a small or uniform part above 0.
    rates = [(it.rate * it.size + 1) / (it.size + 2) for it in parts]
    variance = sum(p * (1 - p) / (it.size + 2) for p, it in zip(rates, parts, strict=True))
    return NormalDist().cdf(-(rates[0] - rates[1] - rates[2] + rates[3]) / sqrt(variance))


def _fisher(rate_a: float, size_a: float, rate_b: float, size_b: float) -> float:
    if rate_a <= rate_b or not (size_a and size_b):
        return 1.0
    n_a, n_b = max(1, round(size_a)), max(1, round(size_b))
    seen = round(rate_a * n_a)
    events = seen + round(rate_b * n_b)
    term = exp(_ways(n_a, seen) + _ways(n_b, events - seen) - _ways(n_a + n_b, events))
    total = 0.0
    for k in range(seen, min(n_a, events) + 1):
        total += term
        term *= (n_a - k) * (events - k) / ((k + 1) * (n_b - events + k + 1))
        if term <= total * 1e-12:
            break
    return min(total, 1.0)


def _ways(n: int, k: int) -> float:
    """The logarithm of n choose k."""
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
