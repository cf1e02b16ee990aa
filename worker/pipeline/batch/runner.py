"""Goes over the rows, waits for the batches, and goes over them again."""

import asyncio
from collections.abc import Callable, Sequence

import anyio

from venire.pipeline.batch.planner import BatchPlanner
from venire.pipeline.batch.tracker import BatchTracker
from venire.pipeline.pipeline import Pipeline
from venire.pipeline.scoring.spool_source import SpoolSource
from venire.store.judging.batches import drop_stale_batch_rows

FIRST_PAUSE = 0.25
LONGEST_PAUSE = 60.0
_BACKOFF = 1.5


class BatchRunner:
    def __init__(
        self, pipeline: Pipeline, notify: Callable[[str], None], interrupted: asyncio.Event
    ) -> None:
        self.count = 0
        self.courier = BatchTracker(pipeline, notify)
        self._pipeline = pipeline
        self._interrupted = interrupted
        self._pause = FIRST_PAUSE

    def serves(self, rows: SpoolSource) -> bool:
        return any(evaluator is rows.evaluator for evaluator, _ in self.courier.desks)

    async def collect(self, shares: Sequence[SpoolSource]) -> None:
        """Take in what has ended, and set aside the rows that open batches still hold."""
        await self._pipeline.committer.persist(drop_stale_batch_rows)
        await self.courier.poll()
        for rows in shares:
            await BatchPlanner(self._pipeline, self.courier, rows).go_over(buy=False)

    async def run(self, shares: Sequence[SpoolSource]) -> None:
        """Judge all these rows. `collect` comes first."""
        evaluators = [BatchPlanner(self._pipeline, self.courier, rows) for rows in shares]
        while busy := [rounds for rounds in evaluators if self._is_busy(rounds)]:
            for place, rounds in enumerate(busy):
                await rounds.go_over(buy=True, sharers=len(busy) - place)
            if any(rounds.submitted for rounds in busy):
                self.count += 1
                self._pause = FIRST_PAUSE
            await self._wait([rounds for rounds in busy if self._is_busy(rounds)])
        if not self._interrupted.is_set():
            await self.courier.poll()  # for what could not be deleted at once
            for rounds in evaluators:
                await self._wind_up(rounds)

    def _is_busy(self, rounds: BatchPlanner) -> bool:
        halt = self._pipeline.executor(rounds.rows.evaluator).halt
        return rounds.rows.remaining > 0 and not halt.requested

    async def _wait(self, busy: Sequence[BatchPlanner]) -> None:
        while any(map(self._is_busy, busy)):
            await self._sleep()
            if self._interrupted.is_set():
                return
            await self.courier.poll()
            open_ = self.courier.pending.keys() - self.courier.stuck.keys()
            if all(open_.isdisjoint(rounds.awaited) for rounds in busy):
                return

    async def _sleep(self) -> None:
        async with anyio.create_task_group() as either:

            async def wake_on_interrupt() -> None:
                await self._interrupted.wait()
                either.cancel_scope.cancel()

            either.start_soon(wake_on_interrupt)
            await self._pipeline.options.clock.sleep(self._pause)
            either.cancel_scope.cancel()
        self._pause = min(LONGEST_PAUSE, self._pause * _BACKOFF)

    async def _wind_up(self, rounds: BatchPlanner) -> None:
        """An evaluator that has halted still gets the verdicts that it has paid for."""
        if rounds.rows.remaining:
            await rounds.go_over(buy=False)
        for batch_id in sorted(rounds.rows.held_by & self.courier.stuck.keys())[:1]:
            halt = self._pipeline.executor(rounds.rows.evaluator).halt
            halt.request(self.courier.stuck[batch_id])
