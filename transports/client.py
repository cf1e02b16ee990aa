"""The way to one seat."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import TypeVar

from venire.core import Clock
from venire.transports.backoff import RetryPolicy
from venire.transports.errors import CallError, CallErrorKind
from venire.transports.http.endpoint import Endpoint, HttpResponse
from venire.transports.limits.retries import Retries
from venire.transports.limits.scheduler import EndpointScheduler
from venire.transports.providers import Provider
from venire.transports.types import Call, Reply

T = TypeVar("T")


class ProviderClient:
    def __init__(
        self,
        provider: Provider,
        endpoint: Endpoint,
        scheduler: EndpointScheduler,
        clock: Clock,
        retry: RetryPolicy,
    ) -> None:
        self.provider = provider  # replaced when the server rejects one of its optional defaults
        self.endpoint = endpoint  # for other requests to this origin, with this key
        self._scheduler = scheduler
        self.limiter = scheduler.limiter(provider.seat)
        self._clock = clock
        self._retries = Retries(self.limiter, clock, retry)

    async def permit(self, call: Call) -> AbstractContextManager[None]:
        """Wait for room at the endpoint. Send inside the `with` block, or leave without sending."""
        return await self._scheduler.permit(self.limiter, call)

    async def send(self, call: Call, stake: float = 0) -> Reply:
        """One attempt, within the seat's timeout. Raises `CallError` when it brings no reply.

        `stake` is the part of a daily cap that is reserved for it.
        """
        provider = self.provider
        try:
            body = provider.encode(call)
        except UnicodeError:
            raise CallError(
                CallErrorKind.REJECTED, "The text holds half a surrogate pair."
            ) from None
        flight = self._scheduler.depart(self.limiter, call)
        flight.stake, answer = stake, None
        try:
            answer = await self.endpoint.request("POST", body=body)
            if not 200 <= answer.status < 300:
                raise self._error(provider, call, answer)
            reply = provider.decode(answer.body)
        except CallError as error:
            error.args = (self.endpoint.masker.line(str(error), call.text),)
            self.limiter.failed(flight, answer.headers if answer else {}, error)
            raise
        self.limiter.succeeded(flight, answer.headers, reply.usage)
        return self.endpoint.masker.reply(reply)

    async def with_retries(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Run `attempt` until it succeeds or its `CallError` is final. Others pass through."""
        return await self._retries.run(attempt)

    def _error(self, provider: Provider, call: Call, answer: HttpResponse) -> CallError:
        error = provider.error(*answer, self._clock.time())
        if error.kind in (CallErrorKind.FATAL, CallErrorKind.REJECTED):
            default = provider.rejected_default(call, answer.status, answer.body)
            if default:
                self.provider = self.provider.without(default)
                error.kind = CallErrorKind.SCHEMA_REJECTED
        return error
