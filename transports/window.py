"""Rate limits that are not known: how many calls may be in flight, learnt from 429s."""

import math

_CUT = 0.9
_RECOVERY_PAUSES = 15  # so that finding the limit again costs a small share of the time
_RECOVERY_CALLS = 8
_MOST_RECOVERY_SECONDS = 60.0


class Window:
    """Wide open until a 429. Then calls are also spread out, so it may be narrower than one.

    It falls to what the server was seen to accept. It then grows with the cube of time: slowly
    near that size, and fast once the limit seems to have gone.
    """

    def __init__(self, most: int, now: float) -> None:
        self.latency = 0.0
        self._most = most
        self._base = math.inf
        self._ceiling = self._floor = self._accepted = self._pause = 0.0
        self._counted_from = self._grows_from = self._next_at = now
        self._calls = 0
        self._rate = 0.0

    def wait(self, in_flight: int, now: float) -> float:
        if self._base == math.inf:
            return 0.0
        return math.inf if in_flight >= max(1, round(self._size(now))) else self._next_at - now

    def take(self, now: float) -> None:
        self._calls += 1
        if self._base != math.inf:
            size = self._size(now)
            gap = self.latency / size
            self._next_at = max(self._next_at, now - gap / 2) + gap
            if size > 2 * self._most:
                self._base = math.inf

    def give_back(self, now: float) -> None:
        self._calls -= 1
        self._next_at = now

    def succeeded(self, seconds: float) -> None:
        self.latency += (seconds - self.latency) * 0.1 if self.latency else seconds

    def cut(self, in_flight: int, pause: float, now: float) -> None:
        """The first refusal of a round. `refused` follows, for it and for each of the others."""
        size = min(self._size(now), in_flight)
        self._ceiling = size * _CUT if size > 1 else size * 0.95
        self._floor = min(size, 1) / 2
        self._accepted = in_flight
        span = now - self._counted_from
        self._rate = max(0, self._calls - in_flight) / max(span + pause, 1e-3)
        self._calls, self._counted_from = 0, now
        self._pause, self._grows_from = pause, now + pause

    def refused(self) -> None:
        self._accepted -= 1
        # At least one call a pause: the server asked for no more than that.
        floor = max(self._floor, min(1, self.latency / self._pause))
        self._base = max(floor, min(self._ceiling, max(self._accepted, self._rate * self.latency)))

    def _size(self, now: float) -> float:
        if self._base == math.inf or now <= self._grows_from:
            return self._base
        recovery = max(
            min(self._pause * _RECOVERY_PAUSES, _MOST_RECOVERY_SECONDS),
            self.latency * _RECOVERY_CALLS,
        )
        return self._base * (1 + (1 / _CUT - 1) * ((now - self._grows_from) / recovery) ** 3)
