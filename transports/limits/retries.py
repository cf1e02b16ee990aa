"""What follows a failed call: a circuit breaker for its model, and retries for the call."""

import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import AsyncRetrying, retry_if_exception

from venire.core import Clock
from venire.transports.backoff import MOST_RETRY_AFTER, Backoff, RetryPolicy
from venire.transports.types import CallError, CallErrorKind, Unavailable

T = TypeVar("T")

_FAILURES_TO_OPEN = 3
_MOST_PAUSE = 60.0
_MOST_FREE_PROBE_GAP = 5.0
_MOST_PAID_PROBE_GAP = 900.0  # each probe that times out forfeits its reservation
_MOST_LOST = 0.1  # of a daily cap, on the probes of one outage
_DAY = 86_400

_MOST_FAILURES = 4
_MOST_TIMEOUTS = 2  # each forfeits its reservation
_MOST_RATE_LIMITS = 100  # of one call, while others succeed
_MOST_OPENINGS = 14  # of the circuit breaker: a few minutes of nothing but 429s
_MOST_OUTAGE_WAIT = 5.0  # the circuit breaker spaces the probes
_BACKOFF = Backoff(1, 30, jitter=(0.25, 0.75))
_FAILURES = (CallErrorKind.TRANSIENT, CallErrorKind.TIMEOUT)
_RETRIED = (*_FAILURES, CallErrorKind.RATE_LIMITED, CallErrorKind.SCHEMA_REJECTED)


class CircuitBreaker:
    """Open, it lets no call through. Half-open, it lets one probe through. A success closes it.

    A 429 always opens it. Other failures do so only under `RetryPolicy.UNTIL_RECOVERED`.
    """

    def __init__(self, clock: Clock, retry: RetryPolicy) -> None:
        self.waits_out_outages = retry is RetryPolicy.UNTIL_RECOVERED
        self.successes = 0
        self.openings = 0  # since the last success
        self.round = 0  # calls that were in flight together open it only once
        self.outage: CallError | None = None  # the latest error, while an outage is waited out
        self._clock = clock
        self._failures = 0
        self._lost: dict[float, float] = {}  # the part of the cap that probes cost, by day
        self._limited_until = self._down_until = -math.inf

    def wait(self, in_flight: int, now: float) -> float:
        if in_flight and (self.openings > 1 or self._down_until > -math.inf):
            return math.inf  # half-open, and the probe is out
        return max(self._limited_until, self._down_until) - now

    def seconds_to_probe(self) -> float:
        return max(0.0, self.wait(0, self._clock.monotonic()))

    def succeeded(self) -> None:
        self.successes += 1
        self.openings = self._failures = 0
        self._down_until = -math.inf
        if self.outage:
            self.outage, self._lost = None, {}

    def rate_limited(self, error: CallError, sent_in_round: int) -> float | None:
        """Returns the length of the pause, if this 429 is the one that opens the breaker."""
        now, asked, pause = self._clock.monotonic(), error.retry_after, None
        self._down_until = -math.inf
        if not self.waits_out_outages and now > self._limited_until + _MOST_PAUSE:
            self.openings = 0  # no call was waiting, so the earlier 429s are another run's
        if sent_in_round == self.round:
            most = _MOST_FREE_PROBE_GAP if self.waits_out_outages else _MOST_PAUSE
            pause = self._open(0.25 if asked is None else 0.02, most, asked)
            self._limited_until = now + pause
        if asked is not None:
            self._limited_until = max(self._limited_until, now + min(asked, MOST_RETRY_AFTER))
        is_long = (asked or 0) >= _MOST_FREE_PROBE_GAP or self.openings >= _FAILURES_TO_OPEN
        if self.waits_out_outages and is_long:
            self.outage = error
        return pause

    def failed(self, error: CallError, sent_in_round: int, took: float, cap_share: float) -> None:
        self._failures += 1
        is_down = self.waits_out_outages and self._failures >= _FAILURES_TO_OPEN
        if is_down and sent_in_round == self.round:
            most = _MOST_PAID_PROBE_GAP if error.maybe_billed else _MOST_FREE_PROBE_GAP
            pause = self._open(max(1.0, took), most, error.retry_after)
            if self.outage and error.maybe_billed:
                pause = max(pause, self._pause_after_losing(cap_share))
            self._down_until = self._clock.monotonic() + pause
            self.outage = error

    def _open(self, first: float, most: float, retry_after: float | None) -> float:
        self.round += 1
        self.openings += 1
        backoff = Backoff(first, most, jitter=(1, 1.1))
        return backoff.seconds(self.openings, self._clock, retry_after)

    def _pause_after_losing(self, cap_share: float) -> float:
        """From a second to the rest of the day, as the probes use up their part of the cap."""
        day, elapsed = divmod(self._clock.time(), _DAY)
        lost = self._lost.get(day, 0) + cap_share
        self._lost = {day: lost}
        return min(_DAY - elapsed, math.pow(_DAY, min(1.0, lost / _MOST_LOST)))


class Retrier:
    """Retries the calls of one seat."""

    def __init__(self, breaker: CircuitBreaker, clock: Clock) -> None:
        self.breaker = breaker
        self.clock = clock
        self._first_to_fail: tuple[int, object] | None = None
        self._outage_since: int | None = None  # as a count of successes

    async def run(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Run `attempt` until it succeeds or its `CallError` is final. Others pass through."""
        try:
            return await attempt()  # outside tenacity, whose loop would add CPU to every call
        except CallError as error:
            history = _History(self)
            if not history.allows_another_after(error):
                raise
        await self.clock.sleep(history.seconds_to_wait)
        async for retry in AsyncRetrying(
            retry=retry_if_exception(history.allows_another_after),
            wait=lambda _: history.seconds_to_wait,
            sleep=self.clock.sleep,
        ):
            with retry:
                result = await attempt()
        return result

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
        self.seconds_to_wait = 0.0  # after a 429 the circuit breaker holds back every call
        self._retrier = retrier
        self._successes = retrier.breaker.successes
        self._in_outage = False
        self._waits = self._failures = self._timeouts = self._rate_limits = 0

    def allows_another_after(self, error: BaseException) -> bool:
        if not (isinstance(error, CallError) and error.kind in _RETRIED):
            return False
        breaker, self.seconds_to_wait = self._retrier.breaker, 0.0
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
            self.seconds_to_wait = self._back_off(error)
        return (
            self._failures < _MOST_FAILURES
            and self._timeouts < _MOST_TIMEOUTS
            and self._rate_limits < _MOST_RATE_LIMITS
        )

    def _back_off(self, error: CallError) -> float:
        self._waits += 1
        seconds = _BACKOFF.seconds(self._waits, self._retrier.clock, error.retry_after)
        return min(seconds, _MOST_OUTAGE_WAIT) if self._in_outage else seconds
