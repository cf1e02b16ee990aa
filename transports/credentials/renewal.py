"""Keeps expiring credentials fresh: off the event loop, early, and once for all waiting calls."""

import asyncio
import logging
import math
import re
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from venire.core import Clock, SetupError
from venire.transports.backoff import RetryPolicy
from venire.transports.clouds import CloudFacts
from venire.transports.http.endpoint import HttpRequest
from venire.transports.types import CallError, CallErrorKind, Unavailable

log = logging.getLogger(__name__)

MOST_FETCH_SECONDS = 60.0
_RETRY_SECONDS = 10.0  # between fetches while the old credentials last
_MOST_MARGIN = 60.0  # a call must arrive before its credentials expire
_MOST_CHARACTERS = 400
_MAYBE_SECRET = r"https?://\S+|[\w+/=~.-]{40,}"


class Credential(NamedTuple):
    sign: Callable[[HttpRequest], Mapping[str, str]]  # gives the headers to add
    secrets: tuple[str, ...]
    seconds: float  # for which it is valid


# Blocks. Its argument says that the last credential was rejected, so no cached copy will do.
Fetch = Callable[[bool], Credential]


def bearer(token: str, seconds: float, more: Mapping[str, str] | None = None) -> Credential:
    headers = {"authorization": f"Bearer {token}", **(more or {})}
    return Credential(lambda _: headers, (token,), seconds)


class _Held(NamedTuple):
    credential: Credential
    fetched_at: float
    expires_at: float


class Credentials:
    """One identity's current credential. It is renewed in the background at half its life."""

    def __init__(self, cloud: CloudFacts, fetch: Fetch, clock: Clock, retry: RetryPolicy) -> None:
        self.secrets: tuple[str, ...] = ()  # of this credential and the one before
        self._cloud = cloud
        self._fetch = fetch
        self._clock = clock
        self._waits_out_outages = retry is RetryPolicy.UNTIL_RECOVERED
        self._held: _Held | None = None
        self._rejected = False
        self._renew_at = -math.inf
        self._fetching: Future[Credential | Exception] | None = None
        self._fetch_deadline = -math.inf

    async def current(self) -> Credential:
        """Raises a `CallError` that is not billed."""
        now, held = self._clock.time(), self._held
        if held and now < held.expires_at and not self._rejected:
            if now >= self._renew_at:
                self._start_fetch(now)
            return held.credential
        try:
            async with asyncio.timeout(MOST_FETCH_SECONDS):
                result = await asyncio.wrap_future(self._start_fetch(now))
        except TimeoutError:
            result = TimeoutError(f"No answer came within {MOST_FETCH_SECONDS:g} s.")
        if isinstance(result, Exception):
            raise self._error(result)
        return result

    def reject(self, credential: Credential) -> bool:
        """The provider refused it. Returns whether another might do better."""
        held = self._held
        if held and held.credential is credential:
            if self._clock.time() < held.fetched_at + _RETRY_SECONDS:
                return False
            self._rejected = True
        return True

    def _start_fetch(self, now: float) -> Future[Credential | Exception]:
        # A fetch that hangs is left behind: a thread cannot be stopped.
        if self._fetching is None or self._fetching.done() or now >= self._fetch_deadline:
            self._fetching, self._fetch_deadline = Future(), now + MOST_FETCH_SECONDS
            self._fetching.set_running_or_notify_cancel()  # so that no waiter can cancel it
            self._renew_at = now + _RETRY_SECONDS
            fetch = partial(self._run_fetch, self._fetching, now)
            threading.Thread(target=fetch, name="venire-token", daemon=True).start()
        return self._fetching

    def _run_fetch(self, result: Future[Credential | Exception], now: float) -> None:
        before = self._held
        try:
            credential = self._fetch(self._rejected)
        except Exception as error:  # each library has many kinds, and runs others' programs
            if before:
                log.warning("%s", self._error(error), extra={"action": "renewal_failed"})
            result.set_result(error)
            return
        life = credential.seconds
        self.secrets = (*credential.secrets, *(before.credential.secrets if before else ()))
        self._renew_at = now + max(life / 2, _RETRY_SECONDS)
        self._held = _Held(credential, now, now + life - min(_MOST_MARGIN, life / 10))
        self._rejected = False
        result.set_result(credential)

    def _error(self, error: Exception) -> CallError:
        why = " ".join(re.sub(_MAYBE_SECRET, "[hidden]", str(error)).split())
        why = why[:_MOST_CHARACTERS] or type(error).__name__
        if self._held is None:
            cure = "" if isinstance(error, SetupError) else f" {self._cloud.sign_in} The cause:"
            return CallError(CallErrorKind.FATAL, f"No {self._cloud.name} credentials.{cure} {why}")
        message = f"Could not renew the {self._cloud.name} credentials: {why}"
        if self._waits_out_outages:
            return Unavailable(CallErrorKind.TRANSIENT, message)
        # Stopping leaves the rows to the next run. Retrying would mark each of them as failed.
        return CallError(CallErrorKind.FATAL, message)
