"""The store as the schema `venire` of a PostgreSQL database, which many hosts can share."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from uuid import uuid4

from venire.core import Clock
from venire.plan import Postgres
from venire.store.db.connection import Connection, read_parameters
from venire.store.db.database import (
    LOCK_WAIT,
    Database,
    LockScope,
    NeedsLock,
    Row,
    StoreError,
    StoreLocked,
    StoreUnavailable,
    may_pass,
    placeholders,
    statements,
)
from venire.store.db.text import storable_values

# Seconds that a writer may idle in a transaction. Shorter than any lease, so none lapses.
LONGEST_STALL = 4.0
# Seconds to wait for an answer from the server: in a write, and in a read or migration.
_WRITE_TIMEOUT, _LONG_TIMEOUT = 30.0, 3600.0
_MAX_PARAMETERS = 8192
_WHERE = ("host", "hostaddr", "port", "dbname", "service")
_LOCK = int.from_bytes(b"Vnre")

# Set for each transaction, not for the session, which a pooler may hand to another program.
_SCHEMA = "SELECT set_config('search_path', 'venire', true), set_config('jit', 'off', true)"
# Writers only look up keys. Without fresh statistics, the planner would read whole tables.
_WRITING = f"""{_SCHEMA},
    set_config('enable_seqscan', 'off', true),
    set_config('lock_timeout', ?, true),
    set_config('idle_in_transaction_session_timeout', ?, true),
    CASE WHEN current_setting('synchronous_commit') = 'off'
        THEN set_config('synchronous_commit', 'on', true) END
"""
_NOW = "SELECT date_part('epoch', clock_timestamp())"
_LOCK_STORE = f"pg_advisory_xact_lock({_LOCK}, 1)"
_SHARE_STORE = f"pg_advisory_xact_lock_shared({_LOCK}, 1)"
_LOCK_RESULTS = f"pg_advisory_xact_lock({_LOCK}, 0)"
# The idle timeout misses a client that stops in the middle of sending or receiving.
_EVICT = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND classid = {_LOCK} AND granted
        AND datname = current_database() AND usename = current_user AND wait_event_type = 'Client'
        AND state_change < clock_timestamp() - make_interval(secs => ?)
"""
# Without this, a server goes on with a killed client's long statement, and keeps the store locked.
_WATCH_CLIENT = """
    SELECT set_config(name, '500', true) FROM pg_settings
    WHERE name = 'client_connection_check_interval' AND version() LIKE '%linux%'
"""
_RECEIPT = f"""
    INSERT INTO receipts VALUES (?, ?, ({_NOW}))
    ON CONFLICT (writer) DO UPDATE SET written_at = excluded.written_at,
        receipt = GREATEST(receipts.receipt, excluded.receipt)
"""


class PostgreSQL(Database):
    skip_locked = " FOR UPDATE SKIP LOCKED"

    def __init__(self, location: Postgres, clock: Clock) -> None:
        self._location, self._parameters = location, read_parameters(location)
        # Hosts disagree about the time, so the server's clock is used, except in a simulation.
        self._simulated = None if type(clock) is Clock else clock
        self._writer = uuid4().hex
        self._open: Connection | None = None
        self._met_stall = False  # so the next transaction first evicts any stalled writer

    @contextmanager
    def transaction(
        self, *, write: bool, lock: LockScope = "store", receipt: int = 0
    ) -> Iterator[None]:
        if self._open and self._open.parameters != self._parameters:
            self.close()
        was_open = self._open is not None
        try:
            try:
                self._begin(write, lock, receipt)
            except StoreUnavailable as error:
                # A connection can die unnoticed between transactions.
                if not (was_open or isinstance(error, StoreLocked)):
                    raise
                self.close()
                self._met_stall = True
                self._begin(write, lock, receipt)
            yield
            self.execute("COMMIT")
        except NeedsLock:
            try:
                self.execute("ROLLBACK")
            except Exception:  # of a deferred statement too; the repeat will meet it again
                self.close()
            raise
        except BaseException as error:
            self._met_stall |= isinstance(error, StoreLocked)
            self.close()  # which rolls back, whatever state the pipeline is in
            raise

    def lock_rows(self, select: str, parameters: Sequence[object]) -> None:
        self.defer(f"{select} FOR UPDATE", parameters)

    def lock_results(self) -> None:
        self.defer(f"SELECT {_LOCK_RESULTS}")

    def queue_numbers(self, count: int) -> Sequence[int]:
        sql = "SELECT nextval('queue_numbers') FROM generate_series(1, CAST(? AS BIGINT))"
        return [number for (number,) in self.query(sql, [count])]

    def committed(self, receipt: int) -> bool:
        # The transaction in doubt locked this row, so the answer waits for its end.
        with self.transaction(write=True, lock="rows", receipt=-1):
            ((last,),) = self.query("SELECT receipt FROM receipts WHERE writer = ?", [self._writer])
        return bool(last == receipt)

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> int:
        return self._connection.send(sql, parameters)().command_tuples or 0

    def defer(self, sql: str, parameters: Sequence[object] = ()) -> None:
        self._connection.send(sql, parameters)

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        return self.query_later(sql, parameters)()

    def query_later(self, sql: str, parameters: Sequence[object] = ()) -> Callable[[], list[Row]]:
        result = self._connection.send(sql, parameters)
        return lambda: self._connection.rows(result())

    def insert(self, sql: str, rows: Sequence[Row]) -> None:
        step = _MAX_PARAMETERS // len(rows[0]) if rows else 1
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            values = ",".join([placeholders(len(part[0]))] * len(part))
            self.defer(sql.replace("{values}", values), list(chain.from_iterable(part)))

    def among(self, values: Sequence[object]) -> Iterator[tuple[str, Sequence[object]]]:
        if values:
            yield "= ANY(?)", [storable_values(values)]

    def prepare_sign_in(self, environ: Mapping[str, str]) -> Callable[[], None]:
        new = read_parameters(replace(self._location, environ=environ))
        if any(new.get(key) != self._parameters.get(key) for key in _WHERE):
            raise StoreError("A change to the store's host, port or database needs a restart.")
        if new != self._parameters:
            try:
                Connection(new, _WRITE_TIMEOUT).close()
            except StoreError as error:
                if not may_pass(error):
                    raise
        return partial(setattr, self, "_parameters", new)

    def tables(self) -> set[str]:
        sql = "SELECT tablename FROM pg_tables WHERE schemaname = 'venire'"
        return {name for (name,) in self.query(sql)}

    def run_script(self, sql: str) -> None:
        self._connection.timeout = _LONG_TIMEOUT
        self.defer(_WATCH_CLIENT)
        # Even with IF NOT EXISTS, this would need a right that the schema's owner may lack.
        if not self.query("SELECT 1 FROM pg_namespace WHERE nspname = 'venire'"):
            self.defer("CREATE SCHEMA venire")
        sql = sql.replace("-- PostgreSQL: ", "")
        # Text sorts and integers range as they do in SQLite.
        sql = re.sub(r"(?<!AS) TEXT\b", ' TEXT COLLATE "C"', sql)
        for statement in statements(re.sub(r"\bINTEGER\b", "BIGINT", sql)):
            self.execute(statement)

    def close(self) -> None:
        if self._open:
            self._open.close()
            self._open = None

    @property
    def _connection(self) -> Connection:
        assert self._open, "a statement needs a transaction"
        return self._open

    def _begin(self, write: bool, lock: LockScope, receipt: int) -> None:
        self._open = self._open or Connection(self._parameters, _WRITE_TIMEOUT)
        self._connection.timeout = _WRITE_TIMEOUT
        if self._met_stall:
            self._met_stall = False
            self.query(_EVICT, [LONGEST_STALL])
        if write:
            # Each statement must see what the last holder of the lock committed.
            self.defer("BEGIN ISOLATION LEVEL READ COMMITTED")
            self.defer(_WRITING, [f"{LOCK_WAIT}s", f"{LONGEST_STALL}s"])
            if receipt:
                self.defer(_RECEIPT, [self._writer, receipt])
            self.is_alone = lock == "store"
            self.defer(f"SELECT {_LOCK_STORE if self.is_alone else _SHARE_STORE}")
            if lock != "rows":
                self.lock_results()
            ((now,),) = self.query(_NOW)
        else:
            self.defer("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            self.defer(_SCHEMA)
            ((now,),) = self.query(_NOW)
            self._connection.timeout = _LONG_TIMEOUT
        self.now = self._simulated.time() if self._simulated else now
