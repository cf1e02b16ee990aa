"""When the next call to one model may go. Vendors count their limits model by model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from operator import add

from venire.core import Clock
from venire.transports.backoff import MOST_RETRY_AFTER, RetryPolicy
from venire.transports.errors import CallError, CallErrorKind
from venire.transports.limits.concurrency import AdaptiveConcurrency
from venire.transports.limits.token_bucket import (
    REQUESTS,
    TOKENS,
    Load,
    TokenBucket,
    rate_limit_headers,
    seconds_until,
)
from venire.transports.types import Call, Seat, Usage

_MOST_BACKOFF = 60.0
_MOST_FREE_BACKOFF = 5.0  # between a daemon's probes, where they cost nothing
_MOST_PAID_BACKOFF = 900.0  # each probe that times out forfeits its reservation
_MOST_STAKED = 0.1  # of a daily cap, on the probes of one outage
_DAY = 86_400
_OUTAGE_FAILURES = 3
_BYTES_A_TOKEN = 3  # on the safe side; headers and usage correct it


@dataclass(slots=True)
class Flight:
    """One call, from the moment that it is let through."""

    load: Load
    taken_so_far: Load  # by the limiter, this call included
    round: int
    at: float
    sent: bool = False
    stake: float = 0  # the part of a daily cap that is lost if no answer comes


def likely_input_tokens(call: Call) -> int:
    size = len(call.text) if call.text.isascii() else len(call.text.encode(errors="replace"))
    return (size + len(call.instructions.encoded)) // _BYTES_A_TOKEN


class ModelLimiter:
    def __init__(self, most: int, clock: Clock, retry: RetryPolicy) -> None:
        self.in_flight = 0
        self.successes = 0
        self.barren_rounds = 0  # pauses since the last success
        self.outage: CallError | None = None  # the latest error, while a daemon waits one out
        self._staked: dict[float, float] = {}  # by this outage's probes, on the latest day
        self._clock = clock
        self._retry = retry
        self._concurrency = AdaptiveConcurrency(most, clock.monotonic())
        self._stated: dict[int, TokenBucket] = {}
        self._reported: dict[int, TokenBucket] = {}
        self._buckets: list[TokenBucket] = []
        self._taken: Load = (0, 0, 0, 0)
        self._newest_report = 0.0
        self._last_output: int | None = None
        self._round = 0  # calls that were in flight together share one back-off
        self._round_was_cut = False
        self._failures = 0
        self._paused_until = self._down_until = -math.inf

    def limit_to(self, seat: Seat) -> None:
        for unit, per_minute in ((REQUESTS, seat.rpm), (TOKENS, seat.tpm)):
            if per_minute:
                bucket = TokenBucket.stated(unit, per_minute, self._clock.monotonic())
                known = self._stated.get(unit, bucket)
                self._stated[unit] = min(known, bucket, key=lambda q: q.per_second)
        self._buckets = [*self._stated.values(), *self._reported.values()]

    def load_of(self, seat: Seat, tokens: int) -> Load:
        limit = seat.max_output_tokens
        output = self._last_output or limit
        counts_the_limit = seat.provider in ("openai", "azure")
        return 1, tokens + (limit if counts_the_limit else output), tokens, output

    def wait(self, load: Load, now: float) -> float:
        """Seconds until such a call may go. Infinite: until one in flight has ended."""
        if self.in_flight and (self.barren_rounds > 1 or self._down_until > -math.inf):
            return math.inf  # one probe at a time
        wait = max(self._paused_until, self._down_until) - now
        for bucket in self._buckets:
            wait = max(wait, bucket.wait(load, now))
        return max(wait, self._concurrency.wait(self.in_flight, now))

    def take(self, load: Load, now: float) -> Flight:
        self._concurrency.take(now)
        for bucket in self._buckets:
            bucket.take(load[bucket.unit], now)
        self._taken = tuple(map(add, self._taken, load))
        return Flight(load, self._taken, self._round, now)

    def give_back(self, flight: Flight) -> None:
        now = self._clock.monotonic()
        self._concurrency.give_back(now)
        for bucket in self._buckets:
            bucket.take(-flight.load[bucket.unit], now)

    def succeeded(self, flight: Flight, headers: Mapping[str, str], usage: Usage | None) -> None:
        now = self._clock.monotonic()
        self.successes += 1
        self.barren_rounds = self._failures = 0
        self._down_until = -math.inf
        if self.outage:
            self.outage, self._staked = None, {}
        self._concurrency.succeeded(now - flight.at)
        self._read_limits(flight, headers)
        if usage:
            self._last_output = usage.output_tokens
            if stated := self._stated.get(TOKENS):
                stated.take(usage.input_tokens + usage.output_tokens - flight.load[TOKENS], now)

    def failed(self, flight: Flight, headers: Mapping[str, str], error: CallError) -> None:
        if error.kind is CallErrorKind.RATE_LIMITED:
            self._back_off(flight, headers, error.retry_after)
            is_long = (error.retry_after or 0) >= _MOST_FREE_BACKOFF
            if self._retry is RetryPolicy.UNTIL_RECOVERED and (
                is_long or self.barren_rounds >= _OUTAGE_FAILURES
            ):
                self.outage = error
        elif error.kind in (CallErrorKind.TRANSIENT, CallErrorKind.TIMEOUT):
            self._failures += 1
            if (
                self._retry is RetryPolicy.UNTIL_RECOVERED
                and self._failures >= _OUTAGE_FAILURES
                and self._opens_round(flight)
            ):
                most = _MOST_PAID_BACKOFF if error.maybe_billed else _MOST_FREE_BACKOFF
                took = self._clock.monotonic() - flight.at
                pause = self._pause(error.retry_after, max(1.0, took), most)
                if self.outage and error.maybe_billed:
                    pause = max(pause, self._pause_after_losing(flight.stake))
                self._down_until = self._clock.monotonic() + pause
                self._round_was_cut = False
                self.outage = error

    def seconds_to_probe(self) -> float:
        return max(0.0, max(self._paused_until, self._down_until) - self._clock.monotonic())

    def _pause_after_losing(self, stake: float) -> float:
        """From a second to the rest of the day, as the probes use up their part of the cap."""
        day, gone = divmod(self._clock.time(), _DAY)
        staked = self._staked.get(day, 0) + stake
        self._staked = {day: staked}
        return min(_DAY - gone, math.pow(_DAY, min(1.0, staked / _MOST_STAKED)))

    def _back_off(self, flight: Flight, headers: Mapping[str, str], hint: float | None) -> None:
        now = self._clock.monotonic()
        spent = self._read_limits(flight, headers)
        self._down_until = -math.inf
        if self._opens_round(flight):
            most = (
                _MOST_FREE_BACKOFF if self._retry is RetryPolicy.UNTIL_RECOVERED else _MOST_BACKOFF
            )
            pause = self._pause(hint, 0.25 if hint is None else 0.02, most)
            self._paused_until = now + pause
            self._round_was_cut = not spent and self.barren_rounds < 3
            if self._round_was_cut:
                self._concurrency.cut(max(1, self.in_flight), pause, now)
        if hint is not None:
            self._paused_until = max(self._paused_until, now + min(hint, MOST_RETRY_AFTER))
            for bucket in spent:
                bucket.refused(hint, now)
        if self._round_was_cut and flight.round == self._round - 1:
            self._concurrency.refused()

    def _opens_round(self, flight: Flight) -> bool:
        if flight.round != self._round:
            return False
        self._round += 1
        self.barren_rounds += 1
        return True

    def _pause(self, hint: float | None, first: float, most: float) -> float:
        backoff = min(most, first * 2.0 ** min(self.barren_rounds - 1, 20))
        return max(backoff, min(hint or 0, MOST_RETRY_AFTER)) * (1 + self._clock.random() / 10)

    def _read_limits(self, flight: Flight, headers: Mapping[str, str]) -> list[TokenBucket]:
        """Take in the rate-limit headers. Returns the buckets that this call did not fit in."""
        newest = flight.taken_so_far[REQUESTS] > self._newest_report
        spent = []
        for header in rate_limit_headers(headers):
            unit = header.unit
            bucket = self._reported.get(unit)
            if newest or bucket is None:
                if bucket is None:
                    bucket = self._reported[unit] = TokenBucket(unit, header.limit, 1, flight.at)
                    self._buckets.append(bucket)
                sent_at = self._clock.time() - (self._clock.monotonic() - flight.at)
                reset = seconds_until(header.reset, sent_at)
                taken_since = self._taken[unit] - flight.taken_so_far[unit]
                bucket.correct(header, reset, flight.at, taken_since)
                self._newest_report = flight.taken_so_far[REQUESTS]
            if header.remaining < flight.load[unit]:
                spent.append(bucket)
        return spent
