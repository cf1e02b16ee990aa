"""Every outbound connection of one process. Nothing here is built without an `Egress`."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress

import httpx

from venire.core import Clock, SetupError
from venire.transports.client import ProviderClient
from venire.transports.egress import Egress
from venire.transports.http.endpoint import Endpoint, HttpResponse
from venire.transports.http.environment import proxy_for, read_key, read_url, trusted_certificates
from venire.transports.limits.scheduler import EndpointScheduler
from venire.transports.providers import Wire, wire_for
from venire.transports.types import Seat
from venire.transports.variables import shown_variable

__all__ = ["ClientPool", "Endpoint", "HttpResponse", "ProviderClient", "check_seat"]

_OTHER_FILES = 128  # for the store, the input and the daemon's own clients

_Origin = tuple[str, bytes]


class ClientPool:
    def __init__(
        self,
        *,
        concurrency: int,
        clock: Clock,
        transport: httpx.AsyncBaseTransport | None = None,
        environ: Mapping[str, str] = os.environ,
        patient: bool = False,
    ) -> None:
        """`patient` waits out outages and rate limits. A given `transport` stays the caller's."""
        if concurrency < 1:
            raise SetupError("The concurrency must be 1 or more.")
        self._concurrency = concurrency
        self._clock = clock
        self._transport = transport
        self._environ = environ
        self._patient = patient
        self._channels: dict[Seat, ProviderClient] = {}
        self._flows: dict[_Origin, EndpointScheduler] = {}
        self._pools: dict[_Origin, httpx.AsyncBaseTransport] = {}

    def channel(self, seat: Seat) -> ProviderClient:
        """Opens no socket. Raises `SetupError` if the seat's variables do not resolve."""
        channel = self._channels.get(seat)
        if channel is None:
            wire = wire_for(seat)
            url, key = _resolve(wire, self._environ)
            destination = self._destination(seat.egress, url, wire.headers(key), key, seat.timeout)
            channel = ProviderClient(wire, destination, self._flow(url), self._clock, self._patient)
            self._channels[seat] = channel
        return channel

    def destination(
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
        return self._destination(egress, url, headers, key, timeout)

    async def aclose(self) -> None:
        for flow in self._flows.values():
            flow.close()
        for pool in self._pools.values():
            await pool.aclose()

    def _destination(
        self,
        egress: Egress,
        url: httpx.URL,
        headers: Mapping[str, str],
        key: str | None,
        timeout: float,
    ) -> Endpoint:
        transport = self._transport or self._pool(egress, url)
        return Endpoint(transport, url, headers, [key or ""], timeout)

    def _pool(self, egress: Egress, url: httpx.URL) -> httpx.AsyncBaseTransport:
        from venire.transports.http.connections import Connections  # aiohttp is slow to import

        if os.environ.get("VENIRE_OFFLINE"):
            raise SetupError("VENIRE_OFFLINE is set, so nothing is sent. Unset it to make calls.")
        proxy = _permitted_proxy(egress, self._environ, url)
        origin = url.scheme, url.netloc
        if origin not in self._pools:
            secure = url.scheme == "https" or (proxy and proxy.scheme == "https")
            tls = trusted_certificates(self._environ) if secure else None
            self._pools[origin] = Connections(egress, url, proxy, tls)
        return self._pools[origin]

    def _flow(self, url: httpx.URL) -> EndpointScheduler:
        origin = url.scheme, url.netloc
        if origin not in self._flows:
            self._flows[origin] = EndpointScheduler(self._concurrency, self._clock, self._patient)
            if self._transport is None:
                sockets = _room_for_sockets(self._concurrency * len(self._flows))
                for flow in self._flows.values():
                    flow.most = max(1, sockets // len(self._flows))
        return self._flows[origin]


def check_seat(seat: Seat, environ: Mapping[str, str] = os.environ) -> None:
    """Raise the `SetupError` that `ClientPool.channel` would, without building a client."""
    url, _ = _resolve(wire_for(seat), environ)
    _permitted_proxy(seat.egress, environ, url)
    if url.scheme == "https":
        trusted_certificates(environ)


def _resolve(wire: Wire, environ: Mapping[str, str]) -> tuple[httpx.URL, str | None]:
    seat = wire.seat
    if seat.endpoint_env:
        url = _permitted_url(seat.egress, environ, seat.endpoint_env)
    elif wire.vendor_url:
        url = httpx.URL(wire.vendor_url)
        seat.egress.check(url.host, f"the {seat.provider} API")
    else:
        raise SetupError(
            f"`provider: {seat.provider}` has no address of its own. Add `endpoint_env`."
        )
    key = read_key(environ, seat.api_key_env) if seat.api_key_env else None
    return url.copy_with(path=wire.path(url.raw_path.decode().partition("?")[0])), key


def _permitted_url(egress: Egress, environ: Mapping[str, str], name: str) -> httpx.URL:
    url = read_url(environ, name)
    egress.check(url.host, f"the URL in {shown_variable(name, 'endpoint_env')}")
    return url


def _permitted_proxy(
    egress: Egress, environ: Mapping[str, str], url: httpx.URL
) -> httpx.URL | None:
    found = proxy_for(environ, url)
    if found is None:
        return None
    name, proxy = found
    egress.check(proxy.host, f"the proxy in {name}")
    return proxy


def _room_for_sockets(wanted: int) -> int:
    """Raise the limit on open files as far as is needed and allowed; say how many sockets fit."""
    if sys.platform == "win32":
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = wanted + _OTHER_FILES
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return wanted
    with suppress(ValueError, OSError):
        raised = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
        soft = raised
    return min(wanted, max(soft - _OTHER_FILES, soft // 4))
