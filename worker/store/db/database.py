"""The interface of both databases, and migrations. Queries are in SQL that both accept."""

import logging
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal, Protocol

from tenacity import RetryCallState, retry, retry_if_exception_type, stop_after_delay, wait_fixed

from venire.core import VenireError
from venire.progress import counting

log = logging.getLogger(__name__)

Row = tuple[Any, ...]
# What a write locks on PostgreSQL: only its rows; also the results (outcomes, the ledger, counters
# and whatever else is read and then changed); or the whole store. SQLite always locks the store.
LockScope = Literal["rows", "results", "store"]

LOCK_WAIT = 5.0
_MIGRATION_WAIT = 600.0  # seconds; another process may be rewriting millions of rows
MIGRATIONS = Path(__file__).with_name("migrations")


class StoreError(VenireError):
    """The store cannot be used."""


class StoreUnavailable(StoreError):
    """The store cannot be used now, but may be later."""


class StoreLocked(StoreUnavailable):
    """Another transaction held a lock for longer than `LOCK_WAIT`."""


class SignInRefused(StoreUnavailable):
    """The server is up, and turned this user or database away. Someone has to act."""


def may_pass(error: BaseException | None) -> bool:
    """Whether waiting may be enough."""
    return isinstance(error, StoreUnavailable) and not isinstance(error, SignInRefused)


class NeedsLock(Exception):
    """From `require_lock`. The store rolls the write back, and repeats it with no other writer."""


class Database(Protocol):
    """Parameters are written `?`. Pass integers for booleans."""

    now: float = 0  # the store's own time, as of the start of the transaction
    skip_locked: str = ""  # ends a SELECT of rows to change, to skip those that others have locked
    is_alone: bool = True  # no other writer runs beside this transaction
    recovered_at: float = 0  # when a write last succeeded after the store had been unavailable
    ttl: float = 0  # seconds after which reads leave out judged text, erased or not; 0 is never

    @property
    def text_since(self) -> float:
        """Text that was stored before this has expired."""
        return self.now - self.ttl if self.ttl else 0

    def transaction(
        self, *, write: bool, lock: LockScope = "store", receipt: int = 0
    ) -> AbstractContextManager[None]: ...

    def lock_rows(self, select: str, parameters: Sequence[object]) -> None:
        """Deferred. Writers that lock the same rows must do so in the same order."""
        return

    def lock_results(self) -> None:
        """Deferred. A write that began with only its rows now takes its turn at the results."""
        return

    def require_lock(self) -> None:
        """For a rare step that no other writer may run beside. It may raise `NeedsLock`."""
        if not self.is_alone:
            raise NeedsLock

    def queue_numbers(self, count: int) -> Sequence[int]:
        """Rising numbers that have never been given out."""

    def committed(self, receipt: int) -> bool:
        """Whether the last transaction with a receipt took effect, though its commit raised."""
        return False  # it can only have done so over a network

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> int:
        """Returns the number of rows changed."""

    def defer(self, sql: str, parameters: Sequence[object] = ()) -> None:
        """Like `execute`, but it shares the next statement's round trip, and may raise there."""
        self.execute(sql, parameters)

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

    def prepare_sign_in(self, environ: Mapping[str, str]) -> Callable[[], None]:
        return lambda: None  # a file has no credentials

    def tables(self) -> set[str]: ...

    def run_script(self, sql: str) -> None: ...

    def scrub(self, vacuum: bool) -> None:
        """Remove the traces of deleted rows from local files. Not within a transaction."""
        return  # a server's files are its own

    def close(self) -> None: ...


def placeholders(count: int) -> str:
    return f"({','.join('?' * count)})"


def statements(script: str) -> Iterator[str]:
    """Splits a migration into statements, and shows progress as they are taken."""
    whole, statement = [], ""
    for line in script.splitlines(True):
        statement += line
        if sqlite3.complete_statement(statement):
            whole.append(statement)
            statement = ""
    return counting("Upgrading the store", whole, len(whole), "steps")


def _log_first_wait(state: RetryCallState) -> None:
    if state.attempt_number == 1:
        log.warning(
            "Waiting for the store. Another process has locked it, most likely to upgrade it.",
            extra={"action": "store_away"},
        )


@retry(
    retry=retry_if_exception_type(StoreLocked),
    stop=stop_after_delay(_MIGRATION_WAIT),
    wait=wait_fixed(0.1),
    before_sleep=_log_first_wait,
    reraise=True,
)
def migrate(db: Database) -> None:
    """Run each file in migrations/ that has not run yet, in name order and in one transaction."""
    with db.transaction(write=False):
        if not pending_migrations(db):
            return
    with db.transaction(write=True):
        db.run_script("CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY);")
        scripts = pending_migrations(db)  # another process may have got here first
        db.run_script("\n".join(script.read_text("utf-8") for script in scripts))
        db.insert("INSERT INTO migrations VALUES {values}", [(it.stem,) for it in scripts])


def pending_migrations(db: Database) -> list[Path]:
    scripts = sorted(MIGRATIONS.glob("*.sql"))
    if "migrations" not in db.tables():
        return scripts
    applied = {name for (name,) in db.query("SELECT name FROM migrations")}
    if applied - {script.stem for script in scripts}:
        raise StoreError("A newer version of Venire wrote this store. Upgrade Venire to open it.")
    return [script for script in scripts if script.stem not in applied]
