"""A run's summary: counts, pass rates and spend."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from venire.evidence.stats.estimates import Estimate
from venire.evidence.stats.rates import (
    MAX_UNSCORED,
    Cases,
    WeightedSums,
    bounds,
    could_overturn,
    design_effect,
    weighted_rate,
)
from venire.judges import Unit
from venire.judges.scales import split_choice
from venire.outcome import Basis
from venire.sources import Unreadable
from venire.store import Database
from venire.store.db.text import tags_from
from venire.store.evidence.copies import labelled_with_other_text
from venire.store.judging.runs import Sample, StoredRun
from venire.store.reporting.counts import Scope, count_cases
from venire.store.reporting.run_counts import Bucket, buckets_of


class Verdicts(msgspec.Struct, frozen=True, kw_only=True):
    """One evaluator's figures for this input, whether its rows were judged now or earlier."""

    eval_ver: str
    unit: Unit = "call"  # what the counts below are of
    eligible: int
    skipped: dict[str, int]
    sampled: int
    scored: int
    passed: int
    abstained: int
    failed: int
    refused: int
    left: int  # sampled, but the evaluator halted before their turn
    causes: dict[str, int]
    examples: dict[str, str]  # a reason for each cause
    flags: dict[str, int]
    stages: dict[str, int]
    winners: dict[str, int]
    categories: dict[str, int] = {}
    flip_rate: float | None
    mean_value: float | None
    pass_rate: float | None
    interval: tuple[float, float] | None
    bounds: tuple[float, float] | None  # if every sampled row without a verdict failed, or passed
    rate_n: int  # the verdicts behind `pass_rate`
    covers: float  # the share of eligible rows that they are a uniform sample of
    basis: Basis
    judged_earlier: int = 0
    spent_usd: float = 0  # by this run, forfeits included
    forfeited_usd: float = 0
    stopped: str | None = None
    # By batch, cache, reuse, early_stop and cascade. The last two are estimates.
    saved_usd: dict[str, float] = {}
    in_batches: int = 0  # of `left`: rows that an open batch is paying for
    live_seats: list[str] = []  # asked at full price in spite of `--batch`
    overlap: int = 0  # texts that an earlier run has too, in rows with no id or time to compare
    labelled_with_other_text: int = 0  # ids whose labels, given by id alone, are on another text


class OpenBatch(msgspec.Struct, frozen=True):
    id: str
    evaluator: str
    model: str
    calls: int
    held_usd: float
    trouble: str | None


class RunName(msgspec.Struct, frozen=True):
    id: str
    name: str | None


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    run: RunName
    read: int
    unreadable: int
    unreadable_lines: Sequence[Unreadable]  # the first few
    skipped: dict[str, int]
    interrupted: bool
    evaluators: dict[str, Verdicts]
    cut_off: int = 0  # of `unreadable`: files whose rest, of unknown size, could not be read
    waves: int = 0  # of batches that this run submitted
    open_batches: list[OpenBatch] = []

    def exit_status(
        self, *, max_unscored: float = MAX_UNSCORED, fail_under: float | None = None
    ) -> int:
        results = self.evaluators.values()
        sampled = [result for result in results if result.sampled]
        if self.interrupted:
            return 130
        if any("budget" in result.causes for result in results):
            return 3
        lost = self.unreadable / max(1, self.read + self.unreadable)
        unscored = max(((r.failed + r.refused + r.left) / r.sampled for r in sampled), default=0)
        if lost + unscored > max_unscored or any(result.stopped for result in results):
            return 1
        if self.cut_off or not any(result.eligible for result in results):
            return 1
        if fail_under is None:
            return 0
        # An evaluator with no pass rate fails the gate, unless its sample rate is 0.
        # Categories of which none is said to pass are no quality measure, and are left out.
        rated = [it for it in results if it.pass_rate is not None or not it.categories]
        rates = [result.pass_rate for result in rated if result.covers]
        known = [rate for rate in rates if rate is not None]
        if not known or len(known) < len(rates):
            return 1
        if min(known) < fail_under:
            return 4
        return int(any(could_overturn(r.bounds, fail_under, max_unscored) for r in results))


def stored_summary(db: Database, run: StoredRun) -> Summary:
    """What `score` printed for this run, or would if it stopped now."""
    counts = run.counts
    samples = sorted(run.samples.values(), key=lambda it: it.details.get("order", 0))
    return Summary(
        run=RunName(run.id, run.name),
        read=counts.read,
        unreadable=counts.unreadable,
        cut_off=counts.cut_off,
        unreadable_lines=[Unreadable(*line) for line in counts.unreadable_lines],
        skipped=counts.skipped,
        interrupted=counts.interrupted or run.ended_at is None,
        evaluators={sample.evaluator: _verdicts(db, sample) for sample in samples},
    )


def _verdicts(db: Database, sample: Sample) -> Verdicts:
    tally = Tally(buckets_of(db, sample), _cases(db, sample))
    sampled, scored = tally.statuses.total() + sample.left, tally.statuses["scored"]
    return Verdicts(
        eval_ver=sample.eval_ver,
        eligible=sample.eligible,
        skipped=sample.skipped,
        sampled=sampled,
        scored=scored,
        passed=tally.passed,
        abstained=tally.statuses["abstained"],
        failed=tally.statuses["failed"],
        refused=tally.statuses["refused"],
        left=sample.left,
        causes=dict(tally.causes),
        examples=tally.examples,
        flags=dict(tally.flags),
        stages=dict(tally.stages),
        winners=dict(tally.winners),
        categories=dict(tally.categories.most_common()),
        flip_rate=tally.flip_rate if sample.kind == "pairwise" else None,
        mean_value=tally.mean_value,
        pass_rate=tally.pass_rate,
        interval=tally.interval,
        bounds=bounds(tally.passed, sampled - scored, sampled) if tally.rate_n else None,
        rate_n=tally.rate_n,
        covers=sample.covers,
        basis=tally.basis,
        labelled_with_other_text=labelled_with_other_text(db, sample),
        **{key: it for key, it in sample.details.items() if key in Verdicts.__struct_fields__},
    )


def rate_so_far(db: Database, sample: Sample) -> tuple[float, float]:
    """The pass rate, and the effective number of verdicts. Without one, the hardest case."""
    cases = _cases(db, sample)
    tally = Tally(buckets_of(db, sample), cases)
    verdicts = sum(tries * count for (tries, _, _), count in cases.items())
    rate = 0.5 if tally.pass_rate is None else tally.pass_rate
    return rate, verdicts and verdicts / design_effect(cases)


def _cases(db: Database, sample: Sample) -> Cases:
    return count_cases(db, Scope(sample.evaluator, sample.eval_ver, sample=sample))


class Tally:
    """Sums over an evaluator's buckets."""

    def __init__(self, buckets: Sequence[Bucket], cases: Cases) -> None:
        self.statuses: Counter[str] = Counter()
        self.causes: Counter[str] = Counter()
        self.flags: Counter[str] = Counter()
        self.stages: Counter[str] = Counter()
        self.winners: Counter[str] = Counter()
        self.categories: Counter[str] = Counter()
        for bucket in buckets:
            winner, category = split_choice(bucket.winner)
            self.statuses[bucket.status] += bucket.n
            self.flags.update(dict.fromkeys(tags_from(bucket.flags), bucket.n))
            for counter, key in (
                (self.causes, bucket.cause),
                (self.stages, bucket.stage),
                (self.winners, winner),
                (self.categories, category),
            ):
                if key:
                    counter[key] += bucket.n
        self.examples = {b.cause: b.why for b in buckets if b.cause and b.why}
        self.passed = sum(bucket.n for bucket in buckets if bucket.passed)
        scored = [b for b in buckets if b.status == "scored" and b.representative]
        rated = [bucket for bucket in scored if bucket.passed is not None]
        self.rate_n = sum(bucket.n for bucket in rated)
        estimate = _pass_rate(rated, design_effect(cases)) if rated else None
        # Rounding in the weights must not put 9 of 10 under `--fail-under 0.9`.
        self.pass_rate = round(estimate.value, 10) if estimate else None
        self.interval = (estimate.low, estimate.high) if estimate else None
        valued = [(b.weighted_value, b.weight) for b in scored if b.weighted_value is not None]
        self.mean_value = sum(v for v, _ in valued) / sum(w for _, w in valued) if valued else None
        measured = scored and all(bucket.basis == "measured" for bucket in scored)
        self.basis: Basis = "measured" if measured else "reported"

    @property
    def flip_rate(self) -> float | None:
        judged = self.statuses["scored"] + self.statuses["abstained"]
        return self.flags["flipped"] / judged if judged else None


def _pass_rate(buckets: Sequence[Bucket], clustered: float) -> Estimate | None:
    passes = [bucket for bucket in buckets if bucket.passed]
    sums = WeightedSums(
        sum(bucket.weight for bucket in buckets),
        sum(bucket.weight for bucket in passes),
        clustered * sum(bucket.squared_weight for bucket in buckets),
        clustered * sum(bucket.squared_weight for bucket in passes),
    )
    estimate = weighted_rate(sums)
    return estimate if isinstance(estimate, Estimate) else None
