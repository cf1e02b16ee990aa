"""Sends one seat's calls: encode, wait for the rate limits, post, decode."""

from contextlib import AbstractContextManager, suppress

from msgspec.structs import replace

from venire.core import Clock
from venire.transports.http.endpoint import Endpoint, HttpResponse
from venire.transports.limits.retries import Retrier
from venire.transports.limits.scheduler import EndpointScheduler
from venire.transports.providers import Provider
from venire.transports.types import CUT_OFF, Call, CallError, CallErrorKind, Reply


class ProviderClient:
    def __init__(
        self, provider: Provider, endpoint: Endpoint, scheduler: EndpointScheduler, clock: Clock
    ) -> None:
        self.provider = provider  # replaced when the server rejects one of its optional defaults
        self.endpoint = endpoint  # for other requests to this origin, with this key
        self._scheduler = scheduler
        self.limiter = scheduler.limiter(provider.seat)
        self._clock = clock
        self.breaker = self.limiter.breaker
        self.with_retries = Retrier(self.breaker, clock).run

    async def permit(self, call: Call) -> AbstractContextManager[None]:
        """Wait for room at the endpoint. Send inside the `with` block, or leave without sending."""
        return await self._scheduler.permit(self.limiter, call)

    async def send(self, call: Call, cap_share: float = 0) -> Reply:
        """One attempt, within the seat's timeout. Raises `CallError` when it brings no reply.

        `cap_share` is the part of a daily cap that is reserved for it.
        """
        provider = self.provider
        try:
            body = provider.encode(call)
        except UnicodeError:
            raise CallError(
                CallErrorKind.REJECTED, "The text holds half a surrogate pair."
            ) from None
        attempt = self._scheduler.start(self.limiter, call)
        attempt.cap_share, response = cap_share, None
        try:
            response = await self.endpoint.request("POST", body=body)
            if 200 <= response.status < 300:
                reply = provider.decode(response.body)
            elif (failure := self._error(provider, call, response)).kind is CallErrorKind.TRUNCATED:
                reply = CUT_OFF
            else:
                raise failure
        except CallError as error:
            error.args = (self.endpoint.masker.line(str(error), call.text),)
            self.limiter.failed(attempt, response.headers if response else {}, error)
            raise
        self.limiter.succeeded(attempt, response.headers, reply.usage)
        if stated := response.headers.get("x-litellm-response-cost"):
            reply = _with_cost(reply, stated)
        return self.endpoint.masker.reply(reply)

    def _error(self, provider: Provider, call: Call, response: HttpResponse) -> CallError:
        error = provider.error(*response, self._clock.time())
        if error.kind in (CallErrorKind.FATAL, CallErrorKind.REJECTED):
            default = provider.rejected_default(call, response.status, response.body)
            if default:
                self.provider = self.provider.without(default)
                error.kind = CallErrorKind.SCHEMA_REJECTED
        return error


def _with_cost(reply: Reply, stated: str) -> Reply:
    with suppress(ValueError):
        if reply.usage and (reply.usage.cost_usd or 0) < float(stated) < 10**9:
            return replace(reply, usage=replace(reply.usage, cost_usd=float(stated)))
    return reply
