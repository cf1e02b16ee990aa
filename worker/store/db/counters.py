"""Named numbers: sequences, cursors and settings."""

from collections.abc import Callable

from venire.store.db.database import Database


def read_counter(db: Database, name: str) -> int:
    return read_counter_later(db, name)()


def read_counter_later(db: Database, name: str) -> Callable[[], int]:
    rows = db.query_later("SELECT value FROM counters WHERE name = ?", [name])
    return lambda: next((value for (value,) in rows()), 0)


def set_counter(db: Database, name: str, value: int) -> None:
    db.defer(
        "INSERT INTO counters VALUES (?, ?)"
        " ON CONFLICT (name) DO UPDATE SET value = excluded.value",
        [name, value],
    )


def next_numbers(db: Database, name: str, count: int) -> range:
    return next_numbers_later(db, name)(count)


def next_numbers_later(db: Database, name: str) -> Callable[[int], range]:
    """Call the result once, with how many are wanted."""
    read = read_counter_later(db, name)

    def take(count: int) -> range:
        last = read()
        set_counter(db, name, last + count)
        return range(last + 1, last + count + 1)

    return take
