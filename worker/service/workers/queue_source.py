"""An evaluator's part of the durable queue, as the pipeline's source."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

import anyio
import msgspec

from venire.budget.money import NANOS_PER_USD
from venire.judges import Record
from venire.outcome import KEPT, Outcome
from venire.pipeline import Work
from venire.service.context import Service
from venire.service.workers.queue_state import QueueState
from venire.store import Database, StoreUnavailable
from venire.store.daemon.queue import claim_waiting, dequeue, extend_claims, without_text
from venire.store.judging.inclusion import raise_inclusion

T = TypeVar("T")

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.2
_decode = msgspec.json.Decoder(Record).decode


class Ticket(NamedTuple):
    seq: int
    accepted_at: float


class QueueSource:
    """While its evaluator is stopped, it hands out one request at a time, as a trial."""

    def __init__(self, service: Service, line: QueueState) -> None:
        self.held: dict[int, Work] = {}
        self._service = service
        self._line = line
        self._evaluator = line.evaluator.id
        self._lease = service.options.lease
        self._on_trial = bool(line.halted)
        self._acknowledged = asyncio.Event()

    async def take(self, most: int) -> Sequence[Work]:
        line, write = self._line, self._service.store.write_concurrently
        while True:
            while line.halted and self.held:
                self._acknowledged.clear()
                await self._acknowledged.wait()
            line.more.clear()
            wanted = 1 if line.halted else most
            claim = partial(write, claim_waiting, self._evaluator, wanted, self._lease)
            works = [
                Work(
                    _decode(row.record),
                    *row[1:3],
                    Ticket(row.seq, row.accepted_at),
                    row.accepted_at,
                )
                for row in await patiently(claim)
                if row.seq not in self.held  # our own claim lapsed while the store was away
            ]
            if works:
                self.held.update((work.ticket.seq, work) for work in works)
                return works
            await line.more.wait()

    async def acknowledge(self, done: Sequence[tuple[Work, Outcome]]) -> None:
        outcomes = {work.ticket.seq: outcome for work, outcome in done}
        await patiently(partial(self._service.store.write, _close, self._evaluator, outcomes))
        line, metrics, now = self._line, self._service.metrics, self._service.clock.time()
        line.state.backlog = max(0, line.state.backlog - len(done))
        line.moved = True
        observe = metrics.latency.labels(self._evaluator).observe
        for work, outcome in done:
            del self.held[work.ticket.seq]
            observe(max(0, now - work.ticket.accepted_at))
            if outcome.status != "refused":
                line.judged += 1
                line.cost += round((outcome.cost_usd or 0) * NANOS_PER_USD)
        metrics.count([outcome for _, outcome in done])
        if line.halted and self._on_trial and any(self._proves(o) for _, o in done):
            line.halted = line.state.stopped = None
            fields = {"action": "evaluator_resumed", "evaluator": self._evaluator}
            log.info("%s is judging again.", self._evaluator, extra=fields)
        self._acknowledged.set()

    def _proves(self, outcome: Outcome) -> bool:
        return outcome.status in KEPT and bool(
            outcome.votes or not self._line.evaluator.judge.seats
        )

    async def keep_claims(self, recall: Callable[[Container[Ticket]], Awaitable[None]]) -> None:
        """`recall` is given those that have been purged meanwhile."""
        while True:
            await anyio.sleep(self._lease / 4)
            await self._extend(self._lease)
            with suppress(StoreUnavailable):
                if purged := await self._purged():
                    await recall(purged)

    async def _purged(self) -> set[Ticket]:
        seqs = await self._service.store.read(without_text, list(self.held)) if self.held else set()
        return {self.held[seq].ticket for seq in seqs & self.held.keys()}

    async def give_back(self) -> None:
        await self._extend(0)
        self._line.more.set()

    async def _extend(self, lease: float) -> None:
        if self.held:
            with suppress(StoreUnavailable):  # then they lapse, which loses nothing
                write = self._service.store.write_concurrently
                await write(extend_claims, self._evaluator, list(self.held), lease)


def _close(db: Database, evaluator: str, outcomes: Mapping[int, Outcome]) -> None:
    """A repeat delivery may have raised a request's chance while it was being judged."""
    chances = dequeue(db, evaluator, list(outcomes))
    pairs = [(outcomes[seq], chance) for seq, chance in chances.items()]
    if raised := [(outcome, chance) for outcome, chance in pairs if chance > outcome.inclusion_p]:
        raise_inclusion(db, raised)


async def patiently(attempt: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await attempt()
        except StoreUnavailable:
            await anyio.sleep(_RETRY_SECONDS)
