"""Named numbers: sequences and bookmarks."""

from venire.store.db.database import Database


def read_counter(db: Database, name: str) -> int:
    rows = db.query("SELECT value FROM counters WHERE name = ?", [name])
    return rows[0][0] if rows else 0


def set_counter(db: Database, name: str, value: int) -> None:
    db.defer(
        "INSERT INTO counters VALUES (?, ?)"
        " ON CONFLICT (name) DO UPDATE SET value = excluded.value",
        [name, value],
    )


def next_numbers(db: Database, name: str, count: int) -> range:
    last = read_counter(db, name)
    set_counter(db, name, last + count)
    return range(last + 1, last + count + 1)
