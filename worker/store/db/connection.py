"""A connection to PostgreSQL: the egress check, pipelined statements, and error messages.

libpq's own messages name hosts and users, and quote a malformed URL, so none is passed on.
"""

import os
import re
import selectors
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import count
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader, PyFormat, Transformer
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult

from venire.plan import Postgres
from venire.store.db.database import Row, SignInRefused, StoreError, StoreLocked, StoreUnavailable
from venire.store.db.text import storable_values
from venire.transports.variables import read_variable

_DEFAULTS = {
    "connect_timeout": 5,
    "fallback_application_name": "venire",
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,
}
_CHECK_URL = "Check the URL in the variable that `store.url_env` names."
_UNREACHABLE = StoreUnavailable, f"cannot be reached. Is it running? {_CHECK_URL}"
# By libpq's message. The first that matches holds.
_CONNECT_ERRORS: dict[str, tuple[type[StoreError], str]] = {
    "password|authentication": (SignInRefused, f"refused the user or password. {_CHECK_URL}"),
    "pg_hba": (SignInRefused, "does not admit this user from this host. Add them to pg_hba.conf."),
    "does not exist|no such (database|user)": (
        SignInRefused,
        f"has no such database or user. Create it. {_CHECK_URL}",
    ),
    "too many|slots": (StoreUnavailable, "has no connection to spare. Raise its max_connections."),
    "SYSCALL|closed|reset by peer|unexpected eof": _UNREACHABLE,  # a proxy with no server behind it
    "SSL|certificate": (
        SignInRefused,
        "could not be reached over TLS. Check `sslmode` and the certificates.",
    ),
    "starting up|shutting down|recovery|not yet accepting": (
        StoreUnavailable,
        "is starting or stopping.",
    ),
    r"invalid .*(value|port)": (
        SignInRefused,
        f"was given an option that is not valid. {_CHECK_URL}",
    ),
    "": _UNREACHABLE,
}
# By the start of the SQLSTATE.
_STATEMENT_ERRORS: dict[str, tuple[type[StoreError], str]] = {
    "25006": (StoreUnavailable, "is read-only. Point the URL at the primary server."),
    "53100": (StoreUnavailable, "has a full disk. Free some space. What was committed is safe."),
    "55P03": (StoreLocked, "is locked by another program's long transaction."),
    "42501": (StoreError, "denied permission. The user must own, or may create, schema venire."),
    "54": (StoreError, "refused a value as too large."),
    **dict.fromkeys(
        ("08", "25P0", "40", "53", "57", "58"), (StoreUnavailable, "broke off a transaction.")
    ),
}
_PARAMETER = re.compile(r"'[^']*'|--.*|\?")


def read_parameters(location: Postgres) -> dict[str, Any]:
    """What to connect with, once every host that libpq might try has passed the egress check."""
    url = read_variable(location.environ, location.url_env)
    if not url:
        raise StoreError(
            "The variable that `store.url_env` names is unset or empty. Set it to a PostgreSQL URL."
        )
    try:
        # SQLAlchemy's spelling names a driver.
        given = conninfo_to_dict(re.sub(r"^postgresql\+\w+:", "postgresql:", url))
    except (psycopg.Error, UnicodeError):
        raise StoreError(
            "The variable that `store.url_env` names must hold a URL such as "
            "postgresql://USER:PASSWORD@HOST/DATABASE, with special characters percent-encoded."
        ) from None
    host, address, service = (
        str(given.get(key, os.environ.get(f"PG{key.upper()}", "")))
        for key in ("host", "hostaddr", "service")
    )
    if service and location.egress.hosts is not None:
        raise StoreError("With `egress.hosts`, the store's URL must name a host, not a service.")
    for name in ",".join(filter(None, (host, address))).split(","):
        is_socket = not name or name.startswith(("/", "@"))
        location.egress.check("localhost" if is_socket else name, "the PostgreSQL store")
    return {**_DEFAULTS, **given, "client_encoding": "UTF8"}


class _Number(Loader):
    """Sums and averages come back as SQLite gives them, not as `Decimal`."""

    def load(self, data: Buffer) -> int | float:
        text = bytes(data)
        return int(text) if text.lstrip(b"-").isdigit() else float(text)


class Connection:
    """libpq's pipeline mode: statements queue up, and go in one round trip when a result is needed.

    psycopg's own `pipeline()` takes about three times the CPU, and has no timeout for a server
    that hangs. After any error, close the connection.
    """

    def __init__(self, parameters: dict[str, Any], timeout: float) -> None:
        self.parameters, self.timeout = parameters, timeout
        self._queued = 0
        self._results: list[PGresult] = []  # of the queued statements, once they have gone
        try:
            self._connection = psycopg.connect(**parameters, autocommit=True)
        except (psycopg.Error, UnicodeError) as error:
            kind, why = next(
                it for sign, it in _CONNECT_ERRORS.items() if re.search(sign, str(error))
            )
            raise kind(f"The PostgreSQL store {why}") from None
        self._pq = self._connection.pgconn
        if self._pq.parameter_status(b"server_encoding") not in (b"UTF8", b"SQL_ASCII"):
            self._connection.close()
            raise StoreError("The PostgreSQL store cannot hold all text. Create it as UTF8.")
        self._connection.adapters.register_loader("numeric", _Number)
        self._adapt = Transformer(self._connection)
        self._selector = selectors.DefaultSelector()
        self._socket = self._pq.socket
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._pq.enter_pipeline_mode()

    def send(self, sql: str, parameters: Sequence[object] = ()) -> Callable[[], PGresult]:
        """Queue a statement. Call for its result, or the first error of its round trip."""
        formats = [PyFormat.AUTO] * len(parameters)
        try:
            values = self._adapt.dump_sequence(parameters, formats)
        except (psycopg.DataError, UnicodeEncodeError):
            values = self._adapt.dump_sequence(storable_values(parameters), formats)
        try:
            self._pq.send_query_params(
                _numbered(sql), values, self._adapt.types, self._adapt.formats
            )
        except psycopg.OperationalError:
            raise _lost() from None
        results, index = self._results, self._queued
        self._queued += 1

        def result() -> PGresult:
            if not results:
                results.extend(self._round_trip())
                self._results, self._queued = [], 0
            return results[index]

        return result

    def _round_trip(self) -> list[PGresult]:
        try:
            self._pq.pipeline_sync()
            while self._pq.flush():
                self._wait(selectors.EVENT_READ | selectors.EVENT_WRITE)
            results: list[PGresult] = []
            while self._pq.status == psycopg.pq.ConnStatus.OK:
                while self._pq.is_busy():
                    self._wait(selectors.EVENT_READ)
                if result := self._pq.get_result():
                    if result.status == ExecStatus.PIPELINE_SYNC:
                        return results
                    if result.status == ExecStatus.FATAL_ERROR:
                        raise _explained(psycopg.errors.error_from_result(result))
                    results.append(result)
        except psycopg.OperationalError:
            pass
        raise _lost()

    def rows(self, result: PGresult) -> list[Row]:
        self._adapt.set_pgresult(result)
        return self._adapt.load_rows(0, result.ntuples, tuple)

    def close(self) -> None:
        self._selector.close()
        self._connection.close()

    def _wait(self, events: int) -> None:
        self._selector.modify(self._socket, events)
        if not self._selector.select(self.timeout):
            raise StoreUnavailable(
                f"The PostgreSQL store gave no answer in {self.timeout:g} seconds."
            )
        self._pq.consume_input()


@lru_cache(maxsize=256)
def _numbered(sql: str) -> bytes:
    numbers = count(1)
    return _PARAMETER.sub(lambda at: f"${next(numbers)}" if at[0] == "?" else at[0], sql).encode()


def _lost() -> StoreUnavailable:
    return StoreUnavailable("The connection to the PostgreSQL store was lost.")


def _explained(error: psycopg.Error) -> Exception:
    if error.sqlstate is None:
        return _lost()
    for start, (kind, what) in _STATEMENT_ERRORS.items():
        if error.sqlstate.startswith(start):
            return kind(f"The PostgreSQL store {what} (SQLSTATE {error.sqlstate})")
    return error
