"""Where a model call's span and its log events meet, in any order and on any host."""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256

from venire.store.db.database import Database

CONTENT, METADATA = "content", "labels"
_PURGED = "purged"


def store_parts(db: Database, kind: str, halves: Mapping[str, bytes]) -> dict[str, bytes]:
    """Keep these, by span, and give the other halves that are already there."""
    db.insert(
        "INSERT INTO halves VALUES {values} ON CONFLICT (kind, span) DO NOTHING",
        [(kind, span, db.now, record) for span, record in halves.items()],
    )
    other = METADATA if kind == CONTENT else CONTENT
    return dict(
        db.find("SELECT span, record FROM halves WHERE kind = ? AND span", list(halves), other)
    )


def mark_purged(db: Database, req_ids: Iterable[str]) -> None:
    """Events that wait may belong to these requests, which only their spans will show."""
    if db.query("SELECT 1 FROM halves WHERE kind = ? LIMIT 1", [CONTENT]):
        db.insert(
            "INSERT INTO halves VALUES {values}"
            " ON CONFLICT (kind, span) DO UPDATE SET left_at = excluded.left_at",
            [(_PURGED, mark, db.now, b"") for mark in set(map(_mark, req_ids))],
        )


def purged_ids(db: Database, req_ids: Sequence[str]) -> set[str]:
    marks = {_mark(req_id): req_id for req_id in req_ids}
    rows = db.find("SELECT span FROM halves WHERE kind = ? AND span", list(marks), _PURGED)
    return {marks[mark] for (mark,) in rows}


def _mark(req_id: str) -> str:
    return sha256(req_id.encode(errors="replace")).hexdigest()


def unjoined_contents(db: Database, seconds: float, most: int) -> dict[str, bytes]:
    sql = "SELECT span, record FROM halves WHERE kind = ? AND left_at <= ? LIMIT ?"
    return dict(db.query(sql, [CONTENT, db.now - seconds, most]))


def drop_contents(db: Database, spans: Sequence[str]) -> None:
    for among, part in db.among(spans):
        db.defer(f"DELETE FROM halves WHERE kind = ? AND span {among}", [CONTENT, *part])


def forget_old_metadata(db: Database, seconds: float) -> None:
    db.defer("DELETE FROM halves WHERE kind != ? AND left_at < ?", [CONTENT, db.now - seconds])
