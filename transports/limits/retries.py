"""Which errors of a call are tried again, how often and after how long."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from venire.core import Clock
from venire.transports.backoff import Backoff
from venire.transports.limits.breaker import CircuitBreaker
from venire.transports.types import CallError, CallErrorKind, Unavailable

T = TypeVar("T")

_MOST_FAILURES = 4
_MOST_TIMEOUTS = 2  # each forfeits its reservation
_MOST_RATE_LIMITS = 100  # of one call, while others succeed
_MOST_OPENINGS = 14  # of the circuit breaker: a few minutes of nothing but 429s
_MOST_OUTAGE_WAIT = 5.0  # the circuit breaker spaces the probes
_BACKOFF = Backoff(1, 30, jitter=(0.25, 0.75))
_FAILURES = (CallErrorKind.TRANSIENT, CallErrorKind.TIMEOUT)
_RETRIED = (*_FAILURES, CallErrorKind.RATE_LIMITED, CallErrorKind.SCHEMA_REJECTED)


class Retrier:
    """Retries the calls of one seat."""

    def __init__(self, breaker: CircuitBreaker, clock: Clock) -> None:
        self.breaker = breaker
        self.clock = clock
        self._first_to_fail: tuple[int, object] | None = None
        self._outage_since: int | None = None  # as a count of successes

    async def run(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Run `attempt` until it succeeds or its `CallError` is final. Others pass through."""
        history = None
        while True:
            try:
                return await attempt()
            except CallError as error:
                history = history or _History(self)
                if error.kind not in _RETRIED or not history.allows_another_after(error):
                    raise
                seconds = history.wait(error)
            await self.clock.sleep(seconds)

    def is_outage(self, call: object, error: CallError) -> bool:
        """One call may fail for its content. Two, with no success between, show an outage."""
        successes = self.breaker.successes
        if self._first_to_fail is None or self._first_to_fail[0] != successes:
            self._first_to_fail = successes, call
        if isinstance(error, Unavailable) or self._first_to_fail[1] is not call:
            self._outage_since = successes
        return self._outage_since == successes


class _History:
    """One call's failed attempts. Those that an outage explains do not count against it."""

    def __init__(self, retrier: Retrier) -> None:
        self._retrier = retrier
        self._successes = retrier.breaker.successes
        self._in_outage = False
        self._waits = self._failures = self._timeouts = self._rate_limits = 0

    def allows_another_after(self, error: CallError) -> bool:
        breaker = self._retrier.breaker
        others_succeeded, self._successes = breaker.successes > self._successes, breaker.successes
        if error.kind is CallErrorKind.RATE_LIMITED:
            if breaker.openings >= _MOST_OPENINGS and not breaker.waits_out_outages:
                message = f"Every call has been refused for minutes. {error}"
                raise CallError(CallErrorKind.FATAL, message)
            self._rate_limits += others_succeeded
        elif error.kind in _FAILURES:
            is_outage = breaker.waits_out_outages and self._retrier.is_outage(self, error)
            self._in_outage = is_outage and not others_succeeded
            if not self._in_outage:
                self._failures += 1
                self._timeouts += error.kind is CallErrorKind.TIMEOUT
        return (
            self._failures < _MOST_FAILURES
            and self._timeouts < _MOST_TIMEOUTS
            and self._rate_limits < _MOST_RATE_LIMITS
        )

    def wait(self, error: CallError) -> float:
        if error.kind not in _FAILURES:
            return 0.0  # after a 429 the circuit breaker holds back every call
        self._waits += 1
        seconds = _BACKOFF.seconds(self._waits, self._retrier.clock, error.retry_after)
        return min(seconds, _MOST_OUTAGE_WAIT) if self._in_outage else seconds
