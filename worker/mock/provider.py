"""The mock provider: its settings, its counters, and the routes behind every way in."""

import ssl
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from functools import partial

import httpx

from venire.core import Clock
from venire.mock.batch import ROUTES, Batches
from venire.mock.bill import Amount, Bill, Price
from venire.mock.exchange import Incoming, Json, Rejection, Response, json_object, json_response
from venire.mock.limits import Allowance, Limits
from venire.mock.providers import WIRES, find_wire
from venire.mock.providers.base import Wire
from venire.mock.script import Request, Responder, Rule
from venire.mock.service import Service
from venire.mock.transport import Transport

STATS_PATH = "/mock/stats"


class MockProvider:
    """Answers as Anthropic, OpenAI, Azure, Mistral, Gemini, local servers and sidecars do.

    responder: the standing answer, or a function from a request to an answer.
    prices: USD per million tokens in and out, by model; else 1 and 5, and a sidecar is free.
    key: the one key accepted, or one for each wire; by default any key will do.
    models: the models that exist; by default all do.
    latency: seconds before each reply, or a function from the request to seconds.
    record: keep each request in `calls`.
    """

    def __init__(
        self,
        responder: Responder | None = None,
        *,
        prices: Mapping[str, Price | tuple[Amount, Amount]] | None = None,
        key: str | Mapping[str, str] | None = None,
        models: Collection[str] | None = None,
        latency: float | Callable[[Request], float] = 0.0,
        limits: Limits | None = None,
        clock: Clock | None = None,
        record: bool = True,
    ) -> None:
        self.clock = clock or Clock()
        self.latency = latency
        self._service = Service(Bill(prices or {}), self.clock, key, models, record)
        self.batches = Batches(self._service)
        self.calls = self._service.calls  # every well-formed call, answered or not
        self.statuses: Counter[int] = Counter()  # of live calls
        self.in_flight = 0
        self.peak_in_flight = 0
        self.first_call_at: float | None = None
        self.last_call_at: float | None = None
        self.last_reply_at: float | None = None
        now = self.clock.monotonic()
        self._allowances = {name: Allowance(limits or Limits(), now) for name in WIRES}
        if responder is not None:
            self.script(responder)

    @property
    def bill(self) -> Bill:
        self.batches.finish_due()
        return self._service.bill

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
        with self._service.lock:
            self._service.script.add(Rule(responder, model, containing, times))

    def clear_script(self) -> None:
        with self._service.lock:
            self._service.script.clear()

    def transport(self) -> httpx.AsyncBaseTransport:
        """Answers any host in this process, with no socket."""
        return Transport(self.handle, self.clock)

    def serve(
        self, *, port: int = 0, tls: ssl.SSLContext | None = None
    ) -> AbstractContextManager[str]:
        """Serves on loopback from a thread, and gives the URL.

        `{url}/{wire}` stands for that vendor's origin: `{url}/mistral/v1/chat/completions`,
        `{url}/azure/openai/v1/chat/completions`. With no such prefix, chat completions are
        answered as a local server would.
        """
        from venire.mock.server import serve

        return serve(self.handle, self.clock, port, tls)

    def stats(self) -> Json:
        """The bill and the counters, as served at /mock/stats."""
        with self._service.lock:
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
                    for each in self._allowances.values()
                    if "tokens" in each.buckets
                ),
                "statuses": dict(self.statuses),
                "peak_in_flight": self.peak_in_flight,
                "first_call_at": self.first_call_at,
                "last_call_at": self.last_call_at,
                "last_reply_at": self.last_reply_at,
            }

    def handle(self, incoming: Incoming) -> Response:
        """Decides and bills at once. The caller plays the response out, then calls its `done`."""
        if incoming.path == STATS_PATH:
            return json_response(self.stats())
        wire = find_wire(incoming)
        with self._service.lock:
            if incoming.method != "POST" or not wire.route.search(incoming.path):
                routes = ROUTES.get(wire.name)
                found = routes(self.batches, wire, incoming).handle() if routes else None
                return found or wire.error(Rejection(404, "Not found"))
            self.last_call_at = self.clock.time()
            if self.first_call_at is None:
                self.first_call_at = self.last_call_at
            try:
                response = self._call(wire, incoming)
            except Rejection as rejection:
                response = wire.error(rejection)
            self.statuses[response.status] += 1
            return response

    def _call(self, wire: Wire, incoming: Incoming) -> Response:
        self._service.authenticate(wire, incoming)
        request = self._service.read(wire, incoming, json_object(incoming.content))
        allowance = self._allowances[wire.name]
        tokens = wire.limited_tokens(request) if "tokens" in allowance.buckets else 0
        if met := allowance.admit(tokens, self.clock.monotonic()):
            response = wire.error(Rejection(429, f"Rate limit reached for {met[0]}."), met[1])
        else:
            response = self._service.answer(wire, request, self._service.script.answer(request))
            response.delay = self.latency(request) if callable(self.latency) else self.latency
            response.done = partial(self._leave, allowance)
            allowance.in_flight += 1
            self.in_flight += 1
            self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        response.headers |= wire.limit_headers(allowance.buckets, request.time)
        request.status = response.status
        return response

    def _leave(self, allowance: Allowance) -> None:
        with self._service.lock:
            allowance.in_flight -= 1
            self.in_flight -= 1
            self.last_reply_at = self.clock.time()
