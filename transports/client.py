"""The way to one seat."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import TypeVar

from venire.core import Clock
from venire.transports.errors import CallError, CallErrorKind
from venire.transports.http.endpoint import Endpoint, HttpResponse
from venire.transports.limits.retries import Retries
from venire.transports.limits.scheduler import EndpointScheduler
from venire.transports.providers import Wire
from venire.transports.types import Call, Reply

T = TypeVar("T")


class ProviderClient:
    def __init__(
        self,
        wire: Wire,
        destination: Endpoint,
        flow: EndpointScheduler,
        clock: Clock,
        patient: bool,
    ) -> None:
        self.wire = wire  # replaced when the server rejects one of its optional defaults
        self.destination = destination  # for other requests to this origin, with this key
        self._flow = flow
        self.lane = flow.lane(wire.seat)
        self._clock = clock
        self._retries = Retries(self.lane, clock, patient)

    async def turn(self, call: Call) -> AbstractContextManager[None]:
        """Wait for room at the endpoint. Send inside the `with` block, or leave without sending."""
        return await self._flow.turn(self.lane, call)

    async def send(self, call: Call, stake: float = 0) -> Reply:
        """One attempt, within the seat's timeout. Raises `CallError` when it brings no reply.

        `stake` is the part of a daily cap that is reserved for it.
        """
        wire = self.wire
        try:
            body = wire.encode(call)
        except UnicodeError:
            raise CallError(
                CallErrorKind.REJECTED, "The text holds half a surrogate pair."
            ) from None
        flight = self._flow.depart(self.lane, call)
        flight.stake, answer = stake, None
        try:
            answer = await self.destination.request("POST", body=body)
            if not 200 <= answer.status < 300:
                raise self._fault(wire, call, answer)
            reply = wire.decode(answer.body)
        except CallError as fault:
            fault.args = (self.destination.redact.line(str(fault), call.text),)
            self.lane.failed(flight, answer.headers if answer else {}, fault)
            raise
        self.lane.succeeded(flight, answer.headers, reply.usage)
        return self.destination.redact.reply(reply)

    async def with_retries(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Run `attempt` until it succeeds or its `CallError` is final. Others pass through."""
        return await self._retries.run(attempt)

    def _fault(self, wire: Wire, call: Call, answer: HttpResponse) -> CallError:
        fault = wire.fault(*answer, self._clock.time())
        if fault.kind in (CallErrorKind.FATAL, CallErrorKind.REJECTED):
            default = wire.rejected_default(call, answer.status, answer.body)
            if default:
                self.wire = self.wire.without(default)
                fault.kind = CallErrorKind.SCHEMA_REJECTED
        return fault
