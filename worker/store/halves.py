"""Where a model call's span and its log events meet, in any order and on any host."""

from collections.abc import Mapping, Sequence

from venire.store.database import Database

CONTENT, LABELS = "content", "labels"


def leave_halves(db: Database, kind: str, halves: Mapping[str, bytes]) -> dict[str, bytes]:
    """Keep these, by span, and give the other halves that are already there."""
    db.insert(
        "INSERT INTO halves VALUES {values} ON CONFLICT (kind, span) DO NOTHING",
        [(kind, span, db.now, record) for span, record in halves.items()],
    )
    other = LABELS if kind == CONTENT else CONTENT
    return dict(
        db.find("SELECT span, record FROM halves WHERE kind = ? AND span", list(halves), other)
    )


def lonely_contents(db: Database, seconds: float, most: int) -> dict[str, bytes]:
    sql = "SELECT span, record FROM halves WHERE kind = ? AND left_at <= ? LIMIT ?"
    return dict(db.query(sql, [CONTENT, db.now - seconds, most]))


def drop_contents(db: Database, spans: Sequence[str]) -> None:
    for among, part in db.among(spans):
        db.defer(f"DELETE FROM halves WHERE kind = ? AND span {among}", [CONTENT, *part])


def forget_old_labels(db: Database, seconds: float) -> None:
    db.defer("DELETE FROM halves WHERE kind = ? AND left_at < ?", [LABELS, db.now - seconds])
