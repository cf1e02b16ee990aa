"""Delivers what waits in the store for a sink: at least once, by one process at a time."""

import logging
from contextlib import aclosing
from typing import Protocol, TypeVar

import anyio

from venire.service.context import ServiceContext
from venire.store import Database
from venire.store.daemon.leases import acquire_lease, failures_in_a_row, is_free, release_lease
from venire.transports import Backoff, CallError, CallErrorKind
from venire.transports.pool import ClientPool, HttpResponse
from venire.transports.providers.errors import error_from_response

Payload = TypeVar("Payload")

log = logging.getLogger(__name__)

TIMEOUT = 10.0
LEASE = 3 * TIMEOUT  # a payload may take two requests
MOST_BACKOFF = 60.0
_BACKOFF = Backoff(2, MOST_BACKOFF, jitter=(0.5, 1))


class Outbox(Protocol[Payload]):
    name: str  # its key in the configuration

    def is_waiting(self, db: Database) -> bool: ...

    def take(self, db: Database) -> Payload | None: ...

    async def send(self, payload: Payload) -> None:
        """Raises `CallError` if the payload is to be sent again later."""

    def remove(self, db: Database, payload: Payload) -> None: ...


def client_pool(service: ServiceContext) -> aclosing[ClientPool]:
    """Made afresh for each delivery, so that it follows a reload. It connects only to send."""
    return aclosing(ClientPool(concurrency=1, clock=service.clock, environ=service.environ))


async def deliver(outbox: Outbox[Payload], service: ServiceContext) -> None:
    """Return when the outbox is empty, an attempt has failed, or another process has the lease."""
    name, owner, store = outbox.name, service.owner, service.store

    def is_due(db: Database) -> bool:
        return is_free(db, name) and outbox.is_waiting(db)

    def advance(db: Database, sent: Payload | None) -> Payload | None:
        if sent is not None:
            outbox.remove(db, sent)
        return outbox.take(db) if acquire_lease(db, name, owner, LEASE) else None

    def finish(db: Database, error: CallError | None, sent_some: bool) -> None:
        failures = (0 if sent_some else failures_in_a_row(db, name)) + bool(error)
        delay = _BACKOFF.seconds(failures, service.clock, error.retry_after) if error else 0
        release_lease(db, name, owner, delay, failures)

    if not await store.read(is_due):
        return
    failure, sent_some = None, False
    try:
        config = service.config
        payload = await store.write(advance, None)
        while payload is not None and service.config is config:  # a reload may withdraw consent
            await anyio.lowlevel.checkpoint()
            with anyio.CancelScope(shield=True):  # so that a clean stop sends nothing twice
                await outbox.send(payload)
                sent_some = True
                payload = await store.write(advance, payload)
    except CallError as error:
        failure = error
        message = "`evals.%s` could not deliver, and will try again. %s"
        why = (
            f"No answer came in {TIMEOUT:g} s."
            if failure.kind is CallErrorKind.TIMEOUT
            else failure
        )
        log.warning(message, name, why, extra={"action": "delivery_failed"})
    finally:
        with anyio.CancelScope(shield=True):
            await store.write(finish, failure, sent_some)


def delivery_error(response: HttpResponse, now: float, cure: str) -> CallError:
    """The reply's body is left out: it can echo the URL or a header."""
    if 300 <= response.status < 400:
        cure = "Redirects are not followed. Give the final URL."
    elif response.status == 429 or response.status >= 500:
        cure = ""
    asked = error_from_response(response.status, response.headers, b"", now, ()).retry_after
    return CallError(
        CallErrorKind.TRANSIENT, f"HTTP {response.status}. {cure}".strip(), retry_after=asked
    )
