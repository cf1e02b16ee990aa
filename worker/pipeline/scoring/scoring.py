"""Scores a finite input: survey it, judge what is left in hash order, and sum up."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

import anyio

from venire.budget import Nanos, to_usd
from venire.pipeline.pipeline import Pipeline, plain_errors
from venire.pipeline.savings import in_usd, live_seats
from venire.pipeline.scoring.sampler import EvaluatorCounts, Input, Sampler
from venire.pipeline.scoring.spool import RunSpool
from venire.pipeline.scoring.spool_source import SpoolSource
from venire.pipeline.scoring.summary import OpenBatch, Summary, Tally, Verdicts
from venire.store.admin.retention import STEP
from venire.store.judging.batches import has_batch_work
from venire.store.judging.inclusion import set_inclusion

if TYPE_CHECKING:
    from venire.pipeline.batch.runner import BatchRunner

log = logging.getLogger(__name__)


class Scoring:
    def __init__(
        self,
        pipeline: Pipeline,
        spool: RunSpool,
        *,
        in_draw_order: bool = True,
        batch: bool = False,
        notify: Callable[[str], None] = log.info,
    ) -> None:
        """With `batch`, seats that have a batch API are asked through it. `notify` gets news.

        A run `in_draw_order` that breaks off has judged a smaller, uniform sample. Turn that off
        if the rows are judged as they come, and not by `judge`.
        """
        self.survey = Sampler(pipeline.plan.evaluators, pipeline.store, spool)
        self.interrupted = False
        self._pipeline = pipeline
        self._spool = spool
        self._sources: dict[str, SpoolSource] = {}
        self._in_draw_order = in_draw_order
        self._batch = batch
        self._notify = notify
        self._waves: BatchRunner | None = None
        self._interruption = asyncio.Event()

    def read(self, items: Iterable[Input]) -> None:
        self.survey.read(items)

    async def judge(self) -> None:
        """The pipeline must be running."""
        pipeline, now = self._pipeline, self._pipeline.options.clock.time()
        self._sources = {
            share.evaluator.id: SpoolSource(self._spool, share, self.survey.records, now)
            for share in self._busy_shares()
        }
        live = list(self._sources.values())
        batched: list[SpoolSource] = []
        with plain_errors():
            if self._batch or await pipeline.committer.persist(has_batch_work):
                from venire.pipeline.batch.runner import BatchRunner  # most runs never need it

                self._waves = BatchRunner(pipeline, self._notify, self._interruption)
                batched = [rows for rows in live if self._batch and self._waves.serves(rows)]
                live = [rows for rows in live if rows not in batched]
                await self._waves.collect([rows for rows in live if rows.evaluator.judge.seats])
            async with anyio.create_task_group() as lanes:
                for rows in live:
                    lanes.start_soon(partial(pipeline.judge, rows.evaluator, rows, reopen=False))
            # Batches come last, because they may hold all that a shared cap has left.
            if self._waves and batched:
                await self._waves.run(batched)
            for share in self.survey.shares:
                await self._reweigh(share)

    async def _reweigh(self, share: EvaluatorCounts) -> None:
        name, version = share.evaluator.id, share.evaluator.version
        edge = self._coverage(share)[1] if self._in_draw_order else share.evaluator.sample_rate
        changed = self._spool.reweigh(name, edge)
        for start in range(0, len(changed), STEP):
            rows = changed[start : start + STEP]
            await self._pipeline.committer.persist(partial(set_inclusion, name, version, rows))

    def interrupt(self) -> None:
        self.interrupted = True
        self._interruption.set()
        self._pipeline.halt()

    @property
    def done(self) -> int:
        return sum(source.done for source in self._sources.values())

    @property
    def total(self) -> int:
        return sum(share.waiting for share in self.survey.shares)

    @property
    def spent(self) -> Nanos:
        budgets = [self._pipeline.executor(share.evaluator).budget for share in self._busy_shares()]
        return sum(budget.spent + budget.forfeited for budget in budgets)

    def summary(self) -> Summary:
        survey = self.survey
        return Summary(
            read=survey.records + survey.skipped.total(),
            unreadable=survey.unreadable,
            cut_off=survey.cut_off,
            unreadable_lines=survey.unreadable_shown,
            skipped=dict(survey.skipped),
            interrupted=self.interrupted,
            open_batches=self._open_batches(),
            waves=self._waves.waves if self._waves else 0,
            evaluators={share.evaluator.id: self._verdicts(share) for share in survey.shares},
        )

    def _open_batches(self) -> list[OpenBatch]:
        if not self._waves:
            return []
        tracker = self._waves.tracker
        return [
            OpenBatch(b.id, b.evaluator, b.model, b.calls, to_usd(b.held), tracker.problem(b.id))
            for b in tracker.pending.values()
        ]

    def _busy_shares(self) -> list[EvaluatorCounts]:
        return [share for share in self.survey.shares if share.waiting]

    def _verdicts(self, share: EvaluatorCounts) -> Verdicts:
        evaluator = share.evaluator
        eligible = self.survey.records - share.skipped.total()
        skipped = dict(share.skipped)
        if repeats := self._spool.drop_repeats(evaluator.id):
            skipped["repeated"] = repeats
        left, covers = self._coverage(share)
        cases = self._spool.cases(evaluator.id, covers)
        tally = Tally(self._spool.buckets(evaluator.id, covers), cases)
        rows = self._sources.get(evaluator.id)
        # With no rows of its own, it may still have collected an earlier run's batch.
        is_used = share.waiting or (self._waves and evaluator.sample_rate)
        executor = self._pipeline.executor(evaluator) if is_used else None
        saved = {**(executor.budget.saved if executor else {})}
        saved |= rows.savings.total() if rows else {}
        spent, forfeited = (
            (executor.budget.spent, executor.budget.forfeited) if executor else (0, 0)
        )
        return Verdicts(
            eval_ver=evaluator.version,
            eligible=eligible - repeats,
            skipped=skipped,
            sampled=tally.statuses.total() + left,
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
            rate_n=tally.rate_n,
            covers=covers,
            basis=tally.basis,
            judged_earlier=share.kept,
            spent_usd=to_usd(spent + forfeited),
            forfeited_usd=to_usd(forfeited),
            saved_usd=in_usd(saved),
            in_batches=rows.in_batches if rows else 0,
            live_seats=live_seats(evaluator) if self._batch else [],
            stopped=executor.halt.reason if executor else None,
        )

    def _coverage(self, share: EvaluatorCounts) -> tuple[int, float]:
        """The rows left, and the draw at which the judging broke off.

        Verdicts beyond that come from earlier runs over some other input, such as the first
        hours of this one, and would tilt the pass rate.
        """
        name, rate = share.evaluator.id, share.evaluator.sample_rate
        if not self._in_draw_order:
            # What came before a cap is no fair sample. What lies below every refused draw is.
            unfunded = self._spool.first_unfunded(name, -1)
            return 0, rate if unfunded is None else unfunded
        source = self._sources.get(name)
        left, first_left = 0, None
        if share.waiting > (source.done if source else 0):
            left, first_left = self._spool.left(name)
        edges = [rate, first_left]
        if source:
            unfunded = self._spool.first_unfunded(name, source.last_paid_draw)
            edges += [unfunded, source.broke_off_at]
        return left, min(edge for edge in edges if edge is not None)
