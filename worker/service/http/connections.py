"""Closes connections that send no request, so that they cannot use up the open files."""

import asyncio
import logging
import sys
from time import monotonic
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from venire.service.losses import Losses

FIRST_REQUEST_SECONDS = 10.0
KEEP_ALIVE_SECONDS = 75  # longer than the 60 after which most proxies close theirs
_MOST_OPEN = 4096
_NOT_HTTP = "This is not plain HTTP/1.1. TLS is not served, and gRPC only on `serve --grpc-port`."

# uvicorn logs this each time. `Losses` logs it once a minute.
logging.getLogger("uvicorn.error").addFilter(
    lambda record: record.msg != "Invalid HTTP request received."
)


def most_connections() -> int:
    if sys.platform != "win32":
        import resource

        # The other half is for the store and the judges' calls.
        if (files := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) > 0:
            return min(_MOST_OPEN, files // 2)
    return _MOST_OPEN


class IdleConnections:
    """The connections that have no request under way, each since when, the oldest first."""

    def __init__(self, losses: Losses) -> None:
        self.losses = losses
        self.unused: dict[Connection, float] = {}
        self.used: dict[Connection, float] = {}
        self.most_open = most_connections()

    def close_expired(self) -> None:
        now = monotonic()
        for idle, seconds in (
            (self.unused, FIRST_REQUEST_SECONDS),
            (self.used, KEEP_ALIVE_SECONDS + 1),
        ):
            while idle and now - next(iter(idle.values())) > seconds:
                self._close_oldest(idle, "idle", "Closed a connection that sent no request.")

    def make_room(self) -> None:
        if idle := self.unused or self.used:
            message = f"Over {self.most_open:,} connections are open. Closed an idle one."
            self._close_oldest(idle, "too_many", message)

    def discard(self, connection: "Connection") -> None:
        self.unused.pop(connection, None)
        self.used.pop(connection, None)

    def _close_oldest(self, idle: "dict[Connection, float]", cause: str, message: str) -> None:
        connection = next(iter(idle))
        del idle[connection]
        connection.transport.abort()
        self.losses.close(cause, message)


class Connection(HttpToolsProtocol):
    """uvicorn's own timeout starts only after a first answer, and any byte ends it."""

    def __init__(self, idle: IdleConnections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._idle = idle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > self._idle.most_open:
            self._idle.make_room()
        self._idle.unused[self] = monotonic()

    def on_headers_complete(self) -> None:
        self._idle.discard(self)
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        if not (self.pipeline or self.transport.is_closing()):
            self._idle.used[self] = monotonic()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle.discard(self)
        super().connection_lost(exc)

    def send_400_response(self, msg: str) -> None:
        self._idle.losses.reject("other", "not_http", _NOT_HTTP)
        super().send_400_response(msg)
