"""An open store. The modules beside this one hold its queries, as functions of a `Database`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Self, TypeVar, TypeVarTuple

import anyio

from venire.plan import Postgres
from venire.store.database import Database, StoreError
from venire.store.schema import migrate
from venire.store.sqlite import SQLite
from venire.transports import Clock, SetupError

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class Store:
    """One connection, used by one thread at a time."""

    def __init__(
        self, location: Path | Postgres, clock: Clock | None = None, *, create: bool = True
    ) -> None:
        if not (create or store_exists(location)):
            raise SetupError(f"There is no store at {location}. `venire score` makes one.")
        self._lock = Lock()
        try:
            self._db = _connect(location, clock or Clock())
            migrate(self._db)
        except StoreError as error:
            raise SetupError(str(error)) from error

    @contextmanager
    def reading(self) -> Iterator[Database]:
        with self._lock, self._db.transaction(write=False):
            yield self._db

    @contextmanager
    def writing(self) -> Iterator[Database]:
        with self._lock, self._db.transaction(write=True):
            yield self._db

    async def read(self, query: Callable[[Database, *Arguments], T], *arguments: *Arguments) -> T:
        """Run `query` in a transaction, off the event loop."""

        def run() -> T:
            with self.reading() as db:
                return query(db, *arguments)

        return await anyio.to_thread.run_sync(run, limiter=self._one_thread)

    async def write(self, change: Callable[[Database, *Arguments], T], *arguments: *Arguments) -> T:
        """Run `change` in a transaction, off the event loop. Returns once that is durable."""

        def run() -> T:
            with self.writing() as db:
                return change(db, *arguments)

        return await anyio.to_thread.run_sync(run, limiter=self._one_thread)

    @cached_property
    def _one_thread(self) -> anyio.CapacityLimiter:
        return anyio.CapacityLimiter(1)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def store_exists(location: Path | Postgres) -> bool:
    return isinstance(location, Postgres) or location.exists()


def _connect(location: Path | Postgres, clock: Clock) -> Database:
    if isinstance(location, Postgres):
        raise SetupError("This version cannot use a PostgreSQL `store`. Remove that block.")
    try:
        return SQLite(location, clock)
    except OSError as error:
        raise StoreError(
            f"The store {location}: {error.strerror}. Choose another with --store."
        ) from error
