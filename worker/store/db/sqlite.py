"""The store as one local file."""

import os
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain, compress, cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_random

from venire.core import Clock, require_sqlite
from venire.store.db.counters import next_numbers
from venire.store.db.database import (
    LOCK_WAIT,
    Database,
    LockScope,
    Row,
    StoreError,
    StoreLocked,
    StoreUnavailable,
    migrate,
    pending_migrations,
    placeholders,
    statements,
)
from venire.store.db.text import storable_values

T = TypeVar("T")

_MAX_CHUNK = 256
_MANY_ROWS = 64  # fewer are not worth a statement of their own shape
_APPLICATION_ID = int.from_bytes(b"Vnre")
_IS_FOREIGN = (
    f"SELECT 1 FROM sqlite_master, pragma_application_id WHERE application_id != {_APPLICATION_ID}"
)
_CURES = {
    sqlite3.SQLITE_BUSY: "Another program is writing to it. Let that finish, or close it.",
    sqlite3.SQLITE_FULL: "Free some disk space. What was committed is safe.",
    sqlite3.SQLITE_IOERR: "Check the disk and its free space. What was committed is safe.",
    sqlite3.SQLITE_READONLY: "Make it and its folder writable, or choose another with --store.",
    sqlite3.SQLITE_CANTOPEN: "Check the path and its permissions, or choose another with --store.",
    sqlite3.SQLITE_NOTADB: "Choose a Venire store, or a new file, with --store.",
    sqlite3.SQLITE_CORRUPT: "Restore it from a backup.",
}
_TRANSIENT = {
    sqlite3.SQLITE_BUSY: StoreLocked,
    sqlite3.SQLITE_FULL: StoreUnavailable,
    sqlite3.SQLITE_IOERR: StoreUnavailable,
}


class SQLite(Database):
    def __init__(self, path: Path, clock: Clock, shown_as: Path | None = None) -> None:
        require_sqlite()
        self.now = clock.time()
        self._path = shown_as or path
        self._clock = clock
        if not path.exists():
            make_state_dir(path.parent)
            path.touch(0o600)
        self._file = path.absolute(), path.stat()
        with self._explained(), ExitStack() as on_failure:
            self._connection = sqlite3.connect(
                path,
                timeout=LOCK_WAIT,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=256,
            )
            on_failure.callback(self.close)
            if self.query(_IS_FOREIGN):
                raise StoreError(
                    f"{self._path} is another program's database. Choose another --store."
                )
            # SQLite's own lock wait does not cover two processes that switch a new file to WAL.
            Retrying(
                retry=retry_if_exception_type(StoreUnavailable),
                stop=stop_after_delay(LOCK_WAIT),
                wait=wait_random(0.01, 0.05),
                reraise=True,
            )(self._configure)
            on_failure.pop_all()

    def _configure(self) -> None:
        with self._explained():
            if not self.query("SELECT 1 FROM sqlite_master"):
                self.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            self._connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
                "PRAGMA cache_size = -8000; PRAGMA wal_autocheckpoint = 8000;"
            )

    @contextmanager
    def transaction(
        self, *, write: bool, lock: LockScope = "store", receipt: int = 0
    ) -> Iterator[None]:
        if write:
            self._check_file()
        with self._explained(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            self.now = self._clock.time()
            yield

    def _check_file(self) -> None:
        """SQLite would go on writing to a deleted file, and all of that would be lost."""
        path, opened = self._file
        with suppress(OSError):
            if os.path.samestat(path.stat(), opened):
                return
        raise StoreUnavailable(
            f"The store {self._path} was deleted, moved or replaced while in use. "
            "Move it back, or start Venire again."
        )

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> int:
        return self._run(sql, parameters).rowcount

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        return self._run(sql, parameters).fetchall()

    def insert(self, sql: str, rows: Sequence[Row]) -> None:
        # One statement for many rows: `executemany` would fight for the GIL after each.
        # An error ends the transaction anyway, so SQLite need not journal the statement's pages.
        sql = sql.replace("INSERT INTO", "INSERT OR FAIL INTO", 1)
        for part in _in_powers_of_two(rows):
            row, parameters = _bound(part)
            self.execute(sql.replace("{values}", ",".join([row] * len(part))), parameters)

    def among(self, values: Sequence[object]) -> Iterator[tuple[str, Sequence[object]]]:
        for part in _in_powers_of_two(values):
            yield f"IN {placeholders(len(part))}", part

    def queue_numbers(self, count: int) -> Sequence[int]:
        return next_numbers(self, "queue", count)

    def tables(self) -> set[str]:
        sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        return {name for (name,) in self.query(sql)}

    def run_script(self, sql: str) -> None:
        # `executescript` would commit first. Only this spelling makes a key the row's own id.
        for statement in statements(sql.replace("BIGINT PRIMARY KEY", "INTEGER PRIMARY KEY")):
            self.execute(statement)

    def scrub(self, vacuum: bool) -> None:
        with self._explained():
            # `secure_delete` misses the copies that are left when rows move between pages.
            if vacuum:
                self.execute("VACUUM")
            ((busy, _, _),) = self.query("PRAGMA wal_checkpoint(TRUNCATE)")
        if busy:
            raise StoreUnavailable(
                f"Another program is reading {self._path}, so its files still hold traces of what "
                "was erased. Try again when that has finished."
            )

    def close(self) -> None:
        self._connection.close()

    def _run(self, sql: str, parameters: Sequence[object]) -> sqlite3.Cursor:
        try:
            return self._connection.execute(sql, parameters)
        except UnicodeEncodeError:
            return self._connection.execute(sql, storable_values(parameters))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code not in _CURES:
                raise
            kind = _TRANSIENT.get(code, StoreError)
            raise kind(f"The store {self._path}: {error}. {_CURES[code]}") from error


class _Snapshot(SQLite):
    """A private copy of a store that this user cannot write. It refuses writes too.

    To read a store in place, SQLite must create files beside it, and an old one must be migrated.
    Its `immutable` mode needs neither, but it ignores the write-ahead log and any writer.
    """

    def __init__(self, path: Path, clock: Clock) -> None:
        self._originals = [path.resolve(), _beside(path, "-wal")]
        self._copied = self._versions()
        self._folder = TemporaryDirectory(prefix="venire-")
        with ExitStack() as on_failure:
            on_failure.enter_context(self._folder)
            for file, version in zip(self._originals, self._copied, strict=True):
                if version:
                    shutil.copyfile(file, Path(self._folder.name, file.name))
            self._path = path
            self._check_unchanged()
            super().__init__(Path(self._folder.name, self._originals[0].name), clock, path)
            on_failure.callback(self._connection.close)
            migrate(self)
            self.execute("PRAGMA query_only = ON")
            on_failure.pop_all()

    @contextmanager
    def transaction(
        self, *, write: bool, lock: LockScope = "store", receipt: int = 0
    ) -> Iterator[None]:
        self._check_unchanged()
        with super().transaction(write=write):
            yield

    def close(self) -> None:
        super().close()
        self._folder.cleanup()

    def _versions(self) -> list[tuple[int, ...] | None]:
        stats = [file.stat() if file.exists() else None for file in self._originals]
        return [it and (it.st_ino, it.st_size, it.st_mtime_ns) for it in stats]

    def _check_unchanged(self) -> None:
        if self._versions() != self._copied:
            raise StoreError(
                f"The store {self._path} is read-only here, and another program has written to it "
                "since it was opened. Run the command again."
            )


def open_sqlite(path: Path, clock: Clock) -> SQLite:
    if not path.exists() or all(os.access(it, os.W_OK) for it in (path, path.resolve().parent)):
        return SQLite(path, clock)
    if _beside(path, "-wal").exists() and _beside(path, "-shm").exists():
        # A writer may be at work. With these two files, SQLite can read beside it.
        with suppress(StoreError), ExitStack() as on_failure:
            db = on_failure.enter_context(closing(SQLite(path, clock)))
            if not pending_migrations(db):
                on_failure.pop_all()
                return db
    return _Snapshot(path, clock)


def _beside(path: Path, suffix: str) -> Path:
    return Path(f"{path.resolve()}{suffix}")


def make_state_dir(folder: Path) -> None:
    """Create the folder if it is missing: private, and ignored by git."""
    if not folder.exists():
        folder.mkdir(0o700, parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")


def _bound(rows: Sequence[Row]) -> tuple[str, list[object]]:
    """One row's placeholders, and all the parameters. Python's sqlite3 is slow to bind None."""
    if len(rows) < _MANY_ROWS:
        return placeholders(len(rows[0])), list(chain.from_iterable(rows))
    used = [it[0] is not None or it.count(None) < len(it) for it in zip(*rows, strict=True)]
    row = ",".join(["?" if it else "NULL" for it in used])
    return f"({row})", list(compress(chain.from_iterable(rows), cycle(used)))


def _in_powers_of_two(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Few distinct sizes keep the prepared statements in SQLite's cache."""
    start = 0
    while left := len(items) - start:
        size = min(_MAX_CHUNK, 1 << left.bit_length() - 1)
        yield items[start : start + size]
        start += size
