"""Judges in waves: submit the batches that the cap allows, wait for them, and repeat."""

import asyncio
from collections.abc import Callable, Sequence

from venire.pipeline.batch.planner import BatchPlanner
from venire.pipeline.batch.tracker import BatchTracker
from venire.pipeline.pipeline import Pipeline
from venire.pipeline.scoring.spool_source import SpoolSource
from venire.store.judging.batches import drop_stale_batch_rows
from venire.transports import Backoff

_POLL_BACKOFF = Backoff(0.25, 60, factor=1.5)


class BatchRunner:
    def __init__(
        self, pipeline: Pipeline, notify: Callable[[str], None], interrupted: asyncio.Event
    ) -> None:
        self.waves = 0
        self.tracker = BatchTracker(pipeline, notify)
        self._pipeline = pipeline
        self._interrupted = interrupted
        self._polls = 0

    def serves(self, rows: SpoolSource) -> bool:
        return any(evaluator is rows.evaluator for evaluator, _ in self.tracker.endpoints)

    async def collect(self, sources: Sequence[SpoolSource]) -> None:
        """Collect ended batches, and set aside the rows that open ones still hold."""
        await self._pipeline.committer.persist(drop_stale_batch_rows)
        await self.tracker.poll()
        for rows in sources:
            await BatchPlanner(self._pipeline, self.tracker, rows).plan_wave(buy=False)

    async def run(self, sources: Sequence[SpoolSource]) -> None:
        """Judge all these rows. `collect` comes first."""
        planners = [BatchPlanner(self._pipeline, self.tracker, rows) for rows in sources]
        while busy := [planner for planner in planners if planner.busy]:
            for index, planner in enumerate(busy):
                await planner.plan_wave(buy=True, sharing=len(busy) - index)
            if any(planner.submitted for planner in busy):
                self.waves += 1
                self._polls = 0
            await self._wait([planner for planner in busy if planner.busy])
        if not self._interrupted.is_set():
            await self.tracker.poll()  # for what could not be deleted at once
            for planner in planners:
                await self._finish(planner)

    async def _wait(self, busy: Sequence[BatchPlanner]) -> None:
        clock = self._pipeline.options.clock
        while any(planner.busy for planner in busy):
            self._polls += 1
            pause = _POLL_BACKOFF.seconds(self._polls, clock)
            await clock.sleep_until_woken(pause, self._interrupted)
            if self._interrupted.is_set():
                return
            await self.tracker.poll()
            open_ = self.tracker.pending.keys() - self.tracker.stuck.keys()
            if all(open_.isdisjoint(planner.awaited) for planner in busy):
                return

    async def _finish(self, planner: BatchPlanner) -> None:
        """An evaluator that has halted still gets the verdicts that it has paid for."""
        if planner.rows.remaining:
            await planner.plan_wave(buy=False)
        for batch_id in sorted(planner.rows.held_by & self.tracker.stuck.keys())[:1]:
            planner.halt.request(self.tracker.stuck[batch_id])
