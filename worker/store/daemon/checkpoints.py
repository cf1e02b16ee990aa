"""How far each followed file has been read, and how far outcomes have been exported."""

from collections.abc import Iterator
from typing import NamedTuple

from venire.outcome import Outcome
from venire.store.db.counters import read_counter, set_counter
from venire.store.db.database import Database, Row
from venire.store.judging.outcomes import COLUMNS, IS_ANNOUNCED, outcome_from
from venire.store.judging.rollups import last_seq

_SAVE = """
    INSERT INTO bookmarks VALUES (?, ?, ?, ?, ?) ON CONFLICT (file) DO UPDATE SET
        bytes = excluded.bytes, lines = excluded.lines, ending = excluded.ending,
        saved_at = excluded.saved_at
"""
_EXPORTED = "otel_exported"
_FILES_A_PATH = 100
_FORGET = f"""
    DELETE FROM bookmarks WHERE file LIKE ? AND file NOT IN (
        SELECT file FROM bookmarks WHERE file LIKE ? ORDER BY saved_at DESC LIMIT {_FILES_A_PATH}
    )
"""


class Checkpoint(NamedTuple):
    file: str  # a hash of the followed path, a colon, and a hash of the file's first line
    bytes: int
    lines: int
    ending: str  # a hash of the last bytes read


def save_checkpoint(db: Database, checkpoint: Checkpoint) -> None:
    db.defer(_SAVE, [*checkpoint, db.now])


def find_checkpoint(db: Database, file: str) -> Checkpoint | None:
    rows = db.query("SELECT file, bytes, lines, ending FROM bookmarks WHERE file = ?", [file])
    return Checkpoint(*rows[0]) if rows else None


def last_checkpoint(db: Database, path_hash: str) -> Checkpoint | None:
    sql = "SELECT file FROM bookmarks WHERE file LIKE ? ORDER BY saved_at DESC LIMIT 1"
    rows = db.query(sql, [f"{path_hash}:%"])
    return find_checkpoint(db, rows[0][0]) if rows else None


def forget_old_checkpoints(db: Database, path_hash: str) -> None:
    db.defer(_FORGET, [f"{path_hash}:%"] * 2)


class ExportPage(NamedTuple):
    last_seq: int
    rows: list[Row]
    text_since: float

    def outcomes(self) -> Iterator[tuple[float, Outcome]]:
        """Each with the time of its judging. Decoded lazily, outside the write transaction."""
        return ((row[1], outcome_from(row[3:], self.text_since)) for row in self.rows)


def has_unexported(db: Database) -> bool:
    return last_seq(db) > read_counter(db, _EXPORTED)


def next_export_page(db: Database, most: int) -> ExportPage | None:
    """External outcomes are left out, so that two systems cannot feed each other for ever."""
    columns = f"seq, judged_at, source = 'venire' AND {IS_ANNOUNCED}, {COLUMNS}"
    sql = f"SELECT {columns} FROM outcomes WHERE seq > ? ORDER BY seq LIMIT ?"
    rows = db.query(sql, [read_counter(db, _EXPORTED), most])
    own = [row for row in rows if row[2]]
    return ExportPage(rows[-1][0], own, db.text_since) if rows else None


def save_export_checkpoint(db: Database, seq: int) -> None:
    set_counter(db, _EXPORTED, max(seq, read_counter(db, _EXPORTED)))
