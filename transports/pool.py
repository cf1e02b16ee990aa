"""The clients of all seats and sinks, and their shared connections. Each needs an `Egress`."""

import os
import sys
from collections.abc import Mapping

import httpx

from venire.core import Clock, SetupError
from venire.transports.backoff import RetryPolicy
from venire.transports.client import ProviderClient
from venire.transports.credentials import CredentialPool
from venire.transports.egress import Egress
from venire.transports.http.endpoint import Endpoint, HttpResponse, Sender
from venire.transports.http.environment import (
    permitted_proxy,
    read_headers,
    read_key,
    read_url,
    trusted_certificates,
)
from venire.transports.http.secrets import shown_variable
from venire.transports.limits.scheduler import EndpointScheduler
from venire.transports.providers import Provider, provider_for
from venire.transports.types import Seat

__all__ = ["ClientPool", "Endpoint", "HttpResponse", "ProviderClient", "check_seat"]

_OTHER_FILES = 128  # for the store, the input and the daemon's own clients

# Venire's to set: they frame the request, or choose a dearer tier.
_RESERVED_HEADERS = (
    *("host", "content-length", "content-type", "content-encoding", "transfer-encoding"),
    *("x-vertex-ai-llm-shared-request-type", "x-amzn-bedrock-service-tier"),
)

_Origin = tuple[str, bytes]


class ClientPool:
    def __init__(
        self,
        *,
        concurrency: int,
        clock: Clock,
        transport: httpx.AsyncBaseTransport | None = None,
        environ: Mapping[str, str] = os.environ,
        retry: RetryPolicy = RetryPolicy.BOUNDED,
    ) -> None:
        """A given `transport` replaces Venire's own connections. Its owner closes it."""
        if concurrency < 1:
            raise SetupError("The concurrency must be 1 or more.")
        self._concurrency = concurrency
        self._clock = clock
        self._transport = transport
        self._environ = environ
        self._retry = retry
        self._credentials = CredentialPool(environ, clock, retry)
        self._clients: dict[Seat, ProviderClient] = {}
        self._schedulers: dict[_Origin, EndpointScheduler] = {}
        self._connections: dict[_Origin, Sender] = {}

    def client(self, seat: Seat) -> ProviderClient:
        """Opens no socket. Raises `SetupError` if the seat's variables do not resolve."""
        client = self._clients.get(seat)
        if client is None:
            provider = provider_for(seat)
            url, key = _resolve(provider, self._environ)
            extra = _extra_headers(provider, self._environ)
            headers = provider.headers(key) | extra
            transport = self._transport or self._connections_to(seat.egress, url)
            credentials = None
            if seat.cloud and os.environ.get("VENIRE_OFFLINE"):  # a stand-in answers
                headers["authorization"] = "Bearer made-up-token"
            elif seat.cloud:
                credentials = self._credentials.for_seat(seat, url)
            endpoint = Endpoint(transport, url, headers, key, seat.timeout, credentials)
            endpoint.masker.add_headers(extra.values())
            client = ProviderClient(provider, endpoint, self._scheduler(url), self._clock)
            self._clients[seat] = client
        return client

    def endpoint(
        self,
        egress: Egress,
        endpoint_env: str,
        *,
        api_key_env: str | None = None,
        timeout: float = 30.0,
    ) -> Endpoint:
        """A gated endpoint that is no seat, such as a webhook. Its key goes as a bearer token."""
        url = _permitted_url(egress, self._environ, endpoint_env)
        key = read_key(self._environ, api_key_env) if api_key_env else None
        headers = {"authorization": f"Bearer {key}"} if key else {}
        transport = self._transport or self._connections_to(egress, url)
        return Endpoint(transport, url, headers, key, timeout)

    async def aclose(self) -> None:
        for scheduler in self._schedulers.values():
            scheduler.close()
        for pool in self._connections.values():
            await pool.aclose()

    def _connections_to(self, egress: Egress, url: httpx.URL) -> Sender:
        from venire.transports.http.connections import Connections  # aiohttp is slow to import

        if os.environ.get("VENIRE_OFFLINE"):
            raise SetupError("VENIRE_OFFLINE is set, so nothing is sent. Unset it to make calls.")
        proxy = permitted_proxy(egress, self._environ, url)
        origin = url.scheme, url.netloc
        if origin not in self._connections:
            secure = url.scheme == "https" or (proxy and proxy.scheme == "https")
            tls = trusted_certificates(self._environ) if secure else None
            self._connections[origin] = Connections(egress, url, proxy, tls)
        return self._connections[origin]

    def _scheduler(self, url: httpx.URL) -> EndpointScheduler:
        origin = url.scheme, url.netloc
        if origin not in self._schedulers:
            self._schedulers[origin] = EndpointScheduler(
                self._concurrency, self._clock, self._retry
            )
            if self._transport is None:
                sockets = _room_for_sockets(self._concurrency * len(self._schedulers))
                for scheduler in self._schedulers.values():
                    scheduler.most = max(1, sockets // len(self._schedulers))
        return self._schedulers[origin]


def check_seat(seat: Seat, environ: Mapping[str, str] = os.environ) -> None:
    """Raise the `SetupError` that `ClientPool.client` would, without building a client."""
    provider = provider_for(seat)
    url, _ = _resolve(provider, environ)
    _extra_headers(provider, environ)
    permitted_proxy(seat.egress, environ, url)
    if url.scheme == "https":
        trusted_certificates(environ)


def _resolve(provider: Provider, environ: Mapping[str, str]) -> tuple[httpx.URL, str | None]:
    seat = provider.seat
    if seat.endpoint_env:
        url = _permitted_url(seat.egress, environ, seat.endpoint_env)
    elif provider.vendor_url:
        url = httpx.URL(provider.vendor_url)
        seat.egress.check(url.host, f"the {seat.provider} API")
    else:
        raise SetupError(
            f"`provider: {seat.provider}` has no address of its own. Add `endpoint_env`."
        )
    key = read_key(environ, seat.api_key_env) if seat.api_key_env else None
    return url.copy_with(path=provider.path(url.raw_path.decode().partition("?")[0])), key


def _extra_headers(provider: Provider, environ: Mapping[str, str]) -> dict[str, str]:
    seat = provider.seat
    if not seat.headers_env:
        return {}
    extra = read_headers(environ, seat.headers_env)
    shown = shown_variable(seat.headers_env, "headers_env")
    own = [*provider.headers(seat.api_key_env), *(["authorization"] if seat.cloud else [])]
    for name in (*_RESERVED_HEADERS, *own):
        if name in extra:
            raise SetupError(f"Venire sets the header `{name}` itself. Take it out of {shown}.")
    if not all(extra.values()):
        raise SetupError(f"A header in {shown} has no value. Give it one, or take it out.")
    return extra


def _permitted_url(egress: Egress, environ: Mapping[str, str], name: str) -> httpx.URL:
    url = read_url(environ, name)
    egress.check(url.host, f"the URL in {shown_variable(name, 'endpoint_env')}")
    return url


def _room_for_sockets(wanted: int) -> int:
    """How many sockets the limit on open files allows. Only the command line raises that limit."""
    if sys.platform == "win32":
        return wanted
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit == resource.RLIM_INFINITY:
        return wanted
    return min(wanted, max(limit - _OTHER_FILES, limit // 4))
