"""What goes into the pipeline, and how it is set to run."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from venire.core import Clock
from venire.judges import Ask, Judge, Record, Slot, Verdict, Vote
from venire.outcome import Outcome
from venire.store.judging.identity import Identity, identify
from venire.transports import RetryPolicy

if TYPE_CHECKING:
    import httpx

    from venire.budget import Nanos, Reservation

Step = Verdict | Sequence[Slot]

CHUNK_BYTES = 4 * 2**20  # records move in chunks; large ones in smaller chunks

_encode = msgspec.json.Encoder().encode


@dataclass(frozen=True, slots=True)
class Options:
    concurrency: int = 32  # the most calls in flight at one endpoint
    run_cap: "Nanos | None" = None
    retry_failed: bool = False
    retry: RetryPolicy = RetryPolicy.BOUNDED  # for outages of a provider or the store
    store_timeout: float = 20.0  # seconds to wait for the store, when retries are bounded
    lease: float = 8.0  # seconds until a dead process's claims and reservations lapse
    linger: float = 0.05  # seconds that a commit waits for more to join it
    clock: Clock = field(default_factory=Clock)
    transport: "httpx.AsyncBaseTransport | None" = None
    environ: Mapping[str, str] = field(default_factory=lambda: os.environ, repr=False)


class Work(msgspec.Struct, frozen=True, gc=False):
    """A sampled record."""

    record: Record
    content_hash: str
    inclusion_p: float
    ticket: Any = None  # the source's own handle on it
    arrived: float | None = None  # dates a record that has no `ts`; otherwise the judging does
    identity: Identity | None = None  # a run's rows have it from the start
    size: int = 0  # `size_of` its record, if the source knows that


def identity_of(work: Work) -> Identity:
    return work.identity or identify(work.record, work.content_hash)


def size_of(record: Record) -> int:
    return len(_encode(record))


def total_size(works: Iterable[Work]) -> int:
    return sum([work.size or size_of(work.record) for work in works])


class Source(Protocol):
    """Where a runner gets its work, and returns the outcomes."""

    async def take(self, most: int) -> Sequence[Work]:
        """Wait for more work. An empty result means that there will be no more."""

    async def acknowledge(self, done: Sequence[tuple[Work, Outcome]]) -> None:
        """These outcomes are durable. Work that a halt cuts off is never acknowledged."""


class Job:
    """One judgment in progress: its calls, by slot, and the votes that it has so far."""

    __slots__ = (
        "asks",
        "claims",
        "cost",
        "first_step",
        "judge",
        "keys",
        "reservation",
        "votes",
        "work",
    )

    def __init__(self, judge: Judge, work: Work) -> None:
        self.judge = judge
        self.work = work
        self.first_step = judge.step(work.record, {})
        self.asks = {} if isinstance(self.first_step, Verdict) else judge.asks(work.record)
        self.keys = {slot: ask.call.key() for slot, ask in self.asks.items()}
        self.votes: dict[Slot, Vote] = {}
        self.claims: Sequence[bytes] = ()
        self.reservation: Reservation | None = None
        self.cost: Nanos = 0

    def next_step(self) -> Step:
        return self.judge.step(self.work.record, self.votes) if self.votes else self.first_step

    def distinct(self, slots: Sequence[Slot]) -> dict[bytes, Ask]:
        """Two slots can ask the same thing, as a pair of equal answers does in both orders."""
        return {self.keys[slot]: self.asks[slot] for slot in slots}

    def unvoted(self) -> dict[bytes, Ask]:
        return {key: self.asks[slot] for slot, key in self.keys.items() if slot not in self.votes}

    def first_keys(self) -> list[bytes]:
        return [] if isinstance(self.first_step, Verdict) else list(self.distinct(self.first_step))

    def keys_used_by(self, verdict: Verdict) -> list[bytes]:
        used = {ballot.slot for ballot in verdict.votes}
        return [key for slot, key in self.keys.items() if slot in used]

    def add_vote(self, key: bytes, vote: Vote) -> None:
        for slot, slot_key in self.keys.items():
            if slot_key == key:
                self.votes[slot] = vote
