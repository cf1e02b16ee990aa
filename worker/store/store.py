"""An open store. Its queries are functions of a `Database`, in the folders beside this file."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple, Self, TypeVar, TypeVarTuple, cast

import anyio

from venire.core import Clock, SetupError
from venire.plan import Postgres
from venire.store.db.database import (
    Database,
    LockScope,
    NeedsLock,
    StoreError,
    StoreUnavailable,
    migrate,
)
from venire.store.db.sqlite import open_sqlite

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_SHORTEST_OUTAGE = 1.0  # seconds without a commit
_RETRY_WINDOW = 60  # seconds after an outage in which an equal write counts as a retry


class _UncertainWrite(NamedTuple):
    """A write whose commit raised, though it may have taken effect."""

    receipt: int
    call: tuple[object, ...]
    result: Any
    confirmed_at: float = 0  # when it was found to have taken effect


class Store:
    """One connection, used by one thread at a time."""

    def __init__(
        self, location: Path | Postgres, clock: Clock | None = None, *, create: bool = True
    ) -> None:
        missing = SetupError(f"There is no store at {location}. `venire score` makes one.")
        if not (create or store_exists(location)):
            raise missing
        self._lock = Lock()
        self._in_outage = False
        self._committed_at = 0.0
        self._receipts = count(1)
        self._in_doubt: _UncertainWrite | None = None
        self._confirmed: deque[_UncertainWrite] = deque(maxlen=64)  # for their callers' retries
        try:
            with ExitStack() as on_failure:
                self._db = _connect(location, clock or Clock())
                on_failure.callback(self._db.close)
                with self.reading() as db:
                    if not (create or "migrations" in db.tables()):
                        raise missing
                migrate(self._db)
                on_failure.pop_all()
        except StoreError as error:
            raise SetupError(str(error)) from error

    @contextmanager
    def reading(self) -> Iterator[Database]:
        with self._lock, self._db.transaction(write=False):
            yield self._db

    @contextmanager
    def writing(self) -> Iterator[Database]:
        """Every other writer waits, in every process."""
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

        Such writes take turns, under the lock on the results.

        After `StoreUnavailable`, it is safe to repeat the call with the same `change` and equal
        arguments. If only the commit's answer was lost, that gives the first call's result.
        """
        run = partial(self._change, "results", change, arguments)
        return await anyio.to_thread.run_sync(run, limiter=self._one_thread)

    async def write_concurrently(
        self, change: Callable[[Database, *Arguments], T], *arguments: *Arguments
    ) -> T:
        """Like `write`, but beside other writers. Lock rows in order, or use `db.skip_locked`."""
        run = partial(self._change, "rows", change, arguments)
        return await anyio.to_thread.run_sync(run, limiter=self._one_thread)

    def _change(self, lock: LockScope, change: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        call = (change, *arguments)
        with self._lock:
            try:
                if self._in_doubt and self._db.committed(self._in_doubt.receipt):
                    self._confirmed.append(self._in_doubt._replace(confirmed_at=self._db.now))
                self._in_doubt = None
                for index, commit in enumerate(self._confirmed):
                    if commit.call == call and self._db.now < commit.confirmed_at + _RETRY_WINDOW:
                        del self._confirmed[index]
                        return cast(T, commit.result)
                try:
                    return self._attempt(lock, change, arguments)
                except NeedsLock:
                    return self._attempt("store", change, arguments)
            except StoreUnavailable:
                self._in_outage = True
                raise

    def _attempt(self, lock: LockScope, change: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        receipt = next(self._receipts)
        with self._db.transaction(write=True, lock=lock, receipt=receipt):
            # Brief failures let no lease lapse, so they must not keep a dead owner's claims alive.
            if self._in_outage and self._db.now > self._committed_at + _SHORTEST_OUTAGE:
                self._db.recovered_at = self._db.now
            result = change(self._db, *arguments)
            self._in_doubt = _UncertainWrite(receipt, (change, *arguments), result)
        # Only a commit ends an outage: on a full disk, a transaction still begins.
        self._in_outage, self._committed_at = False, self._db.now
        self._in_doubt = None
        return result

    @cached_property
    def _one_thread(self) -> anyio.CapacityLimiter:
        return anyio.CapacityLimiter(1)

    def prepare_sign_in(self, environ: Mapping[str, str]) -> Callable[[], None]:
        """Check the credentials that `environ` has now. Call the result to switch to them."""
        return self._db.prepare_sign_in(environ)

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
        return open_sqlite(location, clock)
    except OSError as error:
        raise StoreError(
            f"The store {location}: {error.strerror}. Choose another with --store."
        ) from error
