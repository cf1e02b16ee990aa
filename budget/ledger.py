"""The shared side of the cap: what each process has used and holds, and who may hold more.

A process writes one running total for each evaluator and day, so writing it twice is harmless.
What it holds is leased. If the lease runs out, that money counts as spent: nobody has to clean up
after a crash for the cap to stay hard.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple, Protocol

from venire.budget.money import Nanos

DAY = 86_400

# A worst case is about ten times the real cost, and a crash forfeits all that is held.
HELD_SHARE = 10  # so live calls together hold at most 1/10 of a cap


def day_of(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).date().isoformat()


@dataclass(frozen=True, slots=True)
class Entry:
    """One process's totals for one evaluator and day."""

    evaluator: str
    day: str
    spent: Nanos = 0
    forfeited: Nanos = 0
    held: Nanos = 0
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(slots=True)
class Balance:
    """The sum of some entries."""

    used: Nanos = 0  # spent, forfeited, held by an open batch, or held on a lease that ran out
    held: Nanos = 0
    holders: int = 0


class Ledger(Protocol):
    """One process's view of the storage, inside a transaction that excludes all other writers."""

    @property
    def now(self) -> float: ...

    def put(self, entry: Entry) -> None:
        """Replace this process's entry, and renew its lease."""

    def balances_later(self, day: str) -> Callable[[], Mapping[str, Balance]]:
        """By evaluator, over all processes."""


class Demand(NamedTuple):
    """What one budget asks the ledger for."""

    evaluator: str
    cap: Nanos | None
    need: Nanos  # less than this is of no use
    want: Nanos
    latest: Entry | None


class Statement(NamedTuple):
    """What a process has to report and to ask for."""

    entries: Sequence[Entry]
    demands: Sequence[Demand]
    total_cap: Nanos | None
    run_cap: Nanos | None
    run: Balance


class Room(NamedTuple):
    """The most that could still be granted today if all leased money came back unspent."""

    amount: Nanos
    limit: str  # the setting that leaves the least
    cap: Nanos  # its value


class Grant(NamedTuple):
    amount: Nanos
    room: Room | None  # None where nothing caps the evaluator


class Grants(NamedTuple):
    day: str
    seconds_left: float
    by_evaluator: Mapping[str, Grant]


def reconcile_later(ledger: Ledger, statement: Statement) -> Callable[[], Grants]:
    """Record a statement. Call the result to grant as much of each demand as every cap allows."""
    for entry in statement.entries:
        ledger.put(entry)
    today = ledger.balances_later(day_of(ledger.now))
    return lambda: _grant_all(ledger, statement, today())


def _grant_all(ledger: Ledger, statement: Statement, today: Mapping[str, Balance]) -> Grants:
    day = day_of(ledger.now)
    balances = defaultdict(Balance, today)
    total = Balance(
        sum(balance.used for balance in balances.values()),
        sum(balance.held for balance in balances.values()),
        sum(balance.holders for balance in balances.values()),
    )
    run = replace(statement.run)
    grants = {}
    for demand in statement.demands:
        own = demand.latest
        if own is None or own.day != day:
            own = Entry(demand.evaluator, day)
        limits = (
            _Limit("max_usd_per_day", demand.cap, balances[demand.evaluator], HELD_SHARE),
            _Limit("evals.max_usd_per_day", statement.total_cap, total, HELD_SHARE),
            _Limit("--max-usd", statement.run_cap, run, 1),
        )
        grant = grants[demand.evaluator] = _grant(demand, own.held, limits)
        if grant.amount:
            ledger.put(replace(own, held=own.held + grant.amount))
            for limit in limits:
                limit.balance.held += grant.amount
                limit.balance.holders += not own.held
    return Grants(day, DAY - ledger.now % DAY, grants)


def rooms_for_batch(
    ledger: Ledger, evaluator: str, cap: Nanos | None, total_cap: Nanos | None
) -> list[Room]:
    """A batch outlives its process, so it may hold all that each cap has left."""
    balances = ledger.balances_later(day_of(ledger.now))()
    taken = {name: s.used + s.held for name, s in balances.items()}
    limits = (
        ("max_usd_per_day", cap, taken.get(evaluator, 0)),
        ("evals.max_usd_per_day", total_cap, sum(taken.values())),
    )
    return [Room(limit - used, name, limit) for name, limit, used in limits if limit is not None]


class _Limit(NamedTuple):
    name: str
    cap: Nanos | None
    balance: Balance
    share: int


def _grant(demand: Demand, own_held: Nanos, limits: Sequence[_Limit]) -> Grant:
    amount = demand.want
    rooms = []
    for name, cap, balance, share in limits:
        if cap is None:
            continue
        rooms.append(Room(cap - balance.used, name, cap))
        pool = cap // share
        fair_share = pool // (balance.holders + (not own_held))
        allowed = min(pool - balance.held, fair_share - own_held)
        if not own_held:
            allowed = max(allowed, demand.need)  # every process may run one judgment
        amount = min(amount, allowed, cap - balance.used - balance.held)
    return Grant(amount if amount >= demand.need else 0, min(rooms, default=None))
