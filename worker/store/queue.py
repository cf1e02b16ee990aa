"""Sampled requests that wait to be judged. A claim on one lapses unless it is renewed."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from venire.store.counters import next_numbers
from venire.store.database import Database, Row
from venire.store.text import as_key


class Place(NamedTuple):
    """A request's place in one evaluator's queue."""

    evaluator: str
    eval_ver: str
    inclusion_p: float


class Arrival(msgspec.Struct, frozen=True, gc=False):
    req_id: str
    content_hash: str
    record: bytes
    places: Sequence[Place]
    metadata: int = 0  # a checksum of what the record says beside its text


class Claimed(NamedTuple):
    seq: int
    content_hash: str
    inclusion_p: float
    accepted_at: float
    record: bytes


_WAITING = "SELECT req_id, content_hash, metadata, evaluator FROM queue WHERE req_id"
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


def enqueue(db: Database, arrivals: Sequence[Arrival]) -> Counter[str]:
    """Count, by evaluator, those that were not waiting already."""
    keys = [as_key(arrival.req_id) for arrival in arrivals]
    known = set(db.find(_WAITING, keys))
    records: list[Row] = []
    rows: list[Row] = []
    numbers = next_numbers(db, "queue", len(arrivals))
    for seq, key, arrival in zip(numbers, keys, arrivals, strict=True):
        before = len(rows)
        request = key, arrival.content_hash, arrival.metadata
        for evaluator, _, chance in arrival.places:
            if (*request, evaluator) not in known:
                known.add((*request, evaluator))
                rows.append((evaluator, seq, *request, chance, 0.0))
        if len(rows) > before:
            records.append((seq, key, db.now, arrival.record))
    db.insert("INSERT INTO queued_records VALUES {values}", records)
    db.insert("INSERT INTO queue VALUES {values}", rows)
    return Counter(row[0] for row in rows)


def claim_waiting(db: Database, evaluator: str, most: int, lease: float) -> list[Claimed]:
    """The oldest that nobody holds."""
    parameters = [db.now + lease, evaluator, evaluator, db.now, most]
    return sorted(map(Claimed._make, db.query(_CLAIM.format(skip=db.skip_locked), parameters)))


def extend_claims(db: Database, evaluator: str, seqs: Sequence[int], lease: float) -> None:
    """A lease of 0 gives them back."""
    for among, part in db.among(seqs):
        sql = _EXTEND.format(among=among, skip=db.skip_locked)
        db.defer(sql, [db.now + lease if lease else 0.0, evaluator, evaluator, *part])


def dequeue(db: Database, evaluator: str, seqs: Sequence[int]) -> None:
    """A request's text goes with its last place in a queue."""
    for among, part in db.among(seqs):
        db.defer(f"DELETE FROM queue WHERE evaluator = ? AND seq {among}", [evaluator, *part])
        db.defer(_FORGET.format(among=among), part)


def backlogs(db: Database) -> dict[str, int]:
    return dict(db.query("SELECT evaluator, COUNT(*) FROM queue GROUP BY evaluator"))


def rewrite_queued_text(db: Database) -> None:
    """SQLite zeroes the pages that it frees, but a page in use may hold copies of deleted rows."""
    for table in ("queued_records", "halves"):
        db.execute(f"CREATE TABLE kept AS SELECT * FROM {table}")
        db.execute(f"DELETE FROM {table}")
        db.execute(f"INSERT INTO {table} SELECT * FROM kept")
        db.execute("DROP TABLE kept")
