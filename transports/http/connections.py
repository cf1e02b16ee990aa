"""The connections to one origin: aiohttp's pool, writer and parser.

httpx's own pool costs some 30 times the CPU at 64 calls in flight. aiohttp's `ClientSession` would
add a sixth to a judgment's CPU, for redirects and cookies that are not wanted. Errors keep httpx's
meaning: `ConnectError`, `ConnectTimeout` and `ProxyError` say that the request never left.
"""

import asyncio
import ssl
import sys
from functools import cache

import aiohttp
import httpx
import yarl
from aiohttp.http import RawResponseMessage, StreamWriter

from venire.transports.egress import Egress
from venire.transports.http.endpoint import HttpRequest, HttpResponse, read_response

# Many servers close an idle connection after 5 s, and a request lost in that race is forfeited.
_IDLE_SECONDS = 4
_READ_AT_ONCE = 2**15


@cache
def _timeout(connect: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=connect)


class Connections:
    def __init__(
        self, egress: Egress, url: httpx.URL, proxy: httpx.URL | None, tls: ssl.SSLContext | None
    ) -> None:
        egress.check(url.host, "this endpoint")
        self._origin = f"{url.scheme}://{url.netloc.decode()}"
        # A proxy that does not tunnel is told the whole URL.
        self._before_path = self._origin if proxy and url.scheme == "http" else ""
        self._proxy = str(proxy) if proxy else None
        self._tls = tls
        self._pool: tuple[aiohttp.TCPConnector, aiohttp.ClientRequest] | None = None

    async def send(self, request: HttpRequest, most_bytes: int) -> HttpResponse:
        if _httpx_is_patched():
            return await self._send_through_httpx(request, most_bytes)
        connection = None
        try:
            connector, route = self._pool or self._open()
            connection = await connector.connect(route, [], _timeout(request.connect_seconds))
            protocol, transport = connection.protocol, connection.transport
            assert protocol is not None and transport
            protocol.set_response_params(read_until_eof=True)
            headers = route.headers.copy()  # aiohttp's defaults, and a proxy's login
            headers.update(request.headers)
            if request.body or request.method != "GET":
                headers["content-length"] = str(len(request.body))
            path = self._before_path + request.url.raw_path.decode()
            writer = StreamWriter(protocol, route.loop)
            await writer.write_headers(f"{request.method} {path} HTTP/1.1", headers)
            await writer.write(request.body, drain=False)
            writer.set_eof()
            head, body = await protocol.read()
            while head.code < 200:
                head, body = await protocol.read()
            response = await _read(head, body, most_bytes)
            if not transport.get_write_buffer_size():  # or it answered before it had read all
                connection.release()
            return response
        except httpx.ReadError:
            raise
        except Exception as error:  # not all that aiohttp raises is a `ClientError`
            raise _translated(error, is_connected=bool(connection)) from error
        finally:
            if connection:
                connection.close()

    async def aclose(self) -> None:
        if self._pool:
            await self._pool[0].close()
        self._pool = None

    def _open(self) -> tuple[aiohttp.TCPConnector, aiohttp.ClientRequest]:
        """The pool, and a request that only tells it where to connect."""
        proxy = yarl.URL(self._proxy) if self._proxy else None
        origin, loop = yarl.URL(self._origin, encoded=True), asyncio.get_running_loop()
        self._pool = (
            aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS, ssl=self._tls or True),
            aiohttp.ClientRequest("GET", origin, proxy=proxy, loop=loop),
        )
        return self._pool

    async def _send_through_httpx(self, request: HttpRequest, most_bytes: int) -> HttpResponse:
        verify = self._tls or False  # without a TLS context the origin is plain HTTP
        async with httpx.AsyncClient(verify=verify, proxy=self._proxy, trust_env=False) as client:
            response = await client.send(request.for_httpx())
        body = httpx.ByteStream(response.content)
        return await read_response(response.status_code, response.headers, body, most_bytes)


async def _read(head: RawResponseMessage, body: aiohttp.StreamReader, most: int) -> HttpResponse:
    if body.is_eof() and not body.exception() and body.total_bytes <= min(most, _READ_AT_ONCE):
        return HttpResponse(head.code, head.headers, body.read_nowait())
    try:
        return await read_response(head.code, head.headers, body.iter_any(), most)
    except httpx.ReadError:
        raise
    except Exception as error:
        raise httpx.ReadError("the reply was cut short") from error


def _translated(error: Exception, *, is_connected: bool) -> httpx.TransportError:
    if is_connected:
        return httpx.RemoteProtocolError("the server hung up or did not answer in HTTP")
    if isinstance(error, TimeoutError):
        return httpx.ConnectTimeout("connecting timed out")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return httpx.ProxyError(f"the proxy answered HTTP {error.status}")
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return httpx.ProxyError("the proxy is not reachable")
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return httpx.ConnectError("its host name is not known")
    if isinstance(error, aiohttp.ClientSSLError):
        return httpx.ConnectError("the TLS handshake failed")
    return httpx.ConnectError("no connection could be made")


def _httpx_is_patched() -> bool:
    """Whether httpx's sending has been replaced, as by a mock. aiohttp would go around it."""
    httpcore = sys.modules.get("httpcore")
    return httpx.AsyncClient._transport_for_url.__module__ != "httpx._client" or (
        httpcore is not None
        and not httpcore.AsyncConnectionPool.handle_async_request.__module__.startswith("httpcore.")
    )
