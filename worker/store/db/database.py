"""What the queries need of a database. They are written once, in SQL that both kinds accept."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from venire.core import VenireError

Row = tuple[Any, ...]

LOCK_WAIT = 5.0


class StoreError(VenireError):
    """The store cannot be used."""


class StoreUnavailable(StoreError):
    """The store cannot be used now, but may be later."""


class Database(Protocol):
    """Parameters are written `?`. Pass integers for booleans."""

    recovered_at: float = 0  # when a write last succeeded after the store had been unavailable
    ttl: float = 0  # seconds after which reads leave out judged text, erased or not; 0 is never

    @property
    def text_since(self) -> float:
        """Text that was stored before this has expired."""
        return self.now - self.ttl if self.ttl else 0

    @property
    def now(self) -> float:
        """The store's own time, as of the start of the transaction."""

    @property
    def skip_locked(self) -> str:
        """Ends a SELECT that picks rows to change, passing over those that others have picked."""

    def transaction(
        self, *, write: bool, exclusive: bool = True, receipt: int = 0
    ) -> AbstractContextManager[None]:
        """An exclusive writing transaction excludes every other, in any process."""

    def committed(self, receipt: int) -> bool:
        """Whether the last transaction with a receipt took effect, though its commit raised."""

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> int:
        """Returns the number of rows changed."""

    def defer(self, sql: str, parameters: Sequence[object] = ()) -> None:
        """Like `execute`, but it shares the next statement's round trip, and may raise there."""

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]: ...

    def query_later(self, sql: str, parameters: Sequence[object] = ()) -> Callable[[], list[Row]]:
        """Like `query`, but it shares the next statement's round trip. Call for the rows."""
        rows = self.query(sql, parameters)
        return lambda: rows

    def insert(self, sql: str, rows: Sequence[Row]) -> None:
        """Write many rows, deferred. `sql` has `{values}` where they go. No two may conflict."""

    def among(self, values: Sequence[object]) -> Iterator[tuple[str, Sequence[object]]]:
        """Split `values` into `IN` conditions, to follow a column's name, with parameters."""

    def find(self, sql: str, values: Sequence[object], *before: object) -> list[Row]:
        """`query`, where `sql` ends in the name of a column that must hold one of `values`."""
        return self.find_later(sql, values, *before)()

    def find_later(
        self, sql: str, values: Sequence[object], *before: object
    ) -> Callable[[], list[Row]]:
        parts = self.among(values)
        pending = [self.query_later(f"{sql} {among}", [*before, *part]) for among, part in parts]
        return lambda: [row for rows in pending for row in rows()]

    def each(self, sql: str, values: Sequence[object], *before: object) -> int:
        """`execute`, with `sql` and `values` as in `find`."""
        parts = self.among(values)
        return sum(self.execute(f"{sql} {among}", [*before, *part]) for among, part in parts)

    def tables(self) -> set[str]: ...

    def has_table(self, name: str) -> bool:
        return name in self.tables()

    def run_script(self, sql: str) -> None: ...

    def scrub(self, vacuum: bool) -> None:
        """Remove the traces of deleted rows from the files. Not within a transaction."""

    def close(self) -> None: ...


def placeholders(count: int) -> str:
    return f"({','.join('?' * count)})"


def statements(script: str) -> Iterator[str]:
    statement = ""
    for line in script.splitlines(True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
