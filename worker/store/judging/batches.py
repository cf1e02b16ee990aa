"""Batches at providers: what each holds, and how far it has come.

prepared  recorded and reserved; nothing that could be billed has been sent
sent      the request that starts it may have arrived
open      the provider has it
unread    paid for, but no judge in the configuration can read its replies
closed    settled; its files at the provider are still to be deleted
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from venire.budget import Nanos
from venire.budget.ledger import DAY, Entry, day_of
from venire.core import SetupError
from venire.store.db.database import Database
from venire.store.judging.ledger import StoredLedger
from venire.store.judging.votes import claim, release_claims, renew_owner

State = Literal["prepared", "sent", "open", "unread", "closed"]

_FOR_EVER = 1e12
_STALE_AFTER = 30 * DAY


class Batch(NamedTuple):
    id: str
    evaluator: str
    provider: str
    model: str
    endpoint_env: str | None
    account: str
    instructions: str
    output_limit: int
    calls: int
    held: Nanos
    sender: str | None
    state: State = "prepared"
    sent_at: float = 0.0
    sent_by: float = 0.0
    remote_id: str | None = None


class HeldCall(NamedTuple):
    key: bytes
    worst: Nanos
    content_hash: str


def all_batches(db: Database) -> list[Batch]:
    """Oldest first. A sender that has died reads as None."""
    columns = ", ".join(Batch._fields).replace("sender", "owner")
    sql = f"SELECT {columns} FROM batches LEFT JOIN owners ON owner = sender AND expires > ?"
    return [Batch(*row) for row in db.query(f"{sql} ORDER BY sent_at, id", [db.now])]


def add_batch(db: Database, batch: Batch, calls: Sequence[HeldCall]) -> None:
    db.insert("INSERT INTO batches VALUES {values}", [batch._replace(sent_at=db.now)])
    db.insert("INSERT INTO batch_calls VALUES {values}", [(batch.id, *call) for call in calls])
    renew_owner(db, batch.id, _FOR_EVER)
    claim(db, batch.id, [call.key for call in calls])


def advance(db: Database, batch: Batch, **changes: object) -> bool:
    """False if another process has moved the batch on from the state in which it was read."""
    settings = ", ".join(f"{column} = ?" for column in changes)
    sql = f"UPDATE batches SET {settings} WHERE id = ? AND state = ?"
    return bool(db.execute(sql, [*changes.values(), batch.id, batch.state]))


def close_batch(db: Database, batch: Batch) -> bool:
    """Release its reserved money and its claims."""
    if not advance(db, batch, state="closed", held=0, sender=None):
        return False
    release_claims(db, batch.id, [call.key for call in calls_of(db, batch.id)])
    renew_owner(db, batch.id, 0)
    db.execute("DELETE FROM batch_calls WHERE batch = ?", [batch.id])
    return True


def forget_batch(db: Database, batch_id: str) -> None:
    db.execute("DELETE FROM batches WHERE id = ? AND state = 'closed'", [batch_id])


def abandon_batch(db: Database, batch_id: str) -> Nanos:
    """Stop waiting for it. Returns what is forfeited: its worst case, if it may have started."""
    for batch in all_batches(db):
        if batch_id in (batch.id, batch.remote_id) and close_batch(db, batch):
            forfeited = 0 if batch.state == "prepared" else batch.held
            if forfeited:
                entry = Entry(batch.evaluator, day_of(db.now), 0, forfeited, 0, batch.calls)
                StoredLedger(db, batch.id, 0).put(entry)
            return forfeited
    raise SetupError(f"There is no batch {batch_id}. `venire batches` lists them.")


def calls_of(db: Database, batch_id: str) -> list[HeldCall]:
    sql = "SELECT vote_key, worst, content_hash FROM batch_calls WHERE batch = ?"
    return [HeldCall(*row) for row in db.query(sql, [batch_id])]


def batches_buying(db: Database, keys: Sequence[bytes]) -> dict[bytes, str]:
    """The batch that is buying each of these votes, where one is."""
    sql = "SELECT vote_key, id FROM claims JOIN batches ON id = owner WHERE vote_key"
    return dict(db.find(sql, keys))


def still_claimed(db: Database, owner: str, keys: Sequence[bytes]) -> set[bytes]:
    sql = "SELECT vote_key FROM claims WHERE owner = ? AND vote_key"
    return {key for (key,) in db.find(sql, keys, owner)}


def add_costs(db: Database, costs: Mapping[bytes, Nanos]) -> None:
    db.insert(
        "INSERT INTO batch_costs VALUES {values}"
        " ON CONFLICT (vote_key) DO UPDATE SET cost = batch_costs.cost + excluded.cost",
        [(key, cost, db.now) for key, cost in costs.items()],
    )


def take_costs(db: Database, keys: Sequence[bytes]) -> dict[bytes, Nanos]:
    costs: dict[bytes, Nanos] = dict(
        db.find("SELECT vote_key, cost FROM batch_costs WHERE vote_key", keys)
    )
    db.each("DELETE FROM batch_costs WHERE vote_key", list(costs))
    return costs


def has_batch_work(db: Database) -> bool:
    """Whether any batch is still stored, or has bought a vote that no outcome shows yet."""
    return bool(db.query("SELECT 1 FROM batches UNION ALL SELECT 1 FROM batch_costs LIMIT 1"))


def drop_stale_batch_rows(db: Database) -> None:
    before = [db.now - _STALE_AFTER]
    db.execute("DELETE FROM batch_costs WHERE paid_at < ?", before)
    db.execute("DELETE FROM batches WHERE state = 'closed' AND sent_at < ?", before)
