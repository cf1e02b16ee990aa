"""One process's side of the cap: reserve and settle within what the ledger has granted.

The stored grant always covers what is reserved, what is free, and what was settled since the
last statement, so a crash at any moment leaves the ledger at or above the real bill.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from venire.budget.ledger import Demand, Entry, Grant, Room
from venire.budget.money import Nanos
from venire.budget.refusals import Refusals
from venire.core import Clock
from venire.transports import Usage


@dataclass(slots=True, eq=False)
class Account:
    """One evaluator's money for one day, in this process."""

    evaluator: str
    day: str
    spent: Nanos = 0
    forfeited: Nanos = 0
    reserved: Nanos = 0
    free: Nanos = 0
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    valid_until: float = 0

    def book(self, cost: Nanos, usage: Usage | None) -> None:
        """Count one call. With no usage, `cost` is its worst case and counts as forfeited."""
        self.calls += 1
        if usage is None:
            self.forfeited += cost
        else:
            self.spent += cost
            self.input_tokens += usage.input_tokens
            self.output_tokens += usage.output_tokens

    def entry(self) -> Entry:
        money = (self.spent, self.forfeited, self.reserved + self.free)
        counts = (self.calls, self.input_tokens, self.output_tokens)
        return Entry(self.evaluator, self.day, *money, *counts)


class _Waiter(NamedTuple):
    amount: Nanos
    future: asyncio.Future[Account]


class Budget:
    """One evaluator's money in this process. Reservations are served first in, first out."""

    def __init__(self, evaluator: str, clock: Clock, ask_ledger: Callable[[bool], None]) -> None:
        """`ask_ledger(at_once)` asks for a reconciliation."""
        self.evaluator = evaluator
        self.cap: Nanos | None = None
        self.room: Room | None = None
        self.spent: Nanos = 0  # in this process, on any day
        self.forfeited: Nanos = 0
        self.batched: Nanos = 0  # held by the batches that this process has opened
        self.saved: Counter[str] = Counter()  # nanodollars, by what saved them
        self.refusals = Refusals()
        self.clock = clock
        self._ask_ledger = ask_ledger
        self._account = Account(evaluator, "")
        self._accounts: dict[str, Account] = {}
        self._unreported: set[Account] = set()  # changed, or holding money
        self._waiters: deque[_Waiter] = deque()
        self._reserved_since_report = False
        self._rationed = False  # the last grant was less than was asked for

    @property
    def closed(self) -> bool:
        """The cap is used up, according to the ledger's latest answer."""
        return self.refusals.closed and self.is_current(self._account)

    @property
    def waiting(self) -> bool:
        return bool(self._waiters)

    @property
    def taken(self) -> Nanos:
        """All that this process has used or holds."""
        held = sum(account.reserved + account.free for account in self._unreported)
        return self.spent + self.forfeited + self.batched + held

    def is_current(self, account: Account) -> bool:
        return self.clock.time() < account.valid_until

    async def reserve(self, amount: Nanos, *, first: bool = False) -> Account:
        """Wait until `amount` is durably set aside, or raise `OverBudget` if it never can be."""
        account = self._account
        if not self._waiters and self._covers(amount):
            self._set_aside(amount)
            return account
        waiter = _Waiter(amount, asyncio.get_running_loop().create_future())
        if first:
            self._waiters.appendleft(waiter)
        else:
            self._waiters.append(waiter)
        self._serve_waiters()
        if self._waiters:
            self._ask_ledger(not self._rationed or not account.reserved)
        try:
            return await waiter.future
        except asyncio.CancelledError:
            if not waiter.future.cancelled() and not waiter.future.exception():
                self.release(waiter.future.result(), amount)
            raise

    def release(self, account: Account, amount: Nanos, used: Nanos = 0) -> None:
        account.reserved -= amount
        account.free = max(0, account.free + amount - used)
        self._unreported.add(account)
        if self._waiters:
            self._serve_waiters()
            self._ask_ledger(bool(self._waiters) and not self._account.reserved)

    def settle(self, account: Account, amount: Nanos, cost: Nanos, usage: Usage) -> None:
        account.book(cost, usage)
        self.spent += cost
        self.release(account, amount, cost)

    def forfeit(self, account: Account, amount: Nanos) -> None:
        account.book(amount, None)
        self.forfeited += amount
        self.release(account, amount, amount)

    def suspend(self) -> None:
        """Send nothing more until the ledger answers again."""
        self._account.valid_until = 0

    def report(self, *, closing: bool = False) -> tuple[list[Entry], Demand]:
        current = self._account
        queued = sum(waiter.amount for waiter in self._waiters)
        busy = not closing and bool(self._reserved_since_report or self._waiters)
        # Asking for 50% extra lets the next calls start without waiting for the ledger.
        target = queued + (current.reserved + queued) // 2 if busy else 0
        for account in self._unreported:
            # A grant too small for the next judgment goes back: another process may use it.
            useful = account is current and not self._waiters
            account.free = min(account.free, target) if useful else 0
        self._reserved_since_report = False
        entries = [account.entry() for account in self._unreported]
        need = self._waiters[0].amount if self._waiters else 0
        return entries, Demand(
            self.evaluator, self.cap, need, target - current.free, current.entry()
        )

    def accept(
        self, reported: list[Entry], wanted: Nanos, grant: Grant, day: str, until: float
    ) -> None:
        """Apply the ledger's answer to `report`."""
        for entry in reported:
            account = self._accounts[entry.day]
            if not entry.held and account.entry() == entry:
                self._unreported.remove(account)
        self.refusals.reconsider(grant.room)
        if day != self._account.day:
            self._account.valid_until = 0
            self._account = self._accounts.setdefault(day, Account(self.evaluator, day))
        self._account.free += grant.amount
        self._account.valid_until = until
        if grant.amount:
            self._unreported.add(self._account)
        self.room = grant.room
        self._rationed = grant.amount < wanted
        self._serve_waiters()
        if self._waiters and not self._rationed:
            self._ask_ledger(True)

    def _covers(self, amount: Nanos) -> bool:
        account = self._account
        is_open = not amount or not self.refusals.closed
        return amount <= account.free and is_open and self.is_current(account)

    def _set_aside(self, amount: Nanos) -> None:
        self._account.free -= amount
        self._account.reserved += amount
        self._reserved_since_report = True
        if amount:
            self.refusals.note(amount)

    def _serve_waiters(self) -> None:
        while self._waiters:
            amount, future = self._waiters[0]
            if future.cancelled():
                pass
            elif self._covers(amount):
                self._set_aside(amount)
                future.set_result(self._account)
            elif room := self._room_too_small(amount):
                future.set_exception(self.refusals.refuse(amount, room))
            else:
                return
            self._waiters.popleft()

    def _room_too_small(self, amount: Nanos) -> Room | None:
        if self.room is None or not self.is_current(self._account):
            return None
        return self.room if self.refusals.closed or amount > self.room.amount else None


class Reservation:
    """Reserves for all of a judgment's calls at once, so that none is left half paid."""

    __slots__ = ("_account", "_budget", "_pooled", "_unsent")

    def __init__(self, budget: Budget, account: Account, amount: Nanos) -> None:
        self._budget = budget
        self._account = account
        self._unsent = amount
        self._pooled = True

    async def take(self, amount: Nanos) -> Account:
        """Cover one attempt. The caller settles or forfeits it, or gives it back."""
        if amount <= self._unsent and self._budget.is_current(self._account):
            self._unsent -= amount
            return self._account
        # Waiting while holding unsent money could leave every judgment waiting for the others.
        self.close()
        return await self._budget.reserve(amount, first=True)

    def give_back(self, account: Account, amount: Nanos) -> None:
        """The attempt cost nothing; its money can cover the next."""
        if self._pooled:
            self._unsent += amount
        else:
            self._budget.release(account, amount)

    def close(self) -> None:
        self._pooled = False
        if self._unsent:
            unsent, self._unsent = self._unsent, 0
            self._budget.release(self._account, unsent)
