"""Commits votes, their settlements and outcomes in groups, off the event loop."""

import asyncio
import logging
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar
from uuid import uuid4

import anyio

from venire.budget import BudgetManager
from venire.budget.ledger import Grants, Statement, reconcile
from venire.outcome import Outcome
from venire.pipeline.work import Options, Work
from venire.plan import Plan
from venire.store import Database, Store, StoreUnavailable
from venire.store.judging.capture import save_bodies
from venire.store.judging.ledger import StoredLedger
from venire.store.judging.outcomes import save_outcomes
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

POLL = 0.2  # while waiting for what another process holds


class Finished(NamedTuple):
    work: Work
    outcome: Outcome
    deliver: Callable[[Work, Outcome], None]


class _Group(NamedTuple):
    votes: Sequence[StoredVote]
    finished: Sequence[Finished]
    released: Sequence[bytes]
    last: bool


class GroupCommitter:
    def __init__(self, store: Store, plan: Plan, options: Options) -> None:
        self.owner = uuid4().hex
        self.capture = plan.capture
        self.store_is_up = True
        self.budget_manager = BudgetManager(
            options.clock,
            options.lease,
            self.commit_soon,
            total_cap=plan.total_cap,
            run_cap=options.run_cap,
        )
        self._store = store
        self._options = options
        self._votes: list[StoredVote] = []
        self._finished: list[Finished] = []
        self._released: list[bytes] = []
        self._due = asyncio.Event()
        self._next_commit = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._delay = math.inf
        self._closing = False

    def sign_on(self, db: Database) -> None:
        renew_owner(db, self.owner, self._options.lease)

    def add_vote(self, vote: StoredVote) -> None:
        self._votes.append(vote)
        self.commit_soon(2 * len(self._votes) >= self._options.concurrency)

    def add_outcome(self, finished: Finished) -> None:
        self._finished.append(finished)
        self.commit_soon()

    def release(self, claims: Sequence[bytes]) -> None:
        self._released += claims

    @property
    def behind(self) -> bool:
        """Sending now would put more paid work at risk from a crash than is in flight."""
        return len(self._votes) >= self._options.concurrency

    def commit_soon(self, at_once: bool = False) -> None:
        if at_once:
            self._due.set()
        elif self._delay > self._options.linger:
            self._commit_in(self._options.linger)

    async def flush(self) -> None:
        """Wait until all that was added before now is durable."""
        self._due.set()
        await self._next_commit.wait()

    async def run(self) -> None:
        """Commit until closed. Shielded, so that a cancelled run still keeps its paid work."""
        with anyio.CancelScope(shield=True):
            last = False
            while not last:
                await self._due.wait()
                last = self._closing
                self._due.clear()
                self._commit_in(math.inf)
                committed, self._next_commit = self._next_commit, asyncio.Event()
                await self.budget_manager.exchange(partial(self._commit, last), closing=last)
                committed.set()
                heartbeat = POLL if self.budget_manager.waiting else self._options.lease / 4
                if heartbeat < self._delay and not last:
                    self._commit_in(heartbeat)

    def close(self) -> None:
        self._closing = True
        self._due.set()

    async def persist(self, change: Callable[[Database], T]) -> T:
        """Write, waiting out a store that is away. Nothing is spent in the meantime."""
        began = self._options.clock.monotonic()
        while True:
            try:
                result = await self._store.write(change)
            except StoreUnavailable as error:
                self.budget_manager.suspend()
                waits = self._options.retry is RetryPolicy.UNTIL_RECOVERED and not self._closing
                if (
                    not waits
                    and self._options.clock.monotonic() - began > self._options.store_patience
                ):
                    raise
                if self.store_is_up:
                    log.warning("Waiting for the store. %s", error, extra={"action": "store_away"})
                self.store_is_up = False
                await anyio.sleep(POLL)
            else:
                self.store_is_up = True
                return result

    def _commit_in(self, delay: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._delay = delay
        if delay < math.inf:
            self._timer = asyncio.get_running_loop().call_later(delay, self._due.set)

    async def _commit(self, last: bool, statement: Statement) -> Grants:
        group = _Group(self._votes[:], self._finished[:], self._released[:], last)
        grants = await self.persist(partial(self._write, group, statement))
        del self._votes[: len(group.votes)]
        del self._finished[: len(group.finished)]
        del self._released[: len(group.released)]
        for work, outcome, deliver in group.finished:
            deliver(work, outcome)
        return grants

    def _write(self, group: _Group, statement: Statement, db: Database) -> Grants:
        save_votes(db, group.votes, reasons=self.capture.reasons)
        save_outcomes(db, [done.outcome for done in group.finished], reasons=self.capture.reasons)
        bodies = ((done.work.record, done.work.content_hash) for done in group.finished)
        save_bodies(db, bodies, self.capture)
        release_claims(db, self.owner, group.released)
        if group.last:
            retire_owners(db, self.owner)
        else:
            self.sign_on(db)
        return reconcile(StoredLedger(db, self.owner, self._options.lease), statement)
