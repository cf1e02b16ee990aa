"""Sampled requests that wait to be judged. A claim on one lapses unless it is renewed.

Processes add, claim and remove side by side, and lock only their rows.
"""

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

import msgspec

from venire.store.db.database import Database, Row
from venire.store.db.text import as_json, as_key


class QueueEntry(NamedTuple):
    """A request's entry in one evaluator's queue."""

    evaluator: str
    eval_ver: str
    inclusion_p: float


class Arrival(msgspec.Struct, frozen=True, gc=False):
    req_id: str
    content_hash: str
    record: bytes
    entries: Sequence[QueueEntry]
    metadata: int = 0  # a checksum of the record's model, tags, case and time
    ts: float | None = None
    model: str | None = None
    tags: Sequence[str] = ()


class Claimed(NamedTuple):
    seq: int
    content_hash: str
    inclusion_p: float
    accepted_at: float
    record: bytes


_ADD = "INSERT INTO queue VALUES {values} ON CONFLICT DO NOTHING"
_WAITING = (
    "SELECT req_id, content_hash, metadata, evaluator, seq, inclusion_p FROM queue WHERE req_id"
)
_RAISE = "UPDATE queue SET inclusion_p = ? WHERE evaluator = ? AND seq = ?"
_CLAIM = """
    UPDATE queue SET claimed_until = ? WHERE evaluator = ? AND seq IN (
        SELECT seq FROM queue WHERE evaluator = ? AND claimed_until <= ? ORDER BY seq LIMIT ?{skip}
    ) RETURNING seq, content_hash, inclusion_p,
        (SELECT accepted_at FROM queued_records AS r WHERE r.seq = queue.seq),
        (SELECT record FROM queued_records AS r WHERE r.seq = queue.seq)
"""
_EXTEND = """
    UPDATE queue SET claimed_until = ? WHERE evaluator = ? AND seq IN (
        SELECT seq FROM queue WHERE evaluator = ? AND seq {among}{skip}
    )
"""
_FORGET = """
    DELETE FROM queued_records WHERE seq {among} AND NOT EXISTS (
        SELECT 1 FROM queue
        WHERE queue.req_id = queued_records.req_id AND queue.seq = queued_records.seq
    )
"""


def enqueue(
    db: Database,
    arrivals: Sequence[Arrival],
    find_judged: Callable[[], Container[tuple[int, str]]] = set,
) -> set[tuple[int, str]]:
    """Returns the new entries: each an arrival's index and an evaluator.

    A repeat only raises its entry's `inclusion_p`. `find_judged` gives the entries that have an
    outcome. Beside other writers, the insert comes before that: an entry outlasts the saving of its
    outcome, so a repeat meets one or the other.
    """
    if not arrivals:
        return set()
    keys = [as_key(arrival.req_id) for arrival in arrivals]
    numbers, now = db.queue_numbers(len(arrivals)), db.now
    rows: dict[Row, Row] = {}
    first: dict[Row, int] = {}  # the index of the arrival that brought it
    for index, (key, arrival) in enumerate(zip(keys, arrivals, strict=True)):
        request = key, arrival.content_hash, arrival.metadata
        ts = now if arrival.ts is None else arrival.ts
        group = ts, as_key(arrival.model or ""), as_json(arrival.tags) if arrival.tags else ""
        for evaluator, _, chance in arrival.entries:
            entry = *request, evaluator
            if entry not in rows or chance > rows[entry][5]:
                seq = numbers[first.setdefault(entry, index)]
                rows[entry] = evaluator, seq, *request, chance, 0.0, *group
    if is_shared := not db.is_alone:
        db.insert(_ADD, [rows[entry] for entry in sorted(rows)])
    read_waiting = db.find_later(_WAITING, list(set(keys)))
    judged = find_judged()
    waiting = {row[:4]: row[4:] for row in read_waiting()}
    added: dict[tuple[int, str], Row] = {}
    for entry, row in rows.items():
        # If it is missing after the insert, it met an entry that has since been judged.
        seq, chance = waiting.get(entry) or (None if is_shared else row[1], 1)
        if seq != row[1]:
            if row[5] > chance:
                db.require_lock()
                db.defer(_RAISE, [row[5], row[0], seq])
        elif (first[entry], row[0]) not in judged:
            added[first[entry], row[0]] = row
        elif is_shared:
            db.defer("DELETE FROM queue WHERE evaluator = ? AND seq = ?", row[:2])
    if not is_shared:
        db.insert(_ADD, list(added.values()))
    taken = sorted({index for index, _ in added})
    records = [(numbers[at], keys[at], now, arrivals[at].record) for at in taken]
    db.insert("INSERT INTO queued_records VALUES {values}", records)
    return set(added)


def claim_waiting(db: Database, evaluator: str, most: int, lease: float) -> list[Claimed]:
    """Claim the oldest requests that no process holds."""
    parameters = [db.now + lease, evaluator, evaluator, db.now, most]
    rows = list(map(Claimed._make, db.query(_CLAIM.format(skip=db.skip_locked), parameters)))
    if purged := [row.seq for row in rows if not row.record]:
        db.each("DELETE FROM queue WHERE evaluator = ? AND seq", purged, evaluator)
    return sorted(row for row in rows if row.record)


def without_text(db: Database, seqs: Sequence[int]) -> set[int]:
    """Those whose text a purge has erased. Their entries stay while they are claimed."""
    return set(seqs) - {seq for (seq,) in db.find("SELECT seq FROM queued_records WHERE seq", seqs)}


def extend_claims(db: Database, evaluator: str, seqs: Sequence[int], lease: float) -> None:
    """A lease of 0 releases them."""
    for among, part in db.among(seqs):
        sql = _EXTEND.format(among=among, skip=db.skip_locked)
        db.defer(sql, [db.now + lease if lease else 0.0, evaluator, evaluator, *part])


def dequeue(db: Database, evaluator: str, seqs: Sequence[int]) -> dict[int, float]:
    """Gives each one's latest `inclusion_p`. A request's text goes with its last entry."""
    chances: dict[int, float] = {}
    for among, part in db.among(seqs):
        # Or two processes that remove a request's last two entries would each leave its text.
        db.lock_rows(f"SELECT 1 FROM queued_records WHERE seq {among} ORDER BY seq", part)
        sql = f"DELETE FROM queue WHERE evaluator = ? AND seq {among} RETURNING seq, inclusion_p"
        chances.update(db.query(sql, [evaluator, *part]))
        db.defer(_FORGET.format(among=among), part)
    return chances


def backlogs(db: Database) -> dict[str, int]:
    return dict(db.query("SELECT evaluator, COUNT(*) FROM queue GROUP BY evaluator"))


def rewrite_queued_text(db: Database) -> None:
    """SQLite zeroes the pages that it frees, but a page in use may hold copies of deleted rows."""
    for table in ("queued_records", "halves", "unit_parts"):
        db.execute(f"CREATE TABLE kept AS SELECT * FROM {table}")
        db.execute(f"DELETE FROM {table}")
        db.execute(f"INSERT INTO {table} SELECT * FROM kept")
        db.execute("DROP TABLE kept")
