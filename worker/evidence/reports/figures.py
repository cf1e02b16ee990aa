"""Rates and counts for a set of outcomes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from venire.evidence.labels.gold import GoldRow, one_per_label
from venire.evidence.reports.coverage import Coverage
from venire.evidence.stats.estimates import Estimate, Interval, TooFew
from venire.evidence.stats.rates import (
    ValueSums,
    WeightedSums,
    bounds,
    design_effect,
    weighted_mean,
    weighted_rate,
)
from venire.judges.scales import WINNERS, split_choice
from venire.model_names import without_route
from venire.outcome import KEPT, Basis
from venire.store.db.database import Database
from venire.store.reporting.counts import Count, Scope, count_cases
from venire.store.reporting.pacing import Gap, count_gaps, weighted_counts

K = TypeVar("K")
T = TypeVar("T")
R = TypeVar("R", bound="Rate | Mean")

CASES_READ = 5000  # to measure how alike the tries of a case are


class Rate(msgspec.Struct, frozen=True):
    """A rate with its 95% interval, and its bounds if many rows lack a verdict."""

    rate: float
    interval: Interval
    bounds: Interval | None = None


class Corrected(Rate, frozen=True, kw_only=True):
    """The pass rate that people would have given, and the number of labels behind it."""

    labels: int


class Share(msgspec.Struct, frozen=True):
    """A category's share of the verdicts, like a `Rate`."""

    share: float
    interval: Interval
    bounds: Interval | None
    n: int


class Mean(msgspec.Struct, frozen=True):
    """A weighted mean value with its 95% interval."""

    n: int
    value: float  # 0 to 1
    interval: Interval
    bounds: Interval | None
    score: float | None  # on a rubric's own scale


class Figures(msgspec.Struct, frozen=True, kw_only=True):
    """The rates and counts of a set of outcomes."""

    n: int  # verdicts of pass or fail
    passed: int
    pass_rate: float | None  # the judge's, weighted to stand for the traffic
    interval: Interval | None
    bounds: Interval | None  # if every row without a verdict failed, or passed
    basis: Basis
    corrected: Corrected | None
    why_uncorrected: str | None  # given only if there are labels
    mean: Mean | None  # only if there are values other than pass = 1 and fail = 0
    pairs: dict[str, Rate] | None  # "a", "b", "tie" and "flipped", as shares of the judged pairs
    categories: dict[str, Share] | None = None  # the commonest first
    outcomes: int
    scored: int  # more than `n` if external outcomes have no pass or fail
    measured: int
    abstained: int
    failed: int
    refused: int
    unscored: float  # the share of the traffic that failed, was refused or was not reached
    causes: dict[str, int]
    not_covered: int = 0  # requests that pacing left out, for which no verdict stands

    @property
    def headline(self) -> Rate | None:
        if self.corrected or self.pass_rate is None or self.interval is None:
            return self.corrected
        return Rate(self.pass_rate, self.interval, self.bounds)


def figures_in(db: Database, scope: Scope) -> Figures:
    """The judge's own figures, with no correction."""
    counts = weighted_counts(db, scope)
    return figures_with(count_gaps(db, scope), counts, design_effect_in(db, scope, counts))


def figures_with(
    gaps: Sequence[Gap], counts: Sequence[Count], inflation: float, gold: Sequence[GoldRow] = ()
) -> Figures:
    """`figures_of`, allowing for the daemon's requests that have no outcome."""
    if not gaps:
        return figures_of(counts, inflation, gold)
    coverage = Coverage.of(gaps)
    it = figures_of([*counts, coverage.as_count()], inflation, gold)
    known = sum(count.w for count in counts if count.n and count.status == "scored")

    def widened(rate: R) -> R:
        value = rate.value if isinstance(rate, Mean) else rate.rate
        return replace(rate, interval=coverage.widen(value, rate.interval, known))

    return replace(
        it,
        interval=it.interval and coverage.widen(it.pass_rate or 0, it.interval, known),
        corrected=it.corrected and widened(it.corrected),
        mean=it.mean and widened(it.mean),
        pairs=it.pairs and {name: widened(share) for name, share in it.pairs.items()},
        not_covered=round(coverage.not_covered),
    )


def design_effect_in(db: Database, scope: Scope, counts: Iterable[Count]) -> float:
    """The design effect: the factor by which rows that share a case inflate the variance."""
    if scope.sample:
        cases = count_cases(db, scope)
        return design_effect(cases) if cases else 1.0
    cases = count_cases(db, scope, CASES_READ)
    if not cases:
        return 1.0
    verdicts = sum(count.n for count in counts if count.passed >= 0 or count.winner)
    cased = sum(tries * number for (tries, _, _), number in cases.items())
    share = 1.0 if sum(cases.values()) == CASES_READ else cased / max(verdicts, cased)
    return 1 + share * (design_effect(cases) - 1)


def figures_of(
    sampled: Sequence[Count], inflation: float = 1.0, gold: Sequence[GoldRow] = ()
) -> Figures:
    """`gold` holds the labelled rows among these outcomes.

    A rate lets the outcomes stand for rows that were never reached; its bounds must not. So a
    count with an `n` of 0 adds or takes weight for the bounds and `unscored` alone.
    """
    counts = [count for count in sampled if count.n]
    statuses: Counter[str] = Counter()
    causes: Counter[str] = Counter()
    for count in counts:
        statuses[count.status] += count.n
        if count.status not in KEPT:
            causes[count.cause or count.status] += count.n
    total = sum(count.w for count in sampled) or 1
    lost = sum(count.w for count in sampled if count.status not in KEPT) / total
    undecided = sum(count.w for count in sampled if count.status != "scored") / total
    scored = [count for count in counts if count.status == "scored"]
    rated = [count for count in scored if count.passed >= 0]
    passing = _share(rated, [count for count in rated if count.passed == 1], inflation)
    passes = sum(count.w for count in sampled if count.passed == 1)
    rated_share = sum(count.w for count in sampled if count.passed >= 0) / total
    measured = sum(count.n for count in scored if count.basis == "measured")
    corrected = _corrected(counts, inflation, gold, lost) if gold and rated else None
    return Figures(
        n=sum(count.n for count in rated),
        passed=sum(count.n for count in rated if count.passed),
        pass_rate=passing.rate if passing else None,
        interval=passing.interval if passing else None,
        bounds=bounds(passes / total, undecided, rated_share + undecided) if passing else None,
        basis="measured" if 0 < measured == statuses["scored"] else "reported",
        corrected=corrected if isinstance(corrected, Corrected) else None,
        why_uncorrected=str(corrected) if isinstance(corrected, TooFew) else None,
        mean=_mean([count for count in scored if count.tenth >= 0], inflation, undecided),
        pairs=_pairs([count for count in counts if count.status in KEPT], inflation, lost),
        categories=_categories(scored, inflation, undecided),
        outcomes=statuses.total(),
        scored=statuses["scored"],
        measured=measured,
        abstained=statuses["abstained"],
        failed=statuses["failed"],
        refused=statuses["refused"],
        unscored=round(lost, 10),
        causes=dict(causes.most_common()),
    )


def as_rate(estimate: Estimate, missing: float = 0) -> Rate:
    """`missing` is the share of the sample that the estimate lacks."""
    limits = bounds(estimate.value * (1 - missing), missing, 1)
    # Rounding in the weights must not put 9 of 10 under a floor of 0.9.
    return Rate(round(estimate.value, 10), (estimate.low, estimate.high), limits)


def grouped(items: Iterable[T], keys: Callable[[T], Iterable[K]]) -> defaultdict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        for key in keys(item):
            groups[key].append(item)
    return groups


def _share(
    counts: Sequence[Count], part: Sequence[Count], inflation: float, missing: float = 0
) -> Rate | None:
    weights = (sum(count.w for count in some) for some in (counts, part))
    squares = (inflation * sum(count.ww for count in some) for some in (counts, part))
    estimate = weighted_rate(WeightedSums(*weights, *squares))
    return as_rate(estimate, missing) if isinstance(estimate, Estimate) else None


def _pairs(judged: Sequence[Count], inflation: float, missing: float) -> dict[str, Rate] | None:
    if not any(count.winner in WINNERS or count.flipped for count in judged):
        return None
    shares: dict[str, Rate | None] = {}
    for name in WINNERS:
        shares[name] = _share(
            judged, [it for it in judged if it.winner == name], inflation, missing
        )
    shares["flipped"] = _share(judged, [it for it in judged if it.flipped], inflation, missing)
    return {name: share for name, share in shares.items() if share}


def _categories(
    scored: Sequence[Count], inflation: float, missing: float
) -> dict[str, Share] | None:
    shares = {}
    for name, part in grouped(scored, lambda it: filter(None, split_choice(it.winner)[1:])).items():
        if rate := _share(scored, part, inflation, missing):
            shares[name] = Share(rate.rate, rate.interval, rate.bounds, sum(it.n for it in part))
    return dict(sorted(shares.items(), key=lambda item: (-item[1].share, item[0]))) or None


def _mean(valued: Sequence[Count], inflation: float, missing: float) -> Mean | None:
    if not any(c.ws or abs(c.wv / c.w - c.passed) > 1e-9 for c in valued):
        return None
    w, wv, ws = (sum(getattr(c, name) for c in valued) for name in ("w", "wv", "ws"))
    squares = (inflation * sum(getattr(c, name) for c in valued) for name in ("ww", "wwv", "wwvv"))
    mean = as_rate(weighted_mean(ValueSums(w, wv, *squares)), missing)
    score = ws / w if any(count.ws for count in valued) else None
    return Mean(sum(count.n for count in valued), mean.rate, mean.interval, mean.bounds, score)


def _corrected(
    counts: Sequence[Count], inflation: float, gold: Sequence[GoldRow], missing: float
) -> Corrected | TooFew:
    from venire.evidence.stats.corrected import TrafficWeight, WeightedLabel, corrected_over_models

    verdicts = {1: "pass", 0: "fail", -1: "abstained"}
    traffic = [
        TrafficWeight(
            verdicts[count.passed], without_route(count.model), count.w, inflation * count.ww
        )
        for count in counts
        if count.status in KEPT
    ]
    labels = []
    for row in one_per_label(gold):
        verdict = verdicts[-1 if row.outcome.passed is None else row.outcome.passed]
        model = without_route(row.outcome.model or "")
        labels.append(WeightedLabel(verdict, model, row.passed, row.weight))
    estimate = corrected_over_models(traffic, labels)
    if isinstance(estimate, TooFew):
        return estimate
    rate = as_rate(estimate, missing)
    return Corrected(rate.rate, rate.interval, rate.bounds, labels=len(labels))
