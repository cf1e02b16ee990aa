"""Which errors are tried again, how often and after how long."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from venire.core import Clock
from venire.transports.backoff import MOST_RETRY_AFTER, RetryPolicy
from venire.transports.errors import CallError, CallErrorKind, Unavailable
from venire.transports.limits.limiter import ModelLimiter

if TYPE_CHECKING:
    from tenacity import RetryCallState

T = TypeVar("T")

_ATTEMPTS = 4
_TIMEOUTS = 2  # each forfeits its reservation
_RATE_LIMITS = 100  # of one request, while others get through
_BARREN_ROUNDS = 14  # a few minutes of nothing but 429s
_MOST_BACKOFF = 30.0
_MOST_OUTAGE_WAIT = 5.0
_RETRIED = (
    CallErrorKind.RATE_LIMITED,
    CallErrorKind.TRANSIENT,
    CallErrorKind.TIMEOUT,
    CallErrorKind.SCHEMA_REJECTED,
)


class Retries:
    """The retries of one client."""

    def __init__(self, limiter: ModelLimiter, clock: Clock, retry: RetryPolicy) -> None:
        self.limiter = limiter
        self.clock = clock
        self.retry = retry
        self._first_to_fail: tuple[int, object] | None = None
        self._outage_since: int | None = None

    async def run(self, attempt: Callable[[], Awaitable[T]]) -> T:
        try:
            return await attempt()
        except CallError as error:
            if error.kind not in _RETRIED:
                raise
            first = [error]

        from tenacity import AsyncRetrying  # costs as much as a call, so it waits for a error

        async def replay_then_attempt() -> T:
            if first:
                raise first.pop()
            return await attempt()

        request = _Request(self)
        retrying = AsyncRetrying(self.clock.sleep, retry=request.goes_on, wait=request.wait)
        return await retrying(replay_then_attempt)

    def is_outage(self, request: object, error: CallError) -> bool:
        """One request that fails may be poison. Two, with no success between, are an outage."""
        successes = self.limiter.successes
        if self._first_to_fail is None or self._first_to_fail[0] != successes:
            self._first_to_fail = successes, request
        if isinstance(error, Unavailable) or self._first_to_fail[1] is not request:
            self._outage_since = successes
        return self._outage_since == successes


class _Request:
    def __init__(self, retries: Retries) -> None:
        self._retries = retries
        self._successes = retries.limiter.successes
        self._failures = self._counted = self._timeouts = self._rate_limits = 0
        self._wait = 0.0

    def goes_on(self, state: "RetryCallState") -> bool:
        error = state.outcome.exception() if state.outcome else None
        if not isinstance(error, CallError) or error.kind not in _RETRIED:
            return False
        limiter = self._retries.limiter
        others_got_through, self._successes = limiter.successes > self._successes, limiter.successes
        if error.kind is CallErrorKind.SCHEMA_REJECTED:
            self._wait = 0.0
            return True
        if error.kind is CallErrorKind.RATE_LIMITED:
            return self._after_rate_limit(error, others_got_through)
        return self._after_failure(error, others_got_through)

    def wait(self, _: "RetryCallState") -> float:
        return self._wait

    def _after_rate_limit(self, error: CallError, others_got_through: bool) -> bool:
        self._wait = 0.0  # the limiter pauses for everyone
        if (
            self._retries.limiter.barren_rounds >= _BARREN_ROUNDS
            and self._retries.retry is RetryPolicy.BOUNDED
        ):
            raise CallError(
                CallErrorKind.FATAL, f"Every call has been refused for minutes. {error}"
            )
        self._rate_limits += others_got_through
        return self._rate_limits < _RATE_LIMITS

    def _after_failure(self, error: CallError, others_got_through: bool) -> bool:
        retries = self._retries
        backoff = min(_MOST_BACKOFF, 2.0 ** min(self._failures, 10))
        asked = min(error.retry_after or 0, MOST_RETRY_AFTER)
        self._wait = asked + backoff * (0.25 + retries.clock.random() / 2)
        self._failures += 1
        if (
            retries.retry is RetryPolicy.UNTIL_RECOVERED
            and retries.is_outage(self, error)
            and not others_got_through
        ):
            self._wait = min(self._wait, _MOST_OUTAGE_WAIT)  # the limiter spaces the probes
            return True
        self._counted += 1
        self._timeouts += error.kind is CallErrorKind.TIMEOUT
        return self._counted < _ATTEMPTS and self._timeouts < _TIMEOUTS
