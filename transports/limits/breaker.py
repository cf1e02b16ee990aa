"""A circuit breaker for one model: it holds calls back after a 429 or during an outage."""

import math

from venire.core import Clock
from venire.transports.backoff import MOST_RETRY_AFTER, Backoff, RetryPolicy
from venire.transports.types import CallError

_FAILURES_TO_OPEN = 3
_MOST_PAUSE = 60.0
_MOST_FREE_PROBE_GAP = 5.0
_MOST_PAID_PROBE_GAP = 900.0  # each probe that times out forfeits its reservation
_MOST_LOST = 0.1  # of a daily cap, on the probes of one outage
_DAY = 86_400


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
