"""Commits votes, their settlements and outcomes in groups, off the event loop."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, Protocol, TypeVar
from uuid import uuid4

import anyio
import msgspec

from venire.budget import BudgetManager, Nanos
from venire.budget.ledger import Grants, Statement, reconcile_later
from venire.outcome import Outcome
from venire.pipeline.shared_votes import SharedVotes
from venire.pipeline.work import Options, Work, identity_of
from venire.plan import Evaluator, Plan
from venire.store import Database, Store, StoreUnavailable
from venire.store.judging.capture import save_bodies
from venire.store.judging.identity import Identity
from venire.store.judging.ledger import StoredLedger, save_margin
from venire.store.judging.saving import save_outcomes
from venire.store.judging.versions import save_versions
from venire.store.judging.votes import (
    StoredVote,
    release_claims,
    renew_owner,
    retire_owners,
    save_votes,
)
from venire.transports import RetryPolicy

T = TypeVar("T")

log = logging.getLogger(__name__)

POLL = 0.2  # seconds between tries, while waiting for the store or another process's money


class Finished(msgspec.Struct, frozen=True, gc=False):
    """An outcome to store. `deliver` is called once it is durable."""

    work: Work
    outcome: Outcome
    deliver: Callable[[Work, Outcome], None]


class Recorder(Protocol):
    """Saves a run's outcomes, and its progress in the same transaction."""

    @property
    def is_trial(self) -> bool: ...

    def note(self, finished: Sequence[Finished]) -> Callable[[Database], None]: ...

    def save(
        self, db: Database, outcomes: Sequence[Outcome], identities: Sequence[Identity]
    ) -> None: ...


@dataclass(slots=True)
class _Commit(Generic[T]):
    group: T
    durable: asyncio.Event = field(default_factory=asyncio.Event)
    error: Exception | None = None


class GroupCommit(Generic[T]):
    """Group commit: all that is added to `pending` during one write shares the next."""

    def __init__(self, new_group: Callable[[], T], write: Callable[[T], Awaitable[None]]) -> None:
        self.pending = new_group()
        self._new_group = new_group
        self._write = write
        self._next = _Commit(self.pending)
        self._writing = asyncio.Lock()

    async def commit(self) -> None:
        """Write what is pending, unless another caller does. All of them get the write's error."""
        commit = self._next
        async with self._writing:
            if commit is self._next:
                self.pending = self._new_group()
                self._next = _Commit(self.pending)
            # If the first caller is cancelled while it writes, the next one writes the group.
            if not (commit.durable.is_set() or commit.error):
                try:
                    await self._write(commit.group)
                except Exception as error:
                    commit.error = error
                else:
                    commit.durable.set()
        if commit.error:
            raise commit.error

    async def wait(self) -> None:
        """Wait until another task's `commit` has made what is pending durable."""
        await self._next.durable.wait()


@dataclass(slots=True)
class _Writes:
    votes: list[StoredVote] = field(default_factory=list)
    finished: list[Finished] = field(default_factory=list)
    released: list[bytes] = field(default_factory=list)  # claims
    margins: dict[tuple[str, str, str], Nanos] = field(default_factory=dict)
    progress: Callable[[Database], None] | None = None
    versions: list[Evaluator] = field(default_factory=list)


class Committer:
    """A pipeline's one writer. Each commit also renews its lease and reconciles its budgets."""

    def __init__(self, store: Store, plan: Plan, options: Options) -> None:
        self.owner = uuid4().hex
        self.capture = plan.capture
        self.recorder: Recorder | None = None  # without one, outcomes join the stream
        self.failed_again: set[bytes] = set()  # votes that `retry_failed` has had its try at
        self.shared_votes = SharedVotes()
        self._store_is_up = True
        self.budget_manager = BudgetManager(
            options.clock,
            options.lease,
            self.commit_soon,
            total_cap=plan.total_cap,
            run_cap=options.run_cap,
        )
        self._store = store
        self._options = options
        self._writes = GroupCommit(_Writes, self._commit)
        self._uncommitted_votes = 0
        self._noted_versions: set[tuple[str, str]] = set()
        self._due = asyncio.Event()
        self._committed = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._delay = math.inf
        self._closing = False
        self._closed = False  # the last commit has begun

    def renew_lease(self, db: Database) -> None:
        renew_owner(db, self.owner, self._options.lease)

    def add_vote(self, vote: StoredVote) -> None:
        if self._options.retry_failed and vote.failed_at_limit is not None:
            self.failed_again.add(vote.key)
        self._writes.pending.votes.append(vote)
        self._uncommitted_votes += 1
        self.commit_soon(2 * self._uncommitted_votes >= self._options.concurrency)

    def add_outcome(self, finished: Finished) -> None:
        self._writes.pending.finished.append(finished)
        self.commit_soon()

    def add_margin(self, evaluator: str, day: str, model: str, margin: Nanos) -> None:
        self._writes.pending.margins[evaluator, day, model] = margin

    def note_version(self, evaluator: Evaluator) -> None:
        """Keep what it asks. A trial's question is not kept: it may be made from the traffic."""
        key = evaluator.id, evaluator.version
        if key not in self._noted_versions and not (self.recorder and self.recorder.is_trial):
            self._noted_versions.add(key)
            self._writes.pending.versions.append(evaluator)

    def release(self, claims: Sequence[bytes]) -> None:
        self._writes.pending.released += claims

    @property
    def behind(self) -> bool:
        """Too many paid votes are uncommitted. Sending more would raise what a crash loses."""
        return self._uncommitted_votes >= self._options.concurrency

    def commit_soon(self, at_once: bool = False) -> None:
        if at_once:
            self._due.set()
        elif self._delay > self._options.linger:
            self._commit_in(self._options.linger)

    async def flush(self) -> None:
        """Wait until all that was added before now is durable."""
        self._due.set()
        await self._writes.wait()

    async def next_commit(self) -> None:
        """Wait until any commit ends, which wakes all waiting calls in the order that they came.

        `flush` may wait for the commit after that, and later calls would overtake it meanwhile.
        """
        self._due.set()
        await self._committed.wait()

    async def run(self) -> None:
        """Commit until closed. Shielded, so that a cancelled run still keeps its paid work."""
        with anyio.CancelScope(shield=True):
            while not self._closed:
                await self._due.wait()
                self._closed = self._closing
                self._due.clear()
                self._commit_in(math.inf)
                await self._writes.commit()
                heartbeat = POLL if self.budget_manager.waiting else self._options.lease / 4
                if heartbeat < self._delay and not self._closed:
                    self._commit_in(heartbeat)

    def close(self) -> None:
        self._closing = True
        self._due.set()

    async def persist(self, change: Callable[[Database], T], *, concurrently: bool = False) -> T:
        """Write, retrying while the store is unavailable. Nothing is spent in the meantime."""
        deadline = self._options.clock.monotonic() + self._options.store_timeout
        write = self._store.write_concurrently if concurrently else self._store.write
        while True:
            try:
                result = await write(change)
            except StoreUnavailable as error:
                self.budget_manager.suspend()
                bounded = self._options.retry is RetryPolicy.BOUNDED or self._closing
                if bounded and self._options.clock.monotonic() > deadline:
                    raise
                if self._store_is_up:
                    log.warning("Waiting for the store. %s", error, extra={"action": "store_away"})
                self._store_is_up = False
                await anyio.sleep(POLL)
            else:
                self._store_is_up = True
                return result

    def _commit_in(self, delay: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._delay = delay
        if delay < math.inf:
            self._timer = asyncio.get_running_loop().call_later(delay, self._due.set)

    async def _commit(self, group: _Writes) -> None:
        if self.recorder and not group.progress:
            group.progress = self.recorder.note(group.finished)
        await self.budget_manager.reconcile(
            lambda statement: self.persist(
                partial(self._write, group, statement), concurrently=True
            ),
            closing=self._closed,
        )
        self._uncommitted_votes -= len(group.votes)
        self._committed.set()
        self._committed.clear()
        for done in group.finished:
            done.deliver(done.work, done.outcome)

    def _write(self, group: _Writes, statement: Statement, db: Database) -> Grants:
        save_votes(db, group.votes, reasons=self.capture.reasons)
        bodies = ((done.work.record, done.work.content_hash) for done in group.finished)
        save_bodies(db, bodies, self.capture)
        release_claims(db, self.owner, group.released)
        if not self._closed:
            self.renew_lease(db)
        outcomes = [done.outcome for done in group.finished]
        identities = [identity_of(done.work) for done in group.finished]
        # A whole fleet takes turns from here on, so keep this to two round trips.
        db.lock_results()
        grants = reconcile_later(StoredLedger(db, self.owner, self._options.lease), statement)
        if self.recorder and group.progress:
            self.recorder.save(db, outcomes, identities)
            group.progress(db)
        else:
            save_outcomes(db, outcomes, identities, reasons=self.capture.reasons)
        save_versions(db, group.versions)
        for key, margin in group.margins.items():
            save_margin(db, *key, margin)
        if self._closed:
            retire_owners(db, self.owner)
        return grants()
