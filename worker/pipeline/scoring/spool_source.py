"""The two sources of a run's work: its spool, or a queue that is filled as rows arrive."""

import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from itertools import islice, takewhile

from venire.outcome import Outcome
from venire.pipeline.bulk_queue import QUEUED, BulkQueue
from venire.pipeline.savings import Savings
from venire.pipeline.scoring.selector import EvaluatorCounts
from venire.pipeline.scoring.spool import RunSpool
from venire.pipeline.work import Work

Acknowledge = Callable[[Sequence[tuple[Work, Outcome]]], Awaitable[None]]


class StreamSource:
    """One evaluator's rows, in the order of their arrival."""

    def __init__(self, acknowledge: Acknowledge) -> None:
        self.queue: BulkQueue[Work] = BulkQueue(QUEUED)
        self._on_done = acknowledge

    async def take(self, most: int) -> Sequence[Work]:
        return await self.queue.take(most)

    async def acknowledge(self, done: Sequence[tuple[Work, Outcome]]) -> None:
        await self._on_done(done)


class SpoolSource:
    """One evaluator's rows, in draw order. Each wave of batches goes over the unfinished ones."""

    def __init__(
        self,
        spool: RunSpool,
        counts: EvaluatorCounts,
        positions: int,
        now: float,
        acknowledge: Acknowledge,
    ) -> None:
        self.evaluator = counts.evaluator
        self.savings = Savings(counts.evaluator, now)
        self.done = 0
        self.remaining = counts.waiting
        self.in_batches = 0  # set aside for a later run
        self.held_by: set[str] = set()
        self.broke_off_at = math.inf  # from this draw on, the cap refused every paid row
        self.edge = math.inf
        self._spool = spool
        self._began = now
        self._on_done = acknowledge
        self._finished = bytearray(positions + 1)  # by position in the input
        self._untaken = self.unfinished()

    def limit(self, edge: float) -> None:
        """From now on, give out only the rows whose draws are below `edge`."""
        self.edge = edge
        places = takewhile(lambda it: it[0] < edge, self._spool.waiting_places(self.evaluator.id))
        self.remaining = sum(not self._finished[position] for _, position in places)
        self._untaken = self.unfinished()

    def unfinished(self) -> Iterator[Work]:
        for work in self._spool.waiting(self.evaluator.id, self._began):
            if work.ticket.draw >= self.edge:
                return
            if not self._finished[work.ticket.position]:
                yield work

    async def take(self, most: int) -> Sequence[Work]:
        return list(islice(self._untaken, most))

    async def acknowledge(self, done: Sequence[tuple[Work, Outcome]]) -> None:
        self.done += len(done)
        self.remaining -= len(done)
        for work, outcome in done:
            self._finished[work.ticket.position] = True
            self.savings.count(work.record, outcome)
        await self._on_done(done)

    def set_aside(self, work: Work, batches: set[str]) -> None:
        self._finished[work.ticket.position] = True
        self.remaining -= 1
        self.in_batches += 1
        self.held_by |= batches
