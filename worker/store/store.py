"""An open store. The modules beside this one hold its queries, as functions of a `Database`."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple, Self, TypeVar, TypeVarTuple, cast

import anyio

from venire.core import Clock, SetupError
from venire.plan import Postgres
from venire.store.db.database import Database, StoreError, StoreUnavailable
from venire.store.db.schema import migrate
from venire.store.db.sqlite import SQLite

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_REPEATS_WITHIN = 60  # seconds of the store's return; an equal call after that is a new one


class _Attempt(NamedTuple):
    receipt: int
    call: tuple[object, ...]
    result: Any
    heard_at: float = 0  # when it was found to have been committed


class Store:
    """One connection, used by one thread at a time."""

    def __init__(
        self, location: Path | Postgres, clock: Clock | None = None, *, create: bool = True
    ) -> None:
        missing = SetupError(f"There is no store at {location}. `venire score` makes one.")
        if not (create or store_exists(location)):
            raise missing
        self._lock = Lock()
        self._away = False
        self._receipts = count(1)
        self._in_doubt: _Attempt | None = None
        self._unheard: deque[_Attempt] = deque(maxlen=64)  # committed, but their callers saw errors
        try:
            self._db = _connect(location, clock or Clock())
            with self.reading() as db:
                if not (create or db.has_table("migrations")):
                    raise missing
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
        """Run `change` in a transaction, off the event loop. Returns once that is durable.

        After `StoreUnavailable`, it is safe to repeat the call with the same `change` and equal
        arguments. If only the commit's answer was lost, that gives the first call's result.
        """
        run = partial(self._change, True, change, arguments)
        return await anyio.to_thread.run_sync(run, limiter=self._one_thread)

    async def write_concurrently(
        self, change: Callable[[Database, *Arguments], T], *arguments: *Arguments
    ) -> T:
        """Like `write`, but other processes write meanwhile. Pick rows with `db.skip_locked`."""
        run = partial(self._change, False, change, arguments)
        return await anyio.to_thread.run_sync(run, limiter=self._one_thread)

    def _change(self, exclusive: bool, change: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        call = (change, *arguments)
        with self._lock, self._noting_outages():
            if self._in_doubt and self._db.committed(self._in_doubt.receipt):
                self._unheard.append(self._in_doubt._replace(heard_at=self._db.now))
            self._in_doubt = None
            for place, attempt in enumerate(self._unheard):
                if attempt.call == call and self._db.now < attempt.heard_at + _REPEATS_WITHIN:
                    del self._unheard[place]
                    return cast(T, attempt.result)
            receipt = next(self._receipts)
            with self._db.transaction(write=True, exclusive=exclusive, receipt=receipt):
                if self._away:
                    self._away, self._db.back_at = False, self._db.now
                result = change(self._db, *arguments)
                self._in_doubt = _Attempt(receipt, call, result)
            self._in_doubt = None
            return result

    @contextmanager
    def _noting_outages(self) -> Iterator[None]:
        try:
            yield
        except StoreUnavailable:
            self._away = True
            raise

    @cached_property
    def _one_thread(self) -> anyio.CapacityLimiter:
        return anyio.CapacityLimiter(1)

    def hide_text_after(self, ttl: float) -> None:
        self._db.ttl = ttl

    def scrub(self, *, vacuum: bool = True) -> None:
        """Rewrite SQLite's files without the traces of deleted rows. Other writers wait."""
        with self._lock:
            self._db.scrub(vacuum)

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
        try:
            from venire.store.db.postgres import PostgreSQL
        except ImportError as error:
            raise StoreError(
                'A PostgreSQL `store` needs the `postgres` extra: pip install ".[postgres]" in '
                "Venire's folder."
            ) from error
        return PostgreSQL(location, clock)
    try:
        return SQLite(location, clock)
    except OSError as error:
        raise StoreError(
            f"The store {location}: {error.strerror}. Choose another with --store."
        ) from error
