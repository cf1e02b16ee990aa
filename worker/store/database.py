"""What the queries need of a database. They are written once, in SQL that both kinds accept."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from venire.transports import VenireError

Row = tuple[Any, ...]


class StoreError(VenireError):
    """The store cannot be used."""


class StoreUnavailable(StoreError):
    """The store cannot be used now, but may be later."""


class Database(Protocol):
    """Parameters are written `?`. Pass integers for booleans."""

    @property
    def now(self) -> float:
        """The store's own time, as of the start of the transaction."""

    def transaction(self, *, write: bool) -> AbstractContextManager[None]:
        """A writing transaction excludes every other writer, in any process."""

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> int:
        """Returns the number of rows changed."""

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]: ...

    def insert(self, sql: str, rows: Sequence[Row]) -> None:
        """Write many rows. `sql` has `{values}` where they go. No two may conflict."""

    def among(self, values: Sequence[object]) -> Iterator[tuple[str, Sequence[object]]]:
        """Conditions that follow a column's name and together cover `values`, with parameters."""

    def has_table(self, name: str) -> bool: ...

    def run_script(self, sql: str) -> None: ...

    def close(self) -> None: ...
