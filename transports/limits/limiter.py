"""When the next call to one model may go. Vendors count their limits model by model."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import add

from venire.core import Clock
from venire.transports.backoff import RetryPolicy
from venire.transports.limits.concurrency import AdaptiveConcurrency
from venire.transports.limits.retries import CircuitBreaker
from venire.transports.limits.token_bucket import (
    REQUESTS,
    TOKENS,
    Load,
    TokenBucket,
    rate_limit_headers,
    seconds_until,
)
from venire.transports.providers import PROVIDERS
from venire.transports.types import CallError, CallErrorKind, Seat, Usage

_BYTES_A_TOKEN = 3  # on the safe side; headers and usage correct it


@dataclass(slots=True)
class Attempt:
    """One attempt at a call, from the moment that the limiter admits it."""

    load: Load
    taken_so_far: Load  # by the limiter, this call included
    round: int  # the circuit breaker's
    at: float
    sent: bool = False
    cap_share: float = 0  # the part of a daily cap that is lost if no response comes


class ModelLimiter:
    """A call goes when the circuit breaker, the token buckets and the concurrency all allow it."""

    def __init__(self, most: int, clock: Clock, retry: RetryPolicy) -> None:
        self.in_flight = 0
        self.breaker = CircuitBreaker(clock, retry)
        self._clock = clock
        self._concurrency = AdaptiveConcurrency(most, clock.monotonic())
        self._stated: dict[int, TokenBucket] = {}
        self._reported: dict[int, TokenBucket] = {}
        self._buckets: list[TokenBucket] = []
        self._taken: Load = (0, 0, 0, 0)
        self._newest_report = 0.0
        self._last_output: int | None = None
        self._cut_in_round = -1

    def limit_to(self, seat: Seat) -> None:
        for unit, per_minute in ((REQUESTS, seat.rpm), (TOKENS, seat.tpm)):
            if per_minute:
                bucket = TokenBucket.stated(unit, per_minute, self._clock.monotonic())
                known = self._stated.get(unit, bucket)
                self._stated[unit] = min(known, bucket, key=lambda b: b.per_second)
        self._buckets = [*self._stated.values(), *self._reported.values()]

    def load_of(self, seat: Seat, size: int) -> Load:
        tokens, limit = size // _BYTES_A_TOKEN, seat.max_output_tokens
        output = self._last_output or limit
        counts_the_limit = PROVIDERS[seat.provider].counts_output_limit
        return 1, tokens + (limit if counts_the_limit else output), tokens, output

    def wait(self, load: Load, now: float) -> float:
        """Seconds until such a call may go. Infinite: until one in flight has ended."""
        wait = self.breaker.wait(self.in_flight, now)
        for bucket in self._buckets:
            wait = max(wait, bucket.wait(load, now))
        return max(wait, self._concurrency.wait(self.in_flight, now))

    def take(self, load: Load, now: float) -> Attempt:
        self._concurrency.take(now)
        for bucket in self._buckets:
            bucket.take(load[bucket.unit], now)
        self._taken = tuple(map(add, self._taken, load))
        return Attempt(load, self._taken, self.breaker.round, now)

    def give_back(self, attempt: Attempt) -> None:
        now = self._clock.monotonic()
        self._concurrency.give_back(now)
        for bucket in self._buckets:
            bucket.take(-attempt.load[bucket.unit], now)

    def succeeded(self, attempt: Attempt, headers: Mapping[str, str], usage: Usage | None) -> None:
        now = self._clock.monotonic()
        self.breaker.succeeded()
        self._concurrency.succeeded(now - attempt.at)
        self._read_limits(attempt, headers)
        if usage:
            self._last_output = usage.output_tokens
            if stated := self._stated.get(TOKENS):
                stated.take(usage.input_tokens + usage.output_tokens - attempt.load[TOKENS], now)

    def failed(self, attempt: Attempt, headers: Mapping[str, str], error: CallError) -> None:
        now = self._clock.monotonic()
        if error.kind in (CallErrorKind.TRANSIENT, CallErrorKind.TIMEOUT):
            self.breaker.failed(error, attempt.round, now - attempt.at, attempt.cap_share)
        elif error.kind is CallErrorKind.RATE_LIMITED:
            is_empty = self._read_limits(attempt, headers)
            pause = self.breaker.rate_limited(error, attempt.round)
            # Fewer calls in flight help only if no known limit or lasting outage explains the 429.
            if pause is not None and not is_empty and self.breaker.openings < 3:
                self._cut_in_round = attempt.round
                self._concurrency.cut(max(1, self.in_flight), pause, now)
            if self._cut_in_round == attempt.round == self.breaker.round - 1:
                self._concurrency.refused()

    def _read_limits(self, attempt: Attempt, headers: Mapping[str, str]) -> bool:
        """Update the buckets from the headers. Returns whether one had no room for it."""
        newest = attempt.taken_so_far[REQUESTS] > self._newest_report
        is_empty = False
        for header in rate_limit_headers(headers):
            unit = header.unit
            bucket = self._reported.get(unit)
            if newest or bucket is None:
                if bucket is None:
                    bucket = self._reported[unit] = TokenBucket(unit, header.limit, 1, attempt.at)
                    self._buckets.append(bucket)
                sent_at = self._clock.time() - (self._clock.monotonic() - attempt.at)
                reset = seconds_until(header.reset, sent_at)
                taken_since = self._taken[unit] - attempt.taken_so_far[unit]
                bucket.correct(header, reset, attempt.at, taken_since)
                self._newest_report = attempt.taken_so_far[REQUESTS]
            is_empty |= header.remaining < attempt.load[unit]
        return is_empty
