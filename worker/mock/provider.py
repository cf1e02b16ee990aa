"""The mock provider: its settings, its counters, and its routing."""

import ssl
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from functools import partial

import httpx

from venire.core import Clock
from venire.mock.backend import Backend
from venire.mock.batch import ROUTES, MockBatches
from venire.mock.bill import Amount, Bill, MockPrice
from venire.mock.exchange import (
    HttpRequest,
    InProcessTransport,
    Json,
    MockResponse,
    Rejection,
    json_object,
    json_response,
)
from venire.mock.limits import Limits, MockRateLimiter
from venire.mock.providers import VENDORS, find_vendor
from venire.mock.providers.base import MockVendor
from venire.mock.script import Request, Responder, Rule

STATS_PATH = "/mock/stats"


class MockProvider:
    """Answers as the model vendors, the three clouds, local servers and sidecars do.

    responder: the default answer, or a function from a request to an answer.
    prices: USD per million tokens in and out, by model; else 1 and 5, and a sidecar is free.
    key: the one key accepted, or one for each vendor; by default any key will do.
    models: the models that exist; by default all do.
    latency: seconds before each reply, or a function from the request to seconds.
    record: keep each request in `calls`.
    """

    def __init__(
        self,
        responder: Responder | None = None,
        *,
        prices: Mapping[str, MockPrice | tuple[Amount, Amount]] | None = None,
        key: str | Mapping[str, str] | None = None,
        models: Collection[str] | None = None,
        latency: float | Callable[[Request], float] = 0.0,
        limits: Limits | None = None,
        clock: Clock | None = None,
        record: bool = True,
    ) -> None:
        self.clock = clock or Clock()
        self.latency = latency
        self._backend = Backend(Bill(prices or {}), self.clock, key, models, record)
        self.batches = MockBatches(self._backend)
        self.calls = self._backend.calls  # every well-formed call, answered or not
        self.statuses: Counter[int] = Counter()  # of live calls
        self.in_flight = 0
        self.peak_in_flight = 0
        self.first_call_at: float | None = None
        self.last_call_at: float | None = None
        self.last_reply_at: float | None = None
        now = self.clock.monotonic()
        self._limiters = {name: MockRateLimiter(limits or Limits(), now) for name in VENDORS}
        if responder is not None:
            self.script(responder)

    @property
    def bill(self) -> Bill:
        self.batches.finish_due()
        return self._backend.bill

    def script(
        self,
        responder: Responder,
        *,
        model: str | None = None,
        containing: str | None = None,
        times: int | None = None,
    ) -> None:
        """Answers the calls to `model` (a name or a glob) whose prompt holds `containing`.

        True and False are verdicts, as are a score, "A", "B" and "tie". Another string is the
        model's text, and a dict its JSON. Answer and Failure say more. A function returns any of
        these, or None to leave the call to other rules.

        Rules with `times` are played first, in order. Of the others, the latest wins.
        """
        with self._backend.lock:
            self._backend.script.add(Rule(responder, model, containing, times))

    def clear_script(self) -> None:
        with self._backend.lock:
            self._backend.script.rules.clear()

    def transport(self) -> httpx.AsyncBaseTransport:
        """Answers any host in this process, with no socket."""
        return InProcessTransport(self.handle, self.clock)

    def serve(
        self, *, port: int = 0, tls: ssl.SSLContext | None = None
    ) -> AbstractContextManager[str]:
        """Serves on loopback from a thread, and gives the URL.

        `{url}/{vendor}` stands for that vendor's origin: `{url}/mistral/v1/chat/completions`,
        `{url}/azure/openai/v1/chat/completions`. With no such prefix, chat completions are
        answered as a local server would.
        """
        from venire.mock.server import serve

        return serve(self.handle, self.clock, port, tls)

    def stats(self) -> Json:
        """The bill and the counters, as served at /mock/stats."""
        with self._backend.lock:
            return {
                "usd": self.bill.usd,
                "usd_by_model": self.bill.by_model,
                "usd_by_day": self.bill.by_day,
                "tokens": dict(self.bill.tokens),
                "calls": self.statuses.total(),
                "billed_calls": self.bill.calls,
                "rate_limited": self.statuses[429],
                "limited_tokens": sum(
                    each.buckets["tokens"].taken
                    for each in self._limiters.values()
                    if "tokens" in each.buckets
                ),
                "statuses": dict(self.statuses),
                "peak_in_flight": self.peak_in_flight,
                "first_call_at": self.first_call_at,
                "last_call_at": self.last_call_at,
                "last_reply_at": self.last_reply_at,
            }

    def handle(self, incoming: HttpRequest) -> MockResponse:
        """Decides and bills at once. The caller delivers the response, then calls its `done`."""
        if incoming.path == STATS_PATH:
            return json_response(self.stats())
        vendor = find_vendor(incoming)
        with self._backend.lock:
            if incoming.method != "POST" or not vendor.route.search(incoming.path):
                routes = ROUTES.get(vendor.name)
                found = routes(self.batches, vendor, incoming).handle() if routes else None
                return found or vendor.error(Rejection(404, "Not found"))
            self.last_call_at = self.clock.time()
            if self.first_call_at is None:
                self.first_call_at = self.last_call_at
            try:
                response = self._call(vendor, incoming)
            except Rejection as rejection:
                response = vendor.error(rejection)
            self.statuses[response.status] += 1
            return response

    def _call(self, vendor: MockVendor, incoming: HttpRequest) -> MockResponse:
        self._backend.authenticate(vendor, incoming)
        request = self._backend.read(vendor, incoming, json_object(incoming.content))
        limiter = self._limiters[vendor.name]
        tokens = vendor.limited_tokens(request) if "tokens" in limiter.buckets else 0
        if hit := limiter.admit(tokens, self.clock.monotonic()):
            response = vendor.error(Rejection(429, f"Rate limit reached for {hit[0]}."), hit[1])
        else:
            response = self._backend.answer(vendor, request, self._backend.script.answer(request))
            response.delay = self.latency(request) if callable(self.latency) else self.latency
            response.done = partial(self._end_call, limiter)
            limiter.in_flight += 1
            self.in_flight += 1
            self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        response.headers |= vendor.limit_headers(limiter.buckets, request.time)
        request.status = response.status
        return response

    def _end_call(self, limiter: MockRateLimiter) -> None:
        with self._backend.lock:
            limiter.in_flight -= 1
            self.in_flight -= 1
            self.last_reply_at = self.clock.time()
