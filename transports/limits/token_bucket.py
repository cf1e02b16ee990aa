"""Token buckets, for rate limits that a seat or a provider's headers state."""

import math
import re
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

REQUESTS, TOKENS, INPUT_TOKENS, OUTPUT_TOKENS = range(4)
Load = tuple[float, float, float, float]  # a call's weight in each of those units

_UNITS = {
    "requests": REQUESTS,
    "req-minute": REQUESTS,
    "tokens": TOKENS,
    "tokens-minute": TOKENS,
    "input-tokens": INPUT_TOKENS,
    "output-tokens": OUTPUT_TOKENS,
}
_HEADERS = {
    pattern.format(unit=name, field="remaining"): (
        unit,
        pattern.format(unit=name, field="limit"),
        pattern.format(unit=name, field="reset"),
    )
    for pattern in ("anthropic-ratelimit-{unit}-{field}", "x-ratelimit-{field}-{unit}")
    for name, unit in _UNITS.items()
}
_SECONDS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600}
_DURATION = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h|)")
# Kept in reserve, since calls arrive out of order and their tokens are estimates.
_SPARE = 0.02
_ROUNDING = 1.0  # times in headers may be rounded up to the second


class RateLimitHeader(NamedTuple):
    unit: int
    limit: float
    remaining: float
    reset: str


def rate_limit_headers(headers: Mapping[str, str]) -> list[RateLimitHeader]:
    found = []
    for name in filter(headers.__contains__, _HEADERS):
        unit, limit_name, reset_name = _HEADERS[name]
        try:
            limit, remaining = float(headers[limit_name]), float(headers[name])
        except (KeyError, ValueError):
            continue
        if 0 <= remaining <= limit < math.inf and limit:
            found.append(RateLimitHeader(unit, limit, remaining, headers.get(reset_name, "")))
    return found


def seconds_until(reset: str, epoch_now: float) -> float:
    """`reset` is a time in RFC 3339 or a duration such as 6m0s. 0 when it is unreadable."""
    if "T" not in reset:
        return sum(float(count) * _SECONDS[unit] for count, unit in _DURATION.findall(reset))
    try:
        return max(0.0, datetime.fromisoformat(reset).timestamp() - epoch_now)
    except ValueError:
        return 0.0


class TokenBucket:
    """A bucket that refills steadily. A call larger than the bucket waits for a full one."""

    def __init__(self, unit: int, size: float, per_second: float, now: float) -> None:
        self.unit = unit
        self.size = size
        self.per_second = per_second
        self._level = size
        self._at = now
        self._spare = self._most_seen = 0.0

    @classmethod
    def stated(cls, unit: int, per_minute: int, now: float) -> "TokenBucket":
        """One second's worth at a time, which suits any window that the provider counts in."""
        return cls(unit, per_minute / 61, per_minute / 61, now)

    def wait(self, load: Load, now: float) -> float:
        short = min(load[self.unit] + self._spare, self.size) - self._level
        return self._at + short / self.per_second - now if short > 0 else 0.0

    def take(self, amount: float, now: float) -> None:
        self._level = min(self.size, self._level + (now - self._at) * self.per_second)
        self._at = now
        self._level = min(self.size, self._level - amount)

    def correct(self, header: RateLimitHeader, reset: float, at: float, taken_since: float) -> None:
        """Adopt the provider's figures for the time `at`, less what was taken since."""
        used = header.limit - header.remaining
        # A limit is for a minute, unless it refills more slowly. Its bucket may hold less.
        self.per_second = min(header.limit / 60, used / reset if used and reset else math.inf)
        self._most_seen = min(header.limit, max(self._most_seen, header.remaining + 1))
        refill = self.per_second * max(0.0, reset - _ROUNDING)
        self.size = max(self._most_seen, header.remaining + refill, self.per_second)
        self._level = header.remaining - taken_since
        self._at = at
        self._spare = self.size * _SPARE
