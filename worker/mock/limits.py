"""Rate limits as vendors keep them: token buckets that refill continuously."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """They apply to each vendor separately."""

    concurrent: int | None = None
    rpm: int | None = None
    tpm: int | None = None
    burst_seconds: float = 60.0  # a bucket holds this many seconds of its allowance
    retry_after: float = 1.0  # the wait suggested to a call past `concurrent`


class MockTokenBucket:
    def __init__(self, per_minute: int, burst_seconds: float, now: float) -> None:
        self.limit = per_minute
        self._rate = per_minute / 60
        self._size = self._level = self._rate * burst_seconds
        self._filled_at = now
        self.taken = 0

    @property
    def remaining(self) -> int:
        return max(0, int(self._level))

    @property
    def seconds_to_full(self) -> float:
        return (self._size - self._level) / self._rate

    def wait_for(self, amount: int, now: float) -> float:
        self._level = min(self._size, self._level + (now - self._filled_at) * self._rate)
        self._filled_at = now
        # Rounded, so that a client who waits exactly as long as it was told gets in.
        return max(0.0, round((min(amount, self._size) - self._level) / self._rate, 6))

    def take(self, amount: int) -> None:
        self._level -= amount
        self.taken += amount


class MockRateLimiter:
    def __init__(self, limits: Limits, now: float) -> None:
        self._limits = limits
        self.in_flight = 0
        self.buckets = {
            name: MockTokenBucket(per_minute, limits.burst_seconds, now)
            for name, per_minute in (("requests", limits.rpm), ("tokens", limits.tpm))
            if per_minute
        }

    def admit(self, tokens: int, now: float) -> tuple[str, float] | None:
        """Counts the call, or else returns the limit that it hit and the seconds to wait."""
        amounts = {"requests": 1, "tokens": tokens}
        waits = {name: b.wait_for(amounts[name], now) for name, b in self.buckets.items()}
        if self._limits.concurrent is not None and self.in_flight >= self._limits.concurrent:
            return "concurrent requests", self._limits.retry_after
        if any(waits.values()):
            return max(waits.items(), key=lambda wait: wait[1])
        for name, bucket in self.buckets.items():
            bucket.take(amounts[name])
        return None
