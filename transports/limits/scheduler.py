"""Shares one endpoint's concurrency: first come, first served, among the models that may go."""

import asyncio
import math
from collections import deque
from contextvars import ContextVar
from itertools import count
from typing import NamedTuple

from venire.core import Clock
from venire.transports.backoff import RetryPolicy
from venire.transports.limits.limiter import Attempt, ModelLimiter
from venire.transports.limits.token_bucket import Load
from venire.transports.types import Call, Seat

_TOO_SHORT_TO_WAIT = 0.0005


class Permit:
    """One of the endpoint's concurrent calls, held until the `with` block ends."""

    __slots__ = ("_scheduler", "_token", "attempt", "limiter")

    def __init__(
        self, scheduler: "EndpointScheduler", limiter: ModelLimiter, attempt: Attempt
    ) -> None:
        self._scheduler = scheduler
        self.limiter = limiter
        self.attempt = attempt

    def __enter__(self) -> None:
        self._token = _current_permit.set(self)

    def __exit__(self, *_: object) -> None:
        self._scheduler.release(self)
        _current_permit.reset(self._token)


_current_permit: ContextVar[Permit | None] = ContextVar("permit", default=None)


class _Waiter(NamedTuple):
    ticket: int
    seat: Seat
    size: int
    permit: asyncio.Future[Permit]


class EndpointScheduler:
    def __init__(self, most: int, clock: Clock, retry: RetryPolicy) -> None:
        self.most = most
        self._clock = clock
        self._retry = retry
        self._in_flight = 0
        self._limiters: dict[tuple[str, str | None], ModelLimiter] = {}
        self._queues: dict[ModelLimiter, deque[_Waiter]] = {}  # only those not empty
        self._tickets = count()
        self._timer: asyncio.Task[None] | None = None
        self._timer_at = math.inf

    def limiter(self, seat: Seat) -> ModelLimiter:
        name = seat.model, seat.api_key_env
        if name not in self._limiters:
            self._limiters[name] = ModelLimiter(self.most, self._clock, self._retry)
        self._limiters[name].limit_to(seat)
        return self._limiters[name]

    async def permit(self, limiter: ModelLimiter, call: Call) -> Permit:
        size = call.size()
        if not self._queues and self._in_flight < self.most:
            load, now = limiter.load_of(call.seat, size), self._clock.monotonic()
            may_go = limiter.wait(load, now) < _TOO_SHORT_TO_WAIT
            if may_go and not self._would_starve_others(limiter):
                return self._grant(limiter, load, now)
        permit: asyncio.Future[Permit] = asyncio.get_running_loop().create_future()
        waiter = _Waiter(next(self._tickets), call.seat, size, permit)
        self._queues.setdefault(limiter, deque()).append(waiter)
        self._admit()
        try:
            return await permit
        except asyncio.CancelledError:
            if permit.cancelled():
                self._admit()
            else:
                self.release(permit.result())
            raise

    def start(self, limiter: ModelLimiter, call: Call) -> Attempt:
        """Mark the caller's permit as used. A call sent without one counts against the limits."""
        permit, now = _current_permit.get(), self._clock.monotonic()
        if permit and permit.limiter is limiter and not permit.attempt.sent:
            attempt = permit.attempt
        else:
            attempt = limiter.take(limiter.load_of(call.seat, call.size()), now)
        attempt.sent, attempt.at = True, now
        return attempt

    def release(self, permit: Permit) -> None:
        self._in_flight -= 1
        permit.limiter.in_flight -= 1
        if not permit.attempt.sent:
            permit.limiter.give_back(permit.attempt)
        if self._queues:
            self._admit()

    def close(self) -> None:
        self._set_timer(math.inf)

    def _would_starve_others(self, limiter: ModelLimiter) -> bool:
        """Each model keeps a few permits, so that waiting out one's outage stalls no other."""
        if self._retry is RetryPolicy.BOUNDED or len(self._limiters) == 1:
            return False
        kept = max(1, self.most // (4 * len(self._limiters)))
        owed = sum([max(0, kept - other.in_flight) for other in self._limiters.values()])
        return limiter.in_flight >= kept and self._in_flight + owed >= self.most

    def _grant(self, limiter: ModelLimiter, load: Load, now: float) -> Permit:
        self._in_flight += 1
        limiter.in_flight += 1
        return Permit(self, limiter, limiter.take(load, now))

    def _admit(self) -> None:
        while self._in_flight < self.most:
            now, soonest = self._clock.monotonic(), math.inf
            for waiter, limiter in self._heads():
                load = limiter.load_of(waiter.seat, waiter.size)
                wait = math.inf if self._would_starve_others(limiter) else limiter.wait(load, now)
                if wait < _TOO_SHORT_TO_WAIT:
                    self._queues[limiter].popleft()
                    waiter.permit.set_result(self._grant(limiter, load, now))
                    break
                soonest = min(soonest, now + wait)
            else:
                if soonest < self._timer_at - _TOO_SHORT_TO_WAIT or not self._queues:
                    self._set_timer(soonest)
                return

    def _heads(self) -> list[tuple[_Waiter, ModelLimiter]]:
        """The first waiter of each limiter, the oldest first."""
        heads = []
        for limiter, queue in list(self._queues.items()):
            while queue and queue[0].permit.cancelled():
                queue.popleft()
            if queue:
                heads.append((queue[0], limiter))
            else:
                del self._queues[limiter]
        return sorted(heads)

    def _set_timer(self, at: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_at = at
        self._timer = None if at == math.inf else asyncio.create_task(self._admit_at(at))

    async def _admit_at(self, at: float) -> None:
        await self._clock.sleep(max(0.0, at - self._clock.monotonic()))
        self._timer, self._timer_at = None, math.inf
        self._admit()
