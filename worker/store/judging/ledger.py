"""The ledger's storage, and what `spend` reads from it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from uuid import uuid4

from venire.budget import Nanos
from venire.budget.ledger import Balance, Entry, day_of
from venire.core import SetupError
from venire.store.db.counters import read_counter, set_counter
from venire.store.db.database import Database

_PUT = """
    INSERT INTO ledger VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (day, evaluator, owner) DO UPDATE SET
        spent = excluded.spent, forfeited = excluded.forfeited, held = excluded.held,
        calls = excluded.calls, input_tokens = excluded.input_tokens,
        output_tokens = excluded.output_tokens, expires = excluded.expires
"""
_DAYS = """
    SELECT day, evaluator, SUM(spent),
        SUM(forfeited + CASE WHEN expires <= ? THEN held ELSE 0 END),
        SUM(CASE WHEN expires > ? THEN held ELSE 0 END),
        SUM(CASE WHEN expires > ? AND held > 0 THEN 1 ELSE 0 END),
        SUM(calls), SUM(input_tokens), SUM(output_tokens)
    FROM ledger WHERE day BETWEEN ? AND ? GROUP BY day, evaluator
"""
_BATCHED = "SELECT evaluator, SUM(held) FROM batches WHERE held > 0 GROUP BY evaluator"


@dataclass(frozen=True, slots=True)
class DaySpend:
    day: str
    evaluator: str
    spent: Nanos
    forfeited: Nanos
    held: Nanos
    holders: int
    calls: int
    input_tokens: int
    output_tokens: int
    batched: Nanos = 0  # held by open batches, which always count against today

    @property
    def used(self) -> Nanos:
        return self.spent + self.forfeited


def spend_by_day(db: Database, first: str, last: str) -> list[DaySpend]:
    return _spend_later(db, first, last)()


def _spend_later(db: Database, first: str, last: str) -> Callable[[], list[DaySpend]]:
    batched = db.query_later(_BATCHED)
    rows = db.query_later(_DAYS, [db.now, db.now, db.now, first, last])

    def spend() -> list[DaySpend]:
        spends = {(day, name): DaySpend(day, name, *map(int, sums)) for day, name, *sums in rows()}
        if first <= (today := day_of(db.now)) <= last:
            for name, held in batched():
                own = spends.get((today, name)) or DaySpend(today, name, 0, 0, 0, 0, 0, 0, 0)
                spends[today, name] = replace(own, batched=int(held))
        return [spends[key] for key in sorted(spends)]

    return spend


def read_margin(db: Database, evaluator: str, day: str, model: str) -> Nanos:
    """What to add to a call's worst case, if that model has billed above one on that day."""
    return read_counter(db, f"margin:{day}:{evaluator}:{model}")


def save_margin(db: Database, evaluator: str, day: str, model: str, margin: Nanos) -> None:
    if margin > read_margin(db, evaluator, day, model):
        set_counter(db, f"margin:{day}:{evaluator}:{model}", margin)


def correct_spend(db: Database, evaluator: str, day: str, billed: Nanos) -> None:
    """Make the day's total what the provider really billed, by adding an offsetting entry."""
    found = [spend for spend in spend_by_day(db, day, day) if spend.evaluator == evaluator]
    if not found:
        raise SetupError(
            f"{evaluator} spent nothing on {day}. `venire spend` lists what was spent."
        )
    ledger = StoredLedger(db, f"correction-{uuid4().hex}", 0)
    ledger.put(Entry(evaluator, day, billed - found[0].spent, -found[0].forfeited))


@dataclass(frozen=True, slots=True)
class StoredLedger:
    db: Database
    owner: str
    lease: float

    @property
    def now(self) -> float:
        return self.db.now

    def put(self, entry: Entry) -> None:
        money = (entry.spent, entry.forfeited, entry.held)
        counts = (entry.calls, entry.input_tokens, entry.output_tokens)
        key = (entry.day, entry.evaluator, self.owner)
        self.db.defer(_PUT, (*key, *money, *counts, self.now + self.lease))

    def balances_later(self, day: str) -> Callable[[], dict[str, Balance]]:
        spends = _spend_later(self.db, day, day)
        return lambda: {
            spend.evaluator: Balance(spend.used + spend.batched, spend.held, spend.holders)
            for spend in spends()
        }
