"""Empties an outbox in the store into a destination: at least once, by one process at a time."""

import logging
from contextlib import aclosing
from typing import Protocol, TypeVar

import anyio

from venire.core import Clock
from venire.service.context import ServiceContext
from venire.store import Database
from venire.store.daemon.leases import acquire_lease, failures_in_a_row, is_free, release_lease
from venire.transports import CallError, CallErrorKind
from venire.transports.backoff import MOST_RETRY_AFTER
from venire.transports.pool import ClientPool, HttpResponse
from venire.transports.providers.errors import error_from_response

Parcel = TypeVar("Parcel")

log = logging.getLogger(__name__)

TIMEOUT = 10.0
LEASE = 3 * TIMEOUT  # a parcel may take two requests
MOST_BACKOFF = 60.0


class Outbox(Protocol[Parcel]):
    name: str  # its key in the configuration

    def is_waiting(self, db: Database) -> bool: ...

    def take(self, db: Database) -> Parcel | None: ...

    async def send(self, parcel: Parcel) -> None:
        """Raises `CallError` if the parcel is to be sent again later."""

    def remove(self, db: Database, parcel: Parcel) -> None: ...


def network_of(service: ServiceContext) -> aclosing[ClientPool]:
    """Made afresh for each round, so that it follows a reload. It connects only to send."""
    return aclosing(ClientPool(concurrency=1, clock=service.clock, environ=service.environ))


async def deliver(outbox: Outbox[Parcel], service: ServiceContext) -> None:
    """Return when the outbox is empty, an attempt has failed, or the turn is another's."""
    name, owner, store = outbox.name, service.owner, service.store

    def is_due(db: Database) -> bool:
        return is_free(db, name) and outbox.is_waiting(db)

    def advance(db: Database, sent: Parcel | None) -> Parcel | None:
        if sent is not None:
            outbox.remove(db, sent)
        return outbox.take(db) if acquire_lease(db, name, owner, LEASE) else None

    def finish(db: Database, fault: CallError | None, some_went: bool) -> None:
        failures = 0 if some_went else failures_in_a_row(db, name)
        rest = _back_off(failures, fault, service.clock) if fault else 0
        release_lease(db, name, owner, rest, failures + bool(fault))

    if not await store.read(is_due):
        return
    fault, some_went = None, False
    try:
        config = service.config
        parcel = await store.write(advance, None)
        while parcel is not None and service.config is config:  # a reload may withdraw consent
            await anyio.lowlevel.checkpoint()
            with anyio.CancelScope(shield=True):  # so that a clean stop sends nothing twice
                await outbox.send(parcel)
                some_went = True
                parcel = await store.write(advance, parcel)
    except CallError as error:
        fault = error
        message = "`evals.%s` could not deliver, and will try again. %s"
        why = f"No answer came in {TIMEOUT:g} s." if fault.kind is CallErrorKind.TIMEOUT else fault
        log.warning(message, name, why, extra={"action": "delivery_failed"})
    finally:
        with anyio.CancelScope(shield=True):
            await store.write(finish, fault, some_went)


def refusal(answer: HttpResponse, now: float, cure: str) -> CallError:
    """The reply's body is left out: it can echo the URL or a header."""
    if 300 <= answer.status < 400:
        cure = "Redirects are not followed. Give the final URL."
    elif answer.status == 429 or answer.status >= 500:
        cure = ""
    asked = error_from_response(answer.status, answer.headers, b"", now, ()).retry_after
    return CallError(
        CallErrorKind.TRANSIENT, f"HTTP {answer.status}. {cure}".strip(), retry_after=asked
    )


def _back_off(failures: int, fault: CallError, clock: Clock) -> float:
    backoff = min(MOST_BACKOFF, 2.0 ** min(failures + 1, 10)) * (1 + clock.random()) / 2
    return max(backoff, min(fault.retry_after or 0, MOST_RETRY_AFTER))
