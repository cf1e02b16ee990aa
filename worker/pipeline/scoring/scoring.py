"""The one function that scores an input, for the command line and the Python API alike."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any

import anyio
from anyio.lowlevel import checkpoint
from msgspec.structs import replace

from venire.budget import Nanos, to_usd
from venire.evidence.gate import Floors, floor_of
from venire.evidence.stats.stopping import FIRST_LOOK, Precision
from venire.outcome import Outcome
from venire.pipeline.bulk_queue import BulkQueue
from venire.pipeline.pipeline import Pipeline
from venire.pipeline.savings import in_usd, live_seats
from venire.pipeline.scoring.estimate import CostEstimate, Estimator
from venire.pipeline.scoring.recording import RunOptions, RunRecorder
from venire.pipeline.scoring.selector import EvaluatorCounts, Input, Selector
from venire.pipeline.scoring.spool import Decided, RunSpool
from venire.pipeline.scoring.spool_source import SpoolSource, StreamSource
from venire.pipeline.scoring.summary import OpenBatch, Summary, rate_so_far, stored_summary
from venire.pipeline.work import Source, Work
from venire.plan import Evaluator
from venire.progress import counting
from venire.store.judging.batches import has_batch_work
from venire.store.judging.runs import load_run

if TYPE_CHECKING:
    from venire.pipeline.batch.runner import BatchRunner

log = logging.getLogger(__name__)

OnOutcomes = Callable[[list[Outcome]], Awaitable[object]]

_SAVED_AT_ONCE = 1024  # outcomes of rows that need no judging


async def score(
    pipeline: Pipeline,
    items: Iterable[Input] | BulkQueue[Input],
    *,
    run: RunOptions | None = None,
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
    run: how the store is to record this run.
    batch: use the batch API of each seat that has one.
    streaming: judge a queue's rows as they arrive instead. Not with `batch`.
    fail_fast: halt every evaluator when one has to stop.
    on_outcomes: gets outcomes once they are stored, earlier ones too. The run waits for it.
    export: gets all the outcomes at the end, in the order of the input.
    watch: a task that runs beside the judging, to show progress or to interrupt.
    notify: gets news of batches.
    """
    run = run or RunOptions()
    with (
        closing(RunSpool(keep_outcomes=export is not None)) as spool,
        closing(Selector(pipeline.plan.evaluators, pipeline.store, run.raw)) as selector,
    ):
        recorder = RunRecorder(run, pipeline.committer, selector, spool)
        parts = pipeline, spool, selector, recorder, run.floors
        scoring = Scoring(*parts, run.precision, batch, streaming, fail_fast, on_outcomes, notify)
        if not isinstance(items, BulkQueue):
            await scoring.read(items)
        async with pipeline.running(), anyio.create_task_group() as tasks:
            scoring.cancel_scope = tasks.cancel_scope
            if watch:
                tasks.start_soon(watch, scoring)
                await checkpoint()  # it may interrupt before anything is sent
            await scoring.judge(items if isinstance(items, BulkQueue) else None)
            tasks.cancel_scope.cancel()
        summary = await scoring.end()
        if export:
            export(spool.outcomes({name: it.covers for name, it in summary.evaluators.items()}))
        return summary


@dataclass(eq=False)
class Scoring:
    """The state of one call of `score`."""

    _pipeline: Pipeline
    _spool: RunSpool
    _selector: Selector
    _recorder: RunRecorder
    _floors: Floors
    _precision: Precision | None
    _batch: bool
    _streaming: bool
    _fail_fast: bool
    _on_outcomes: OnOutcomes | None
    _notify: Callable[[str], None]
    cancel_scope: anyio.CancelScope = field(init=False)  # cancel it to give up calls in flight

    def __post_init__(self) -> None:
        self.interrupted = False
        self._is_read = False  # the whole input
        self._is_halted = False
        self._inbox: BulkQueue[Input] | None = None
        self._sources: dict[str, SpoolSource] = {}
        self._streams: dict[str, StreamSource] = {}
        self._batches: BatchRunner | None = None
        self._interruption = asyncio.Event()

    async def read(self, items: Iterable[Input]) -> None:
        self._selector.now = self._pipeline.options.clock.time()
        for evaluator, decided, waiting in self._selector.select(items):
            if self._streaming:
                await self._save_decided(evaluator, [row for _, row in decided])
                await self._streams[evaluator].queue.put(waiting)
            else:
                self._spool.add_decided(evaluator, decided)
                self._spool.add_waiting(evaluator, waiting)

    async def judge(self, inbox: BulkQueue[Input] | None) -> None:
        """Judge what has been read, and what `inbox` brings. The pipeline must be running."""
        self._inbox = inbox
        if self._streaming:
            await self._recorder.begin(streaming=True, is_read=False)
            await self._judge_streams()
            return
        await self._read_inbox()
        await self._recorder.begin(streaming=False, is_read=self._is_read)
        if self._is_read:
            for counts in self._selector.counts:
                decided = self._spool.decided(counts.evaluator.id)
                rows = counting("Saving", decided, counts.sampled - counts.waiting, "outcomes")
                while some := list(islice(rows, _SAVED_AT_ONCE)):
                    await self._save_decided(counts.evaluator.id, some)
            await self._recorder.catch_up()
            await self._judge_spool()

    def interrupt(self) -> None:
        """Send nothing more. The calls in flight are kept."""
        self.interrupted = True
        self._interruption.set()
        self._halt()

    def estimate(self) -> CostEstimate:
        plan, store, options = self._pipeline.plan, self._pipeline.store, self._pipeline.options
        estimator = Estimator(
            plan, store, self._spool, options, batch=self._batch, precision=self._precision
        )
        return estimator.of_selected(self._selector)

    async def _read_inbox(self) -> None:
        while self._inbox and not self.interrupted and (items := await self._inbox.take()):
            await self.read(items)
            await checkpoint()
        self._is_read = not self._inbox or not (self._inbox.error or self._is_halted)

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
        pipeline, positions = self._pipeline, self._selector.position
        now = pipeline.options.clock.time()
        self._sources = {
            counts.evaluator.id: SpoolSource(self._spool, counts, positions, now, self._record)
            for counts in self._with_work()
        }
        if self._batch or await pipeline.committer.persist(has_batch_work):
            from venire.pipeline.batch.runner import BatchRunner  # most runs never need it

            self._batches = BatchRunner(pipeline, self._notify, self._interruption)
        precision = self._precision
        paid = [it for it in self._with_work() if precision and it.evaluator.judge.seats]
        for counts in paid:
            # A wave of batches can take hours, so the first is as large as it could need to be.
            rows = precision.most_rows if precision and self._batch else FIRST_LOOK
            self._sources[counts.evaluator.id].limit(rows / self._selector.eligible(counts))
        await self._judge_sources(list(self._sources.values()))
        growing = [self._sources[counts.evaluator.id] for counts in paid]
        while precision and (growing := [it for it in growing if self._grow(it, precision)]):
            await self._judge_sources(growing)

    def _grow(self, source: SpoolSource, precision: Precision) -> bool:
        """Let a sample grow, unless it is whole, was cut short, or is large enough."""
        evaluator = source.evaluator
        covers = min(self._recorder.progress[evaluator.id].covers, source.broke_off_at)
        if self._is_halted or not source.edge <= covers < evaluator.sample_rate:
            return False
        with self._pipeline.store.reading() as db:
            sample = load_run(db, self._recorder.number).samples[evaluator.id]
            rate, verdicts = rate_so_far(db, sample)
        if evaluator.gives_pass_rate:
            precision = Precision(precision.within, floor_of(self._floors, evaluator.id))
        growth = precision.growth(rate, verdicts)
        if growth is None:
            self._recorder.end_sample(evaluator.id)
        else:
            source.limit(covers * growth)
        return growth is not None

    async def _judge_sources(self, live: list[SpoolSource]) -> None:
        batched: list[SpoolSource] = []
        if self._batches:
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
        self._is_halted = True
        self._pipeline.halt()
        if self._inbox:
            self._inbox.close()

    async def _save_decided(self, evaluator: str, rows: Sequence[Decided]) -> None:
        if rows:
            outcomes = await self._recorder.save_decided(evaluator, rows)
            self._spool.add_results(zip([row.identity for row in rows], outcomes, strict=True))
            if self._on_outcomes:
                await self._on_outcomes(outcomes)

    async def _record(self, done: Sequence[tuple[Work, Outcome]]) -> None:
        self._spool.add_results((work.identity, outcome) for work, outcome in done)
        if self._on_outcomes and done:
            await self._on_outcomes([outcome for _, outcome in done])

    @property
    def done(self) -> int:
        return sum(source.done for source in self._sources.values())

    @property
    def replaces_old_readings(self) -> bool:
        return any(counts.read_differently for counts in self._selector.counts)

    @property
    def total(self) -> int:
        return sum(counts.waiting for counts in self._selector.counts)

    @property
    def spent(self) -> Nanos:
        budgets = {self._pipeline.executor(counts.evaluator).budget for counts in self._with_work()}
        return sum(budget.spent + budget.forfeited for budget in budgets)

    async def end(self) -> Summary:
        recorder = self._recorder
        if not recorder.number:  # cancelled before it began
            await recorder.begin(streaming=self._streaming, is_read=False)
        for name, source in self._sources.items():
            recorder.progress[name].limit = min(recorder.progress[name].limit, source.broke_off_at)
        details = {counts.evaluator.id: self._details(counts) for counts in self._selector.counts}
        run = await recorder.end(details, is_read=self._is_read, interrupted=self.interrupted)
        with self._pipeline.store.reading() as db:
            summary = stored_summary(db, run)
        return replace(
            summary,
            fail_under=dict(self._floors),
            open_batches=self._open_batches(),
            waves=self._batches.waves if self._batches else 0,
            evaluators={  # the store may be set to keep no reasons
                name: replace(it, examples=recorder.examples[name] | it.examples)
                for name, it in summary.evaluators.items()
            },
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

    def _is_used(self, counts: EvaluatorCounts) -> bool:
        """With no rows of its own, it may still have collected an earlier run's batch."""
        return bool(counts.waiting or (self._batches and counts.evaluator.sample_rate))

    def _details(self, counts: EvaluatorCounts) -> dict[str, object]:
        """The fields of `Verdicts` that the stored outcomes do not show."""
        evaluator = counts.evaluator
        rows = self._sources.get(evaluator.id)
        executor = self._pipeline.executor(evaluator) if self._is_used(counts) else None
        # A checklist's one bill is shown under the first of its criteria that had work.
        used = (it.evaluator for it in self._selector.counts if self._is_used(it))
        payer = next((it for it in used if it.account == evaluator.account), None)
        budget = executor.budget if executor and payer is evaluator else None
        saved = {**(budget.saved if budget else {})}
        saved |= rows.savings.total() if rows and evaluator.sharers == 1 else {}
        spent, forfeited = (budget.spent, budget.forfeited) if budget else (0, 0)
        return {
            "judged_earlier": counts.judged_earlier,
            "spent_usd": to_usd(spent + forfeited),
            "forfeited_usd": to_usd(forfeited),
            "saved_usd": in_usd(saved),
            "in_batches": rows.in_batches if rows else 0,
            "live_seats": live_seats(evaluator) if self._batch else [],
            "stopped": executor.halt.reason if executor else None,
            "overlap": self._recorder.overlap(evaluator.id),
        }
