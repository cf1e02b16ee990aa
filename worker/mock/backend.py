"""Authenticates, parses, answers and bills one call, whether live or in a batch."""

import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from http.client import responses as phrases

from venire.core import Clock
from venire.mock.bill import Bill
from venire.mock.completion import HOUR, PromptCache, complete, input_tokens
from venire.mock.exchange import HttpRequest, Json, MockResponse, Rejection, json_response
from venire.mock.providers.base import MockVendor
from venire.mock.script import DEFAULT, Answer, Failure, Request, Script

MALFORMED = (KeyError, IndexError, TypeError, AttributeError)


@dataclass
class Backend:
    """The state that live calls and batches share."""

    bill: Bill
    clock: Clock
    key: str | Mapping[str, str] | None
    models: Collection[str] | None
    record: bool
    script: Script = field(default_factory=Script)
    calls: list[Request] = field(default_factory=list)
    cache: PromptCache = field(default_factory=PromptCache)
    # The server's thread and the test's own may both use it.
    lock: threading.RLock = field(default_factory=threading.RLock)

    def authenticate(self, vendor: MockVendor, incoming: HttpRequest) -> None:
        wanted = self.key.get(vendor.name) if isinstance(self.key, Mapping) else self.key
        given = vendor.key(incoming)
        if not given and (wanted or vendor.needs_key):
            raise vendor.rejection("no_key")
        if wanted and given != wanted:
            raise vendor.rejection("bad_key")
        vendor.check_headers(incoming)

    def read(self, vendor: MockVendor, incoming: HttpRequest, body: Json) -> Request:
        try:
            request = vendor.read(incoming, body)
        except MALFORMED as error:
            raise malformed(error) from None
        request.time = self.clock.time()
        if self.record:
            self.calls.append(request)
        if self.models is not None and request.model not in self.models:
            rejection = vendor.rejection("unknown_model", request.model)
            request.status = rejection.status
            raise rejection
        return request

    def answer(
        self, vendor: MockVendor, request: Request, answer: Answer | Failure
    ) -> MockResponse:
        if isinstance(answer, Answer):
            return self._complete(vendor, request, answer)
        if answer.kind in ("hang", "drip", "cut", "disconnect"):
            return with_connection_fault(self._complete(vendor, request, DEFAULT), answer)
        return error_response(vendor, answer, request.model)

    def _complete(self, vendor: MockVendor, request: Request, answer: Answer) -> MockResponse:
        request.flex &= answer.flex
        caching = vendor.caching(request)
        prompt = self.cache.split(request, input_tokens(request), caching)
        completion = complete(request, answer, prompt)
        hour_cache = caching is not None and caching.seconds == HOUR
        self.bill.charge(request, completion.usage, hour_cache=hour_cache)
        return json_response(vendor.reply(request, completion))


def malformed(error: Exception) -> Rejection:
    return Rejection(400, f"A field of the request is missing or of the wrong type: {error}")


def with_connection_fault(response: MockResponse, failure: Failure) -> MockResponse:
    """Mark the response with the failure, if that is a fault of the connection."""
    match failure.kind:
        case "hang" | "drip" | "cut" | "disconnect" | "connect_error" as connection_fault:
            response.connection_fault = connection_fault
            response.drip_seconds = failure.drip_seconds
    return response


def error_response(vendor: MockVendor, failure: Failure, model: str = "") -> MockResponse:
    """The response to a failure that is not billed."""
    kind = failure.kind
    if kind == "redirect":
        return MockResponse(307, b"", {"location": failure.location})
    if isinstance(kind, str) and kind in vendor.errors:
        error = vendor.rejection(kind, model)
    else:
        status = kind if isinstance(kind, int) else 504
        error = Rejection(status, phrases.get(status, "Overloaded"))
    error.message = failure.message or error.message
    return with_connection_fault(vendor.error(error, failure.retry_after), failure)
