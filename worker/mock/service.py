"""One call's way through the provider: checked, scripted, completed and billed."""

import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from http.client import responses as phrases

from venire.core import Clock
from venire.mock.bill import Bill
from venire.mock.cache import HOUR, PromptCache
from venire.mock.completion import complete, input_tokens
from venire.mock.exchange import Incoming, Json, Rejection, Response, json_response
from venire.mock.providers.base import Wire
from venire.mock.script import DEFAULT, Answer, Failure, Request, Script

MALFORMED = (KeyError, IndexError, TypeError, AttributeError)


@dataclass
class Service:
    """What live calls and batches share."""

    bill: Bill
    clock: Clock
    key: str | Mapping[str, str] | None
    models: Collection[str] | None
    record: bool
    script: Script = field(default_factory=Script)
    calls: list[Request] = field(default_factory=list)
    cache: PromptCache = field(default_factory=PromptCache)
    # The server's thread and the test's own may both be at work.
    lock: threading.RLock = field(default_factory=threading.RLock)

    def authenticate(self, wire: Wire, incoming: Incoming) -> None:
        wanted = self.key.get(wire.name) if isinstance(self.key, Mapping) else self.key
        given = wire.key(incoming)
        if not given and (wanted or wire.needs_key):
            raise wire.rejection("no_key")
        if wanted and given != wanted:
            raise wire.rejection("bad_key")
        wire.check_headers(incoming)

    def read(self, wire: Wire, incoming: Incoming, body: Json) -> Request:
        try:
            request = wire.read(incoming, body)
        except MALFORMED as error:
            raise malformed(error) from None
        request.time = self.clock.time()
        if self.record:
            self.calls.append(request)
        if self.models is not None and request.model not in self.models:
            rejection = wire.rejection("unknown_model", request.model)
            request.status = rejection.status
            raise rejection
        return request

    def answer(self, wire: Wire, request: Request, answer: Answer | Failure) -> Response:
        if isinstance(answer, Answer):
            return self._complete(wire, request, answer)
        if answer.kind in ("hang", "drip", "cut", "disconnect"):
            return spoil(self._complete(wire, request, DEFAULT), answer)
        return refuse(wire, answer, request.model)

    def _complete(self, wire: Wire, request: Request, answer: Answer) -> Response:
        caching = wire.caching(request)
        prompt = self.cache.split(request, input_tokens(request), caching)
        completion = complete(request, answer, prompt)
        hour_cache = caching is not None and caching.seconds == HOUR
        self.bill.charge(request, completion.usage, hour_cache=hour_cache)
        return json_response(wire.reply(request, completion))


def malformed(error: Exception) -> Rejection:
    return Rejection(400, f"A field of the request is missing or of the wrong type: {error}")


def spoil(response: Response, failure: Failure) -> Response:
    """The response, as the failure lets the client have it."""
    match failure.kind:
        case "hang" | "drip" | "cut" | "disconnect" | "connect_error" as mishap:
            response.mishap, response.drip_seconds = mishap, failure.drip_seconds
    return response


def refuse(wire: Wire, failure: Failure, model: str = "") -> Response:
    """The failure, with no work done behind it."""
    kind = failure.kind
    if kind == "redirect":
        return Response(307, b"", {"location": failure.location})
    if isinstance(kind, str) and kind in wire.errors:
        error = wire.rejection(kind, model)
    else:
        status = kind if isinstance(kind, int) else 504
        error = Rejection(status, phrases.get(status, "Overloaded"))
    error.message = failure.message or error.message
    return spoil(wire.error(error, failure.retry_after), failure)
