"""Adaptive concurrency, for limits that no header states. It learns from 429s."""

import math

_CUT = 0.9
_FLOOR = 0.7
# Finding the limit again costs a pause and a refused call, so it is not done sooner than this.
_RECOVERY_PAUSES = 15
_RECOVERY_CALLS = 40
_RECOVERY_ROUND_TRIPS = 8
_MOST_RECOVERY_SECONDS = 60.0
_CALLS_FOR_A_RATE = 8
_HALF_LIFE = 600.0


class AdaptiveConcurrency:
    """A congestion window on the calls in flight, after TCP's CUBIC. Unlimited until a 429.

    A 429 cuts it to what the server accepted. It then grows with the cube of time: slowly near
    that size, then fast. Calls are also paced, so a window below one is meaningful.
    """

    def __init__(self, most: int, now: float) -> None:
        self._most = most
        self._latency = 0.0
        self._base = math.inf
        self._floor = self._ceiling = self._accepted = self._pause = 0.0
        self._grows_from = self._next_at = now
        self._successes = 0
        self._counted_from: tuple[float, int] | None = None  # a time, and the successes by then
        self._best_rate = 0.0

    def wait(self, in_flight: int, now: float) -> float:
        if self._base == math.inf:
            return 0.0
        return math.inf if in_flight >= max(1, round(self._size(now))) else self._next_at - now

    def take(self, now: float) -> None:
        if self._base == math.inf:
            return
        size = self._size(now)
        gap = self._latency / size
        catch_up = gap if size >= 2 else 0.0
        self._next_at = max(self._next_at, now - catch_up) + gap
        if size > 2 * self._most:
            self._base = math.inf

    def give_back(self, now: float) -> None:
        self._next_at = now

    def succeeded(self, seconds: float) -> None:
        self._successes += 1
        self._latency += (seconds - self._latency) * 0.1 if self._latency else seconds

    def cut(self, in_flight: int, pause: float, now: float) -> None:
        """Call on a round's first 429. Then call `refused` for each 429 of that round."""
        size = min(self._size(now), in_flight)
        self._ceiling = size * _CUT
        # Some servers refuse a share of the calls however few are sent: keep near their rate.
        sustained = self._sustained_rate(in_flight, now) * self._latency
        self._floor = max(min(size, 1) * _FLOOR, min(size, sustained * _FLOOR))
        self._accepted = in_flight
        self._pause, self._grows_from = pause, now + pause

    def refused(self) -> None:
        self._accepted -= 1
        self._base = max(self._floor, min(self._ceiling, self._accepted))

    def _sustained_rate(self, in_flight: int, now: float) -> float:
        """The best recent rate from one refusal to another, when no allowance was saved up."""
        from_now = now, self._successes + in_flight
        since, successes = self._counted_from = self._counted_from or from_now
        if self._successes - successes >= _CALLS_FOR_A_RATE and now > since:
            rate = (self._successes - successes) / (now - since)
            self._best_rate = max(rate, self._best_rate * 0.5 ** ((now - since) / _HALF_LIFE))
            self._counted_from = from_now
        return self._best_rate

    def _size(self, now: float) -> float:
        if self._base == math.inf or now <= self._grows_from:
            return self._base
        recovery = max(
            min(self._pause * _RECOVERY_PAUSES, _MOST_RECOVERY_SECONDS),
            self._latency * max(_RECOVERY_ROUND_TRIPS, _RECOVERY_CALLS / self._base),
        )
        return self._base * (1 + (1 / _CUT - 1) * ((now - self._grows_from) / recovery) ** 3)
