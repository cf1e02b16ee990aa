"""Whose turn it is at one endpoint: first come, first served, among the lanes that may go."""

import asyncio
import math
from collections import deque
from contextvars import ContextVar
from itertools import count
from typing import NamedTuple

from venire.core import Clock
from venire.transports.limits.limiter import Flight, ModelLimiter, likely_input_tokens
from venire.transports.limits.token_bucket import Load
from venire.transports.types import Call, Seat

_TOO_SHORT_TO_WAIT = 0.0005


class Permit:
    """A place at the endpoint, held until the `with` block ends."""

    __slots__ = ("_flow", "_token", "flight", "lane")

    def __init__(self, flow: "EndpointScheduler", lane: ModelLimiter, flight: Flight) -> None:
        self._flow = flow
        self.lane = lane
        self.flight = flight

    def __enter__(self) -> None:
        self._token = _current_turn.set(self)

    def __exit__(self, *_: object) -> None:
        self._flow.release(self)
        _current_turn.reset(self._token)


_current_turn: ContextVar[Permit | None] = ContextVar("turn", default=None)


class _Waiter(NamedTuple):
    ticket: int
    seat: Seat
    tokens: int
    turn: asyncio.Future[Permit]


class EndpointScheduler:
    def __init__(self, most: int, clock: Clock, patient: bool) -> None:
        self.most = most
        self._clock = clock
        self._patient = patient
        self._in_flight = 0
        self._lanes: dict[tuple[str, str | None], ModelLimiter] = {}
        self._queues: dict[ModelLimiter, deque[_Waiter]] = {}  # only of lanes where someone waits
        self._tickets = count()
        self._alarm: asyncio.Task[None] | None = None
        self._alarm_at = math.inf

    def lane(self, seat: Seat) -> ModelLimiter:
        name = seat.model, seat.api_key_env
        if name not in self._lanes:
            self._lanes[name] = ModelLimiter(self.most, self._clock, self._patient)
        self._lanes[name].limit_to(seat)
        return self._lanes[name]

    async def turn(self, lane: ModelLimiter, call: Call) -> Permit:
        tokens = likely_input_tokens(call)
        if not self._queues and self._in_flight < self.most:
            load, now = lane.load_of(call.seat, tokens), self._clock.monotonic()
            if lane.wait(load, now) < _TOO_SHORT_TO_WAIT and not self._crowds_out(lane):
                return self._grant(lane, load, now)
        turn: asyncio.Future[Permit] = asyncio.get_running_loop().create_future()
        waiter = _Waiter(next(self._tickets), call.seat, tokens, turn)
        self._queues.setdefault(lane, deque()).append(waiter)
        self._admit()
        try:
            return await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                self._admit()
            else:
                self.release(turn.result())
            raise

    def depart(self, lane: ModelLimiter, call: Call) -> Flight:
        """The flight of the turn that the caller holds. A call sent without one still counts."""
        turn, now = _current_turn.get(), self._clock.monotonic()
        if turn and turn.lane is lane and not turn.flight.sent:
            flight = turn.flight
        else:
            flight = lane.take(lane.load_of(call.seat, likely_input_tokens(call)), now)
        flight.sent, flight.at = True, now
        return flight

    def release(self, turn: Permit) -> None:
        self._in_flight -= 1
        turn.lane.in_flight -= 1
        if not turn.flight.sent:
            turn.lane.give_back(turn.flight)
        if self._queues:
            self._admit()

    def close(self) -> None:
        self._set_alarm(math.inf)

    def _crowds_out(self, lane: ModelLimiter) -> bool:
        """In a daemon each model keeps a few places, so one that hangs cannot stall the others."""
        if not self._patient or len(self._lanes) == 1:
            return False
        kept = max(1, self.most // (4 * len(self._lanes)))
        owed = sum([max(0, kept - other.in_flight) for other in self._lanes.values()])
        return lane.in_flight >= kept and self._in_flight + owed >= self.most

    def _grant(self, lane: ModelLimiter, load: Load, now: float) -> Permit:
        self._in_flight += 1
        lane.in_flight += 1
        return Permit(self, lane, lane.take(load, now))

    def _admit(self) -> None:
        while self._in_flight < self.most:
            now, soonest = self._clock.monotonic(), math.inf
            for waiter, lane in self._heads():
                load = lane.load_of(waiter.seat, waiter.tokens)
                wait = math.inf if self._crowds_out(lane) else lane.wait(load, now)
                if wait < _TOO_SHORT_TO_WAIT:
                    self._queues[lane].popleft()
                    waiter.turn.set_result(self._grant(lane, load, now))
                    break
                soonest = min(soonest, now + wait)
            else:
                if soonest < self._alarm_at - _TOO_SHORT_TO_WAIT or not self._queues:
                    self._set_alarm(soonest)
                return

    def _heads(self) -> list[tuple[_Waiter, ModelLimiter]]:
        """The first waiter of each lane, the oldest first."""
        heads = []
        for lane, queue in list(self._queues.items()):
            while queue and queue[0].turn.cancelled():
                queue.popleft()
            if queue:
                heads.append((queue[0], lane))
            else:
                del self._queues[lane]
        return sorted(heads)

    def _set_alarm(self, at: float) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm_at = at
        self._alarm = None if at == math.inf else asyncio.create_task(self._ring(at))

    async def _ring(self, at: float) -> None:
        await self._clock.sleep(max(0.0, at - self._clock.monotonic()))
        self._alarm, self._alarm_at = None, math.inf
        self._admit()
