"""The one function that scores an input, for the command line and the Python API alike."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio
from anyio.lowlevel import checkpoint

from venire.budget import Nanos, to_usd
from venire.evidence.stats.rates import bounds
from venire.outcome import Outcome
from venire.pipeline.bulk_queue import BulkQueue
from venire.pipeline.pipeline import Pipeline
from venire.pipeline.savings import in_usd, live_seats
from venire.pipeline.scoring.estimate import CostEstimate, Estimator
from venire.pipeline.scoring.selector import EvaluatorCounts, Input, Selector
from venire.pipeline.scoring.spool import RunSpool
from venire.pipeline.scoring.spool_source import SpoolSource, StreamSource
from venire.pipeline.scoring.summary import OpenBatch, Summary, Tally, Verdicts
from venire.pipeline.work import Source, Work
from venire.plan import Evaluator
from venire.store.admin.retention import STEP
from venire.store.judging.batches import has_batch_work
from venire.store.judging.inclusion import set_inclusion

if TYPE_CHECKING:
    from venire.pipeline.batch.runner import BatchRunner

log = logging.getLogger(__name__)

OnOutcomes = Callable[[list[Outcome]], Awaitable[object]]


async def score(
    pipeline: Pipeline,
    items: Iterable[Input] | BulkQueue[Input],
    *,
    batch: bool = False,
    streaming: bool = False,
    fail_fast: bool = False,
    on_outcomes: OnOutcomes | None = None,
    export: Callable[[Iterable[Outcome]], object] | None = None,
    watch: Callable[["Scoring"], Coroutine[Any, Any, None]] | None = None,
    notify: Callable[[str], None] = log.info,
) -> Summary:
    """Select the rows to judge, judge them, and sum up.

    The input is read whole and then judged in draw order, so that a run which breaks off has
    still judged a uniform sample.

    items: an iterable is read on this event loop; a queue is filled by another thread.
    batch: use the batch API of each seat that has one.
    streaming: judge a queue's rows as they arrive instead. Not with `batch`.
    fail_fast: halt every evaluator when one has to stop.
    on_outcomes: gets outcomes once they are stored, earlier ones too. The run waits for it.
    export: gets all the outcomes at the end, in the order of the input.
    watch: a task that runs beside the judging, to show progress or to interrupt.
    notify: gets news of batches.
    """
    with closing(RunSpool(keep_outcomes=export is not None)) as spool:
        scoring = Scoring(pipeline, spool, batch, streaming, fail_fast, on_outcomes, notify)
        if not isinstance(items, BulkQueue):
            await scoring.read(items)
        async with pipeline.running(), anyio.create_task_group() as tasks:
            scoring.cancel_scope = tasks.cancel_scope
            if watch:
                tasks.start_soon(watch, scoring)
                await checkpoint()  # it may interrupt before anything is sent
            await scoring.judge(items if isinstance(items, BulkQueue) else None)
            tasks.cancel_scope.cancel()
        summary = scoring.summary()
        if export:
            export(spool.outcomes())
        return summary


@dataclass(eq=False)
class Scoring:
    """The state of one call of `score`."""

    _pipeline: Pipeline
    _spool: RunSpool
    _batch: bool
    _streaming: bool
    _fail_fast: bool
    _on_outcomes: OnOutcomes | None
    _notify: Callable[[str], None]
    cancel_scope: anyio.CancelScope = field(init=False)  # cancel it to give up calls in flight

    def __post_init__(self) -> None:
        self.interrupted = False
        self._selector = Selector(self._pipeline.plan.evaluators, self._pipeline.store)
        self._inbox: BulkQueue[Input] | None = None
        self._sources: dict[str, SpoolSource] = {}
        self._streams: dict[str, StreamSource] = {}
        self._batches: BatchRunner | None = None
        self._interruption = asyncio.Event()

    async def read(self, items: Iterable[Input]) -> None:
        for evaluator, decided, waiting in self._selector.select(items):
            await self._record(decided, kept=True)
            if self._streaming:
                await self._streams[evaluator].queue.put(waiting)
            else:
                self._spool.add_waiting(evaluator, waiting)

    async def judge(self, inbox: BulkQueue[Input] | None) -> None:
        """Judge what has been read, and what `inbox` brings. The pipeline must be running."""
        self._inbox = inbox
        if self._streaming:
            await self._judge_streams()
            return
        await self._read_inbox()
        if not (inbox and inbox.error):
            await self._judge_spool()
            await self._correct_inclusion()

    def interrupt(self) -> None:
        """Send nothing more. The calls in flight are kept."""
        self.interrupted = True
        self._interruption.set()
        self._halt()

    def estimate(self) -> CostEstimate:
        plan, store, options = self._pipeline.plan, self._pipeline.store, self._pipeline.options
        estimator = Estimator(plan, store, self._spool, options, batch=self._batch)
        return estimator.of_selected(self._selector)

    async def _read_inbox(self) -> None:
        while self._inbox and not self.interrupted and (items := await self._inbox.take()):
            await self.read(items)
            await checkpoint()

    async def _judge_streams(self) -> None:
        async with anyio.create_task_group() as runners:
            for evaluator in self._pipeline.plan.evaluators:
                if evaluator.sample_rate:
                    stream = self._streams[evaluator.id] = StreamSource(self._record)
                    runners.start_soon(self._run, evaluator, stream)
            await self._read_inbox()
            for stream in self._streams.values():
                stream.queue.close()

    async def _judge_spool(self) -> None:
        pipeline, records = self._pipeline, self._selector.records
        now = pipeline.options.clock.time()
        self._sources = {
            counts.evaluator.id: SpoolSource(self._spool, counts, records, now, self._record)
            for counts in self._with_work()
        }
        live = list(self._sources.values())
        batched: list[SpoolSource] = []
        if self._batch or await pipeline.committer.persist(has_batch_work):
            from venire.pipeline.batch.runner import BatchRunner  # most runs never need it

            self._batches = BatchRunner(pipeline, self._notify, self._interruption)
            batched = [rows for rows in live if self._batch and self._batches.serves(rows)]
            live = [rows for rows in live if rows not in batched]
            await self._batches.collect([rows for rows in live if rows.evaluator.judge.seats])
        async with anyio.create_task_group() as runners:
            for rows in live:
                runners.start_soon(self._run, rows.evaluator, rows)
        # Batches come last, because they may hold all that a shared cap has left.
        if self._batches and batched:
            await self._batches.run(batched)

    async def _run(self, evaluator: Evaluator, source: Source) -> None:
        await self._pipeline.judge(evaluator, source, reopen=self._streaming)
        if isinstance(source, StreamSource):
            source.queue.close()
        if self._fail_fast and self._pipeline.executor(evaluator).halt.reason:
            self._halt()

    def _halt(self) -> None:
        self._pipeline.halt()
        if self._inbox:
            self._inbox.close()

    async def _record(self, done: Sequence[tuple[Work, Outcome]], kept: bool = False) -> None:
        self._spool.add_results(done, kept=kept)
        if self._on_outcomes and done:
            await self._on_outcomes([outcome for _, outcome in done])

    async def _correct_inclusion(self) -> None:
        for counts in self._selector.counts:
            it = counts.evaluator
            changed = self._spool.reweigh(it.id, it.sample_rate, self._coverage(counts)[1])
            for start in range(0, len(changed), STEP):
                rows = changed[start : start + STEP]
                await self._pipeline.committer.persist(
                    partial(set_inclusion, it.id, it.version, rows)
                )

    @property
    def done(self) -> int:
        return sum(source.done for source in self._sources.values())

    @property
    def total(self) -> int:
        return sum(counts.waiting for counts in self._selector.counts)

    @property
    def spent(self) -> Nanos:
        budgets = [self._pipeline.executor(counts.evaluator).budget for counts in self._with_work()]
        return sum(budget.spent + budget.forfeited for budget in budgets)

    def summary(self) -> Summary:
        selector = self._selector
        return Summary(
            read=selector.records + selector.skipped.total(),
            unreadable=selector.unreadable,
            cut_off=selector.cut_off,
            unreadable_lines=selector.unreadable_shown,
            skipped=dict(selector.skipped),
            interrupted=self.interrupted,
            open_batches=self._open_batches(),
            waves=self._batches.waves if self._batches else 0,
            evaluators={counts.evaluator.id: self._verdicts(counts) for counts in selector.counts},
        )

    def _open_batches(self) -> list[OpenBatch]:
        if not self._batches:
            return []
        tracker = self._batches.tracker
        return [
            OpenBatch(b.id, b.evaluator, b.model, b.calls, to_usd(b.held), tracker.problem(b.id))
            for b in tracker.pending.values()
        ]

    def _with_work(self) -> list[EvaluatorCounts]:
        return [counts for counts in self._selector.counts if counts.waiting]

    def _verdicts(self, counts: EvaluatorCounts) -> Verdicts:
        evaluator = counts.evaluator
        eligible = self._selector.records - counts.skipped.total()
        skipped = dict(counts.skipped)
        if repeats := self._spool.drop_repeats(evaluator.id):
            skipped["repeated"] = repeats
        left, covers = self._coverage(counts)
        cases = self._spool.cases(evaluator.id, covers)
        tally = Tally(self._spool.buckets(evaluator.id, covers), cases)
        rows = self._sources.get(evaluator.id)
        # With no rows of its own, it may still have collected an earlier run's batch.
        is_used = counts.waiting or (self._batches and evaluator.sample_rate)
        executor = self._pipeline.executor(evaluator) if is_used else None
        saved = {**(executor.budget.saved if executor else {})}
        saved |= rows.savings.total() if rows else {}
        spent, forfeited = (
            (executor.budget.spent, executor.budget.forfeited) if executor else (0, 0)
        )
        sampled = tally.statuses.total() + left
        missing = sampled - tally.statuses["scored"]
        return Verdicts(
            eval_ver=evaluator.version,
            eligible=eligible - repeats,
            skipped=skipped,
            sampled=sampled,
            scored=tally.statuses["scored"],
            passed=tally.passed,
            abstained=tally.statuses["abstained"],
            failed=tally.statuses["failed"],
            refused=tally.statuses["refused"],
            left=left,
            causes=dict(tally.causes),
            examples=tally.examples,
            flags=dict(tally.flags),
            stages=dict(tally.stages),
            winners=dict(tally.winners),
            flip_rate=tally.flip_rate if evaluator.judge.kind == "pairwise" else None,
            mean_value=tally.mean_value,
            pass_rate=tally.pass_rate,
            interval=tally.interval,
            bounds=bounds(tally.passed, missing, sampled) if tally.rate_n else None,
            rate_n=tally.rate_n,
            covers=covers,
            basis=tally.basis,
            judged_earlier=counts.judged_earlier,
            spent_usd=to_usd(spent + forfeited),
            forfeited_usd=to_usd(forfeited),
            saved_usd=in_usd(saved),
            in_batches=rows.in_batches if rows else 0,
            live_seats=live_seats(evaluator) if self._batch else [],
            stopped=executor.halt.reason if executor else None,
        )

    def _coverage(self, counts: EvaluatorCounts) -> tuple[int, float]:
        """The rows left, and the draw at which the judging broke off.

        Verdicts beyond that come from earlier runs over some other input, such as the first
        hours of this one, and would tilt the pass rate.
        """
        name, rate = counts.evaluator.id, counts.evaluator.sample_rate
        if self._streaming:
            # The rows that arrived before a cap are biased. Those below every refused draw are not.
            unfunded = self._spool.first_unfunded(name, -1)
            return 0, rate if unfunded is None else unfunded
        source = self._sources.get(name)
        left, first_left = 0, None
        if counts.waiting > (source.done if source else 0):
            left, first_left = self._spool.left(name)
        edges = [rate, first_left]
        if source:
            unfunded = self._spool.first_unfunded(name, source.last_paid_draw)
            edges += [unfunded, source.broke_off_at]
        return left, min(edge for edge in edges if edge is not None)
