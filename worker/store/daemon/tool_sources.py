"""What the daemon has read from each tracing tool."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from venire.store.db.database import Database

_STEP = 5000


class Position(msgspec.Struct, frozen=True):
    """Times are when a poll began. A sweep is a poll that looks far back, for late arrivals."""

    floor: float  # what ended before this is history, and is not polled
    polled_at: float
    swept_at: float
    sweep_due: float = 0
    cursor: str | None = None  # the tool's own, if it has one
    sweep_cursor: str | None = None


class Seen(NamedTuple):
    """A span or trace that a source has given."""

    hash: int
    source: str


def find_position(db: Database, source: str) -> Position | None:
    rows = db.query("SELECT position FROM source_positions WHERE source = ?", [source])
    return msgspec.json.decode(rows[0][0], type=Position) if rows else None


def save_position(db: Database, source: str, position: Position) -> None:
    db.defer(
        "INSERT INTO source_positions VALUES (?, ?)"
        " ON CONFLICT (source) DO UPDATE SET position = excluded.position",
        [source, msgspec.json.encode(position).decode()],
    )


def seen_among(db: Database, hashes: Sequence[int]) -> set[int]:
    return {it for (it,) in db.find("SELECT hash FROM source_seen WHERE hash", hashes)}


def mark_seen(db: Database, seen: Iterable[Seen]) -> None:
    rows = [(*it, db.now) for it in sorted(set(seen))]  # in lock order
    db.insert("INSERT INTO source_seen VALUES {values} ON CONFLICT DO NOTHING", rows)


def forget_seen(db: Database, source: str, before: float) -> bool:
    """Some of them. Returns whether there may be more."""
    old = f"SELECT hash FROM source_seen WHERE source = ? AND seen_at < ? LIMIT {_STEP}"
    return db.execute(f"DELETE FROM source_seen WHERE hash IN ({old})", [source, before]) == _STEP
