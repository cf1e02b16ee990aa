"""The daemon's start: it waits for a PostgreSQL that is not up, and answers probes meanwhile."""

import logging
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Timer

import uvicorn
from starlette.types import Receive, Scope, Send

from venire.config import Config
from venire.core import SetupError
from venire.pipeline import Options
from venire.plan import Postgres
from venire.service.context import ServiceContext
from venire.service.http.problems import RETRY_LATER, HttpProblem, json_response
from venire.store.db.database import may_pass

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
_LOG_EVERY = 60.0


@contextmanager
def open_when_up(
    config: Config, options: Options, listener: socket.socket
) -> Iterator[ServiceContext]:
    """Like `ServiceContext.open`. What waiting cannot cure, such as a wrong password, raises."""
    with ExitStack() as stack:
        with _answering_probes(listener), _exiting_on_sigterm():
            service = _wait_for_store(config, options, stack)
        yield service


def _wait_for_store(config: Config, options: Options, stack: ExitStack) -> ServiceContext:
    log_at = 0.0
    while True:
        try:
            return stack.enter_context(ServiceContext.open(config, options))
        except SetupError as error:
            if not (isinstance(config.plan.store, Postgres) and may_pass(error.__cause__)):
                raise
            if time.monotonic() >= log_at:
                log_at = time.monotonic() + _LOG_EVERY
                log.warning("Waiting for the store. %s", error, extra={"action": "store_away"})
        time.sleep(RETRY_SECONDS)


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """A container's first process ignores the signal unless it has a handler."""
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _answering_probes(listener: socket.socket) -> Iterator[None]:
    """Only if the start is slow, as in a migration. Until then, callers wait to be accepted."""
    server = uvicorn.Server(
        uvicorn.Config(
            _not_ready,
            loop="asyncio",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=1,
        )
    )
    thread = Timer(RETRY_SECONDS / 2, lambda: server.run([listener.dup()]))
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.cancel()
        thread.join()


async def _not_ready(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["path"] == "/healthz":
        response = json_response({"status": "ok"})
    else:
        detail = "The daemon is starting, and its store is not open yet. Send this again later."
        response = HttpProblem(503, "store_unavailable", detail, headers=RETRY_LATER).response()
    await response(scope, receive, send)
