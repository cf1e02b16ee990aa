"""Holds a call's metadata (its span) and content (its log events) until both have come."""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256

from venire.store.db.database import Database
from venire.store.db.text import as_key

CONTENT, METADATA, QUESTION = "content", "labels", "question"
_PURGED = "purged"

METADATA_SECONDS = 300  # how long a span's metadata waits for its log events
QUESTION_SECONDS = 900  # longer than the 10 minutes after which the vendors' SDKs give a call up


def span_key(trace_id: str | None, span_id: str | None) -> str:
    return as_key(f"{trace_id or None}:{span_id}")


def stored_questions(db: Database, spans: Sequence[str]) -> dict[str, bytes]:
    return dict(db.find("SELECT span, record FROM halves WHERE kind = ? AND span", spans, QUESTION))


def save_questions(db: Database, questions: Mapping[str, bytes], replacing: Sequence[str]) -> None:
    db.each("DELETE FROM halves WHERE kind = ? AND span", replacing, QUESTION)
    rows = [(QUESTION, span, db.now, events) for span, events in questions.items()]
    db.insert("INSERT INTO halves VALUES {values} ON CONFLICT (kind, span) DO NOTHING", rows)


def store_parts(db: Database, kind: str, parts: Mapping[str, bytes]) -> dict[str, bytes]:
    """Store these by span, and return the matching parts of the other kind."""
    db.insert(
        "INSERT INTO halves VALUES {values} ON CONFLICT (kind, span) DO NOTHING",
        [(kind, span, db.now, record) for span, record in parts.items()],
    )
    other = METADATA if kind == CONTENT else CONTENT
    return dict(
        db.find("SELECT span, record FROM halves WHERE kind = ? AND span", list(parts), other)
    )


def mark_purged(db: Database, req_ids: Iterable[str]) -> None:
    """Leave tombstones, since waiting events may later prove to belong to these requests."""
    if db.query("SELECT 1 FROM halves WHERE kind IN (?, ?) LIMIT 1", [CONTENT, QUESTION]):
        db.insert(
            "INSERT INTO halves VALUES {values}"
            " ON CONFLICT (kind, span) DO UPDATE SET left_at = excluded.left_at",
            [(_PURGED, tombstone, db.now, b"") for tombstone in set(map(_tombstone, req_ids))],
        )


def purged_ids(db: Database, req_ids: Sequence[str]) -> set[str]:
    tombstones = {_tombstone(req_id): req_id for req_id in req_ids}
    rows = db.find("SELECT span FROM halves WHERE kind = ? AND span", list(tombstones), _PURGED)
    return {tombstones[tombstone] for (tombstone,) in rows}


def _tombstone(req_id: str) -> str:
    return sha256(req_id.encode(errors="replace")).hexdigest()


def unjoined_contents(db: Database, seconds: float, most: int) -> dict[str, bytes]:
    sql = "SELECT span, record FROM halves WHERE kind = ? AND left_at <= ? LIMIT ?"
    return dict(db.query(sql, [CONTENT, db.now - seconds, most]))


def drop_contents(db: Database, spans: Sequence[str]) -> None:
    for among, part in db.among(spans):
        db.defer(f"DELETE FROM halves WHERE kind = ? AND span {among}", [CONTENT, *part])


def forget_old_parts(db: Database) -> int:
    """Returns the number of questions that were never answered."""
    sql = "DELETE FROM halves WHERE kind = ? AND left_at < ?"
    db.defer(sql, [METADATA, db.now - METADATA_SECONDS])
    db.defer(sql, [_PURGED, db.now - QUESTION_SECONDS - METADATA_SECONDS])
    return db.execute(sql, [QUESTION, db.now - QUESTION_SECONDS])
