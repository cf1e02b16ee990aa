"""How far each followed file has been read."""

from typing import NamedTuple

from venire.store.db.database import Database

_SAVE = """
    INSERT INTO bookmarks VALUES (?, ?, ?, ?, ?) ON CONFLICT (file) DO UPDATE SET
        bytes = excluded.bytes, lines = excluded.lines, ending = excluded.ending,
        saved_at = excluded.saved_at
"""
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
