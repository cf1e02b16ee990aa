"""The connections to one origin: aiohttp's pool.

httpx's own pool costs some 30 times the CPU at 64 calls in flight. Errors keep httpx's meaning:
`ConnectError`, `ConnectTimeout` and `ProxyError` say that the request never left.
"""

import ssl
import sys
from functools import cache

import aiohttp
import httpx
import yarl

from venire.transports.egress import Egress
from venire.transports.http.endpoint import HttpRequest, HttpResponse, read_response

# Many servers close an idle connection after 5 s, and a request lost in that race is forfeited.
_IDLE_SECONDS = 4
_timeout = cache(aiohttp.ClientTimeout)


class Connections:
    def __init__(
        self, egress: Egress, url: httpx.URL, proxy: httpx.URL | None, tls: ssl.SSLContext | None
    ) -> None:
        egress.check(url.host, "this endpoint")
        self._proxy = str(proxy) if proxy else None
        self._tls = tls
        self._session: aiohttp.ClientSession | None = None

    async def send(self, request: HttpRequest, most_bytes: int) -> HttpResponse:
        if _httpx_is_patched():
            return await self._send_through_httpx(request, most_bytes)
        try:
            response = await (self._session or self._open()).request(
                request.method,
                yarl.URL(str(request.url), encoded=True),
                headers=request.headers,
                data=aiohttp.BytesPayload(request.body) if request.body else None,
                allow_redirects=False,
                proxy=self._proxy,
                timeout=_timeout(connect=request.connect_seconds),
            )
        except Exception as error:  # not all that aiohttp raises is a `ClientError`
            raise _translated(error) from error
        try:
            chunks = response.content.iter_any()
            return await read_response(response.status, response.headers, chunks, most_bytes)
        except httpx.ReadError:
            raise
        except Exception as error:
            raise httpx.ReadError("the reply was cut short") from error
        finally:
            response.close()  # a connection that was read to its end is already back in the pool

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()
        self._session = None

    def _open(self) -> aiohttp.ClientSession:
        pool = aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS, ssl=self._tls or True)
        self._session = aiohttp.ClientSession(connector=pool, cookie_jar=aiohttp.DummyCookieJar())
        return self._session

    async def _send_through_httpx(self, request: HttpRequest, most_bytes: int) -> HttpResponse:
        verify = self._tls or False  # without a TLS context the origin is plain HTTP
        async with httpx.AsyncClient(verify=verify, proxy=self._proxy, trust_env=False) as client:
            response = await client.send(request.for_httpx())
        body = httpx.ByteStream(response.content)
        return await read_response(response.status_code, response.headers, body, most_bytes)


def _translated(error: Exception) -> httpx.TransportError:
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return httpx.ConnectTimeout("connecting timed out")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return httpx.ProxyError(f"the proxy answered HTTP {error.status}")
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return httpx.ProxyError("the proxy is not reachable")
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return httpx.ConnectError("its host name is not known")
    if isinstance(error, aiohttp.ClientSSLError):
        return httpx.ConnectError("the TLS handshake failed")
    if isinstance(error, aiohttp.ClientConnectorError):
        return httpx.ConnectError("no connection could be made")
    return httpx.RemoteProtocolError("the server hung up or did not answer in HTTP")


def _httpx_is_patched() -> bool:
    """Whether httpx's sending has been replaced, as by a mock. aiohttp would go around it."""
    httpcore = sys.modules.get("httpcore")
    return httpx.AsyncClient._transport_for_url.__module__ != "httpx._client" or (
        httpcore is not None
        and not httpcore.AsyncConnectionPool.handle_async_request.__module__.startswith("httpcore.")
    )
