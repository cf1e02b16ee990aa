"""One evaluator's waiting rows in a scoring, and how far they have come."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

from venire.outcome import Outcome
from venire.pipeline.savings import Savings
from venire.pipeline.scoring.sampler import EvaluatorCounts
from venire.pipeline.scoring.spool import RunSpool
from venire.pipeline.work import Work


class SpoolSource:
    """Batches go over them many times; a lane takes what is unfinished, once."""

    def __init__(self, spool: RunSpool, share: EvaluatorCounts, records: int, now: float) -> None:
        self.evaluator = share.evaluator
        self.savings = Savings(share.evaluator, now)
        self.done = 0
        self.remaining = share.waiting
        self.last_paid_draw = -1.0
        self.in_batches = 0  # set aside for a later run
        self.held_by: set[str] = set()
        self.broke_off_at = math.inf  # the draw from which the cap refused all that it had to buy
        self._sheet = spool
        self._passed = bytearray(records + 1)  # by position in the input
        self._untaken = self.unfinished()

    def unfinished(self) -> Iterator[Work]:
        for work in self._sheet.waiting(self.evaluator.id):
            if not self._passed[work.ticket.position]:
                yield work

    async def take(self, most: int) -> Sequence[Work]:
        return list(islice(self._untaken, most))

    async def acknowledge(self, done: Sequence[tuple[Work, Outcome]]) -> None:
        self._sheet.add_results(done)
        self.done += len(done)
        self.remaining -= len(done)
        for work, outcome in done:
            self._passed[work.ticket.position] = True
            self.savings.count(work.record, outcome)
            if outcome.cost_usd:
                self.last_paid_draw = max(self.last_paid_draw, work.ticket.draw)

    def set_aside(self, work: Work, batches: set[str]) -> None:
        self._passed[work.ticket.position] = True
        self.remaining -= 1
        self.in_batches += 1
        self.held_by |= batches
