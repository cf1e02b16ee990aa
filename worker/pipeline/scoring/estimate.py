"""What a run would cost, found without a key or a connection."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import closing, nullcontext
from itertools import islice, takewhile
from pathlib import Path

import msgspec

from venire.budget import Nanos, to_usd
from venire.budget.ledger import day_of
from venire.budget.output_limit import OutputLimit
from venire.core import SetupError
from venire.evidence.stats.stopping import Precision
from venire.judges import Verdict
from venire.pipeline.admission import load_votes
from venire.pipeline.savings import (
    baseline_calls,
    in_usd,
    likely_usage,
    live_seats,
    saving_method,
)
from venire.pipeline.scoring.selector import EvaluatorCounts, Input, Selector
from venire.pipeline.scoring.spool import RunSpool
from venire.pipeline.work import Job, Options, Step
from venire.plan import Evaluator, Plan
from venire.sources import Unreadable
from venire.sources.raw_rows import RawRows
from venire.store import Store
from venire.store.judging.batches import batches_buying
from venire.store.judging.ledger import spend_by_day
from venire.transports import Call, Seat, Usage
from venire.transports.providers import BATCH_APIS, provider_for

_CHUNK = 256


class Forecast(msgspec.Struct, frozen=True, kw_only=True):
    """One evaluator's part of a dry run."""

    sampled: int
    judged_earlier: int
    in_batches: int  # rows that open batches are paying for
    refused: int
    calls: int  # if every judgment is settled by its first votes
    most_calls: int
    input_tokens: int
    output_tokens: int
    likely_usd: float
    worst_usd: float  # every call that could be needed, at its highest limit, with no retry
    cap_left_usd: float | None
    saves_usd: dict[str, float]  # early_stop, cascade and cache are the most that they can
    could_save_usd: dict[str, float]  # if switched on
    waves: int  # that `--batch` needs for the first votes, as far as the cap goes
    live_seats: list[str]  # with no batch API
    full_price_seats: list[str] = []  # with a batch API, but no batch rate in the table
    read_differently: int = 0  # rows whose outcomes of 0.1.0 the run replaces
    drawn_anew: bool = False  # such rows have new ids, so the sample misses some of the old ones


class CostEstimate(msgspec.Struct, frozen=True, kw_only=True):
    """The result of a dry run."""

    read: int
    unreadable: int
    unreadable_lines: list[Unreadable]
    skipped: dict[str, int]
    batch: bool
    evaluators: dict[str, Forecast]


class _Sums:
    """One evaluator's calls, priced both live (False) and in batches (True)."""

    def __init__(self, evaluator: Evaluator, now: float, batch: bool) -> None:
        self.rows = self.in_batches = self.refused = self.calls = self.most_calls = 0
        self.input_tokens = self.output_tokens = 0
        self.likely = {False: 0, True: 0}
        self._worst = 0  # but for live attempts that are cut off and sent again
        self._cut_off: Counter[Seat] = Counter()
        self._dearest_cut_off: dict[Seat, Nanos] = defaultdict(int)
        self.reserved = 0  # by batches, at the first limit
        self._limits = {seat: OutputLimit(seat) for seat in evaluator.judge.seats}
        self.saves: Counter[str] = Counter()
        self.could_save: Counter[str] = Counter()
        self._prices = evaluator.prices
        self._now = now
        self._batch = batch
        self._saved_by_cache: dict[object, Nanos] = {}
        seats = evaluator.judge.seats
        self.saving_method = saving_method(evaluator.judge)
        self._spare_seats = () if self.saving_method else seats[len(seats) // 2 + 1 :]

    def cost(self, call: Call) -> Nanos:
        batch = self._batch and call.seat.provider in BATCH_APIS
        return self._prices[call.seat].cost(likely_usage(call), self._now, batch=batch)

    def add(self, call: Call, *, certain: bool) -> None:
        price, usage = self._prices[call.seat], likely_usage(call)
        self.most_calls += 1
        has_batches = call.seat.provider in BATCH_APIS
        self.reserved += price.worst_case(call, self._now, batch=has_batches)
        self._add_worst_case(call, batch=self._batch and has_batches)
        for mode in (False, True):
            batch = mode and has_batches
            self.likely[mode] += price.cost(usage, self._now, batch=batch) if certain else 0
        if certain:
            self.calls += 1
            self.input_tokens += usage.input_tokens
            self.output_tokens += usage.output_tokens
            self.saves["cache"] += self._cached(call)
            if call.seat in self._spare_seats:
                self.could_save["early_stop"] += self.cost(call)

    def _add_worst_case(self, call: Call, *, batch: bool) -> None:
        seat, price = call.seat, self._prices[call.seat]
        attempts = self._limits[seat].attempts(call)
        *cut_off, last = [price.worst_case(it, self._now, batch=batch) for it in attempts]
        self._worst += last
        if batch:
            self._worst += sum(cut_off)
        else:
            self._cut_off[seat] += sum(cut_off)
            self._dearest_cut_off[seat] = max(self._dearest_cut_off[seat], sum(cut_off))

    def worst(self, concurrency: int) -> Nanos:
        """A cut reply raises its seat's limit, so only the calls then in flight are sent again."""
        return self._worst + sum(
            min(total, concurrency * self._dearest_cut_off[seat])
            for seat, total in self._cut_off.items()
        )

    def _cached(self, call: Call) -> Nanos:
        """What prompt caching saves: the first call writes the instructions, the rest read them."""
        kind = call.seat, call.instructions.digest
        if kind in self._saved_by_cache:
            return self._saved_by_cache[kind]
        marked = provider_for(call.seat).marks_for_cache(call.instructions.text)
        fixed = likely_usage(Call(call.seat, call.instructions, "")).input_tokens * marked
        price = self._prices[call.seat]
        self._saved_by_cache[kind] = price.saved_by_cache(Usage(fixed, 0, fixed), self._now)
        return price.saved_by_cache(Usage(fixed, 0, 0, fixed), self._now)

    def waves(self, room: float | None) -> int:
        """Each wave reserves all that is left of the cap, and gives back what it did not use."""
        if room is None or not self.reserved:
            return int(self.calls > 0)
        rows, waves = float(self.rows), 0
        worst, likely = self.reserved / rows, self.likely[True] / rows
        while (wave := min(rows, room // worst)) > 0:
            rows -= wave
            room -= wave * likely
            waves += 1
        return waves


def estimate(
    plan: Plan,
    options: Options,
    items: Iterable[Input],
    *,
    batch: bool = False,
    precision: Precision | None = None,
    raw: RawRows | None = None,
) -> CostEstimate:
    """A dry run. It reads a local store if there is one, but makes none and connects to none."""
    if batch:
        require_batch_api(plan)
    is_local = isinstance(plan.store, Path) and plan.store.exists()
    with (
        Store(plan.store, options.clock) if is_local else nullcontext() as store,
        closing(RunSpool(keep_outcomes=False)) as spool,
        closing(Selector(plan.evaluators, store, raw, read_only=True)) as selector,
    ):
        for chunk in selector.select(items):
            spool.add_waiting(chunk.evaluator, chunk.waiting)
        return Estimator(plan, store, spool, options, batch=batch, precision=precision).of_selected(
            selector
        )


def require_batch_api(plan: Plan) -> None:
    """Whoever asks for half the price must not pay all of it for every call."""
    providers = {s.provider for e in plan.evaluators if e.sample_rate for s in e.judge.seats}
    if providers and providers.isdisjoint(BATCH_APIS):
        raise SetupError(
            f"No seat has a batch API: only these values of `provider` do: {', '.join(BATCH_APIS)}."
            " Leave out the batch option to make the calls live, at full price."
        )


class Estimator:
    def __init__(
        self,
        plan: Plan,
        store: Store | None,
        spool: RunSpool,
        options: Options,
        *,
        batch: bool = False,
        precision: Precision | None = None,
    ) -> None:
        self._precision = precision
        self._plan = plan
        self._store = store
        self._spool = spool
        self._options = options
        self._batch = batch
        self._now = options.clock.time()

    def of_selected(self, selector: Selector) -> CostEstimate:
        """For rows that are in the spool already."""
        return CostEstimate(
            read=selector.rows_read,
            unreadable=selector.unreadable,
            unreadable_lines=selector.unreadable_shown,
            skipped=dict(selector.skipped),
            batch=self._batch,
            evaluators={
                counts.evaluator.id: self._forecast(counts, selector.eligible(counts))
                for counts in selector.counts
            },
        )

    def _forecast(self, counts: EvaluatorCounts, eligible: int) -> Forecast:
        evaluator = counts.evaluator
        sums = _Sums(evaluator, self._now, self._batch)
        works = self._spool.waiting(evaluator.id)
        if self._precision and evaluator.judge.seats and eligible:
            edge = self._precision.most_rows / eligible
            works = takewhile(lambda work: work.ticket.draw < edge, works)
        beyond = counts.waiting
        while jobs := [Job(evaluator.judge, work) for work in islice(works, _CHUNK)]:
            beyond -= len(jobs)
            steps, held = self._next_steps(jobs)
            for job, step in zip(jobs, steps, strict=True):
                if held and not held.keys().isdisjoint(job.unvoted()):
                    sums.in_batches += 1
                else:
                    self._add(sums, evaluator, job, step)
        by_batch = sums.saves if self._batch else sums.could_save
        by_batch["batch"] = sums.likely[False] - sums.likely[True]
        left, live = self._cap_left(evaluator), live_seats(evaluator)
        return Forecast(
            sampled=counts.sampled - beyond,
            judged_earlier=counts.judged_earlier,
            in_batches=sums.in_batches,
            refused=sums.refused + counts.without_text,
            calls=sums.calls,
            most_calls=sums.most_calls,
            input_tokens=sums.input_tokens,
            output_tokens=sums.output_tokens,
            likely_usd=to_usd(sums.likely[self._batch]),
            worst_usd=to_usd(sums.worst(self._options.concurrency)),
            cap_left_usd=None if left is None else to_usd(left),
            saves_usd=in_usd(sums.saves),
            could_save_usd=in_usd(sums.could_save),
            waves=sums.waves(left) if len(live) < len(evaluator.judge.seats) else 0,
            live_seats=live,
            read_differently=counts.read_differently,
            drawn_anew=counts.drawn_anew and evaluator.sample_rate < 1,
            full_price_seats=[
                seat.model
                for seat, price in evaluator.prices.items()
                if seat.provider in BATCH_APIS and price.lacks_batch_rate(self._now)
            ],
        )

    def _next_steps(self, jobs: list[Job]) -> tuple[list[Step], dict[bytes, str]]:
        if self._store is None:
            return [job.first_step for job in jobs], {}
        with self._store.reading() as db:
            load_votes(db, jobs, retry_failed=self._options.retry_failed)
            held = batches_buying(db, [key for job in jobs for key in job.unvoted()])
        return [job.next_step() for job in jobs], held

    def _add(self, sums: _Sums, evaluator: Evaluator, job: Job, step: Step) -> None:
        if isinstance(step, Verdict) and step.status == "refused":
            sums.refused += 1
            return
        first = {} if isinstance(step, Verdict) else job.distinct(step)
        stored = job.distinct(list(job.votes))
        sums.saves["reuse"] += sum(sums.cost(ask.call) for ask in stored.values())
        if sums.saving_method:
            unspared = baseline_calls(evaluator.judge, job.work.record)
            sums.saves[sums.saving_method] += sum(map(sums.cost, unspared))
            sums.saves[sums.saving_method] -= sum(
                sums.cost(a.call) for a in (stored | first).values()
            )
        calls_before = sums.most_calls
        for key, ask in job.unvoted().items() if first else ():
            # A call that may never be made must not stand in for one that will be.
            if self._spool.first_asking(key if key in first else b"?" + key):
                sums.add(ask.call, certain=key in first)
            elif key in first:
                sums.saves["reuse"] += sums.cost(ask.call)
        sums.rows += sums.most_calls > calls_before

    def _cap_left(self, evaluator: Evaluator) -> Nanos | None:
        used: dict[str, Nanos] = {}
        if self._store:
            with self._store.reading() as db:
                today = day_of(db.now)
                # A run with batches waits for the open ones, which give most of their money back.
                used = {
                    spend.evaluator: spend.used + (0 if self._batch else spend.batched)
                    for spend in spend_by_day(db, today, today)
                }
        limits = (
            (evaluator.cap, used.get(evaluator.account, 0)),
            (self._plan.total_cap, sum(used.values())),
            (self._options.run_cap, 0),
        )
        return min((max(0, cap - gone) for cap, gone in limits if cap is not None), default=None)
