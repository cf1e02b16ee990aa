"""A run's summary: counts, pass rates and spend."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from venire.evidence.gate import (
    CAP_REACHED,
    CAPPED,
    UNRELIABLE,
    WAS_INTERRUPTED,
    FailUnder,
    Finding,
    Floors,
    Gate,
    as_floors,
    floor_of,
    in_doubt,
    is_named,
    no_verdict,
    require_rated,
    too_many_unscored,
    under_floor,
)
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
    fail_under: dict[str, float] = {}  # the floors that the run was given; "*" is for all

    def exit_status(
        self, *, max_unscored: float = MAX_UNSCORED, fail_under: FailUnder = None
    ) -> int:
        return self.gate(max_unscored=max_unscored, fail_under=fail_under).status

    def gate(self, *, max_unscored: float = MAX_UNSCORED, fail_under: FailUnder = None) -> Gate:
        """`fail_under` is one floor, or floors by id. By default, those that the run was given."""
        floors = self.fail_under if fail_under is None else as_floors(fail_under)
        findings = [WAS_INTERRUPTED] * self.interrupted
        findings += (
            Finding(CAPPED, CAP_REACHED, name)
            for name, it in self.evaluators.items()
            if "budget" in it.causes
        )
        findings += self._losses(max_unscored)
        return Gate(findings + self._under(floors, max_unscored) if floors else findings)

    def _losses(self, max_unscored: float) -> Iterator[Finding]:
        lost = self.unreadable / max(1, self.read + self.unreadable)
        over = f"over --max-unscored ({max_unscored:.2%})"
        if lost > max_unscored:
            yield Finding(UNRELIABLE, f"{lost:.2%} of the rows are unreadable, {over}.")
        for name, it in self.evaluators.items():
            unscored = (it.failed + it.refused + it.left) / max(1, it.sampled)
            if it.stopped:
                yield Finding(UNRELIABLE, f"stopped. {it.stopped}", name)
            if unscored and lost + unscored > max_unscored:
                yield too_many_unscored(name, lost + unscored, max_unscored)
        if self.cut_off:
            yield Finding(UNRELIABLE, "The input is cut off, and the rest of it is missing.")
        if not any(it.eligible for it in self.evaluators.values()):
            yield Finding(UNRELIABLE, "No row was eligible.")

    def _under(self, floors: Floors, max_unscored: float) -> list[Finding]:
        # Categories of which none is said to pass are no quality measure, and are left out.
        results = self.evaluators.items()
        rated = {name: it for name, it in results if it.pass_rate is not None or not it.categories}
        require_rated(floors, rated)
        unknown, low, doubtful = [], [], []
        gated = [
            (name, it, floor)
            for name, it in rated.items()
            if (floor := floor_of(floors, name)) is not None
            # One that samples nothing is left out, unless it has a floor of its own.
            and (it.covers or is_named(floors, name))
        ]
        for name, it, floor in gated:
            if it.pass_rate is None:
                unknown.append(no_verdict(name))
            elif it.pass_rate < floor:
                low.append(under_floor(name, it.pass_rate, floor))
            elif could_overturn(it.bounds, floor, max_unscored):
                doubtful.append(in_doubt(name, floor))
        return unknown + low + doubtful if gated else [no_verdict(None)]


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
