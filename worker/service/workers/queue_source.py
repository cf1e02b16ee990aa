"""An evaluator's part of the durable queue, as the pipeline's source."""

import asyncio
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

import anyio
import msgspec

from venire.judges import Record
from venire.outcome import KEPT, Outcome
from venire.pipeline import Work
from venire.service.context import ServiceContext
from venire.service.queue_state import QueueState
from venire.store import Database, StoreUnavailable
from venire.store.daemon.queue import claim_waiting, dequeue, extend_claims, without_text
from venire.store.judging.saving import find_in_stream
from venire.store.judging.standing import raise_chances

T = TypeVar("T")

_RETRY_SECONDS = 0.2
_decode = msgspec.json.Decoder(Record).decode


class Ticket(NamedTuple):
    seq: int
    accepted_at: float


class QueueSource:
    """Claims requests. While its evaluator is halted, it claims one at a time, as a probe."""

    def __init__(
        self, service: ServiceContext, queue: QueueState, on_recovery: Callable[[], None]
    ) -> None:
        self.held: dict[int, Work] = {}
        self._service = service
        self._queue = queue
        self._evaluator = queue.evaluator.id
        self._lease = service.options.lease
        self._on_recovery = on_recovery
        self._is_probe = bool(queue.health.halted)
        self._acknowledged = asyncio.Event()

    async def take(self, most: int) -> Sequence[Work]:
        queue, write = self._queue, self._service.store.write_concurrently
        while True:
            while queue.health.halted and self.held:
                self._acknowledged.clear()
                await self._acknowledged.wait()
            queue.claimable.clear()
            wanted = 1 if queue.health.halted else most
            claim = partial(write, claim_waiting, self._evaluator, wanted, self._lease)
            works = [
                Work(
                    # It may have been queued before `evals.redact` was set, or widened.
                    self._service.redact(_decode(row.record), [queue.evaluator]),
                    *row[1:3],
                    Ticket(row.seq, row.accepted_at),
                    row.accepted_at,
                )
                for row in await until_store_answers(claim)
                if row.seq not in self.held  # our own claim lapsed while the store was unavailable
            ]
            if works:
                self.held.update((work.ticket.seq, work) for work in works)
                return works
            await queue.claimable.wait()

    async def acknowledge(self, done: Sequence[tuple[Work, Outcome]]) -> None:
        outcomes = {work.ticket.seq: (work.record, outcome) for work, outcome in done}
        await until_store_answers(
            partial(self._service.store.write_concurrently, _dequeue, self._evaluator, outcomes)
        )
        metrics, now = self._service.metrics, self._service.clock.time()
        observe = metrics.latency.labels(self._evaluator).observe
        for work, _ in done:
            del self.held[work.ticket.seq]
            observe(max(0, now - work.ticket.accepted_at))
        finished = [outcome for _, outcome in done]
        metrics.count(finished)
        self._queue.dequeued(finished)
        if (
            self._is_probe
            and self._queue.health.halted
            and any(map(self._shows_recovery, finished))
        ):
            self._on_recovery()
        self._acknowledged.set()

    def _shows_recovery(self, outcome: Outcome) -> bool:
        return outcome.status in KEPT and bool(
            outcome.votes or not self._queue.evaluator.judge.seats
        )

    async def renew_claims(self, recall: Callable[[Container[Ticket]], Awaitable[None]]) -> None:
        """Renew the claims until cancelled, and `recall` any request that has been purged."""
        while True:
            await anyio.sleep(self._lease / 4)
            await self._extend(self._lease)
            with suppress(StoreUnavailable):
                if purged := await self._purged():
                    await recall(purged)

    async def _purged(self) -> set[Ticket]:
        seqs = await self._service.store.read(without_text, list(self.held)) if self.held else set()
        return {self.held[seq].ticket for seq in seqs & self.held.keys()}

    async def release_claims(self) -> None:
        await self._extend(0)
        self._queue.claimable.set()

    async def _extend(self, lease: float) -> None:
        if self.held:
            with suppress(StoreUnavailable):  # then they lapse, which loses nothing
                write = self._service.store.write_concurrently
                await write(extend_claims, self._evaluator, list(self.held), lease)


def _dequeue(db: Database, evaluator: str, outcomes: Mapping[int, tuple[Record, Outcome]]) -> None:
    """A repeat delivery may have raised a request's chance while it was being judged."""
    chances = dequeue(db, evaluator, list(outcomes))
    raised = [(*outcomes[seq], p) for seq, p in chances.items() if p > outcomes[seq][1].inclusion_p]
    if not raised:
        return
    db.require_lock()
    found = find_in_stream(db, [(record, o.content_hash) for record, o, _ in raised])
    pairs = zip(raised, found, strict=True)
    stored = [(some.get((o.evaluator, o.eval_ver)), chance) for (_, o, chance), some in pairs]
    raise_chances(db, {it.seq: chance for it, chance in stored if it})


async def until_store_answers(attempt: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await attempt()
        except StoreUnavailable:
            await anyio.sleep(_RETRY_SECONDS)
