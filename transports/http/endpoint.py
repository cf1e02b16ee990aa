"""One permitted origin, with the secrets that go to it and nowhere else."""

import asyncio
from base64 import b64encode
from collections.abc import AsyncIterable, Mapping
from contextlib import aclosing, suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

import httpx

from venire.transports.http.secrets import SecretMasker
from venire.transports.types import CallError, CallErrorKind, Unavailable

if TYPE_CHECKING:
    from venire.transports.credentials import CloudAuth

MOST_REPLY_BYTES = 8 * 2**20
_MOST_CONNECT_SECONDS = 10.0
_NEVER_LEFT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.PoolTimeout)


class HttpResponse(NamedTuple):
    status: int
    headers: dict[str, str]  # names in lower case
    body: bytes


class Sender(Protocol):
    """Venire's own connections. They build no `httpx.Response`, which would cost CPU."""

    async def send(self, request: httpx.Request, most_bytes: int) -> HttpResponse: ...

    async def aclose(self) -> None: ...


class Endpoint:
    """Made by `ClientPool`, which has checked its host against the `Egress`."""

    def __init__(
        self,
        transport: Sender | httpx.AsyncBaseTransport,
        url: httpx.URL,
        headers: Mapping[str, str],
        key: str | None,
        timeout: float,
        auth: "CloudAuth | None" = None,
    ) -> None:
        self._send = (
            partial(_send_through, transport)
            if isinstance(transport, httpx.AsyncBaseTransport)
            else transport.send
        )
        self._url = url.copy_with(username=None, password=None, fragment=None)
        self._headers = httpx.Headers({"content-type": "application/json", "user-agent": "venire"})
        self._headers["host"] = url.netloc.decode()
        login = ""
        if url.userinfo:
            login = b64encode(f"{url.username}:{url.password}".encode()).decode()
            self._headers["authorization"] = f"Basic {login}"
        self._headers.update(headers)
        self.masker = SecretMasker(url, [key or "", login], auth.secrets if auth else tuple)
        self._auth = auth
        self._timeout = timeout
        self._extensions = {"timeout": {"connect": min(_MOST_CONNECT_SECONDS, timeout / 2)}}

    async def request(
        self,
        method: str,
        target: str | None = None,
        *,
        body: bytes = b"",
        headers: Mapping[str, str] | None = None,
        most_bytes: int = MOST_REPLY_BYTES,
        timeout: float | None = None,
    ) -> HttpResponse:
        """One attempt under one deadline. Returns any status; raises `CallError` without one.

        `target` is a path or a URL on this origin; without one, the endpoint itself.
        """
        url = self._url if target is None else self._on_this_origin(target)
        # With `stream` httpx adds no headers of its own, and costs less CPU than with `content`.
        stream = httpx.ByteStream(body)
        request = httpx.Request(method, url, headers=self._headers, stream=stream)
        request.headers["content-length"] = str(len(body))
        request.extensions = self._extensions
        request.read()
        if headers:
            request.headers.update(headers)
        seconds = timeout or self._timeout
        if self._auth is None:
            return await self._attempt(request, most_bytes, seconds)
        # Waiting for credentials is outside the deadline, since a timeout counts as billed.
        async with aclosing(self._auth.async_auth_flow(request)) as flow:
            request = await anext(flow)
            with suppress(StopAsyncIteration):
                while True:
                    response = await self._attempt(request, most_bytes, seconds)
                    request = await flow.asend(httpx.Response(response.status))
        return response

    async def _attempt(
        self, request: httpx.Request, most_bytes: int, seconds: float
    ) -> HttpResponse:
        try:
            async with asyncio.timeout(seconds):
                return await self._send(request, most_bytes)
        except _NEVER_LEFT as error:
            raise self._unreachable(error) from None
        except (TimeoutError, httpx.TimeoutException):
            message = f"No whole reply came within {seconds:g} s. Raise `timeout` if it needs more."
            raise CallError(CallErrorKind.TIMEOUT, message, maybe_billed=True) from None
        except httpx.LocalProtocolError as error:
            message = self.masker.line(f"The transport refused to send the request: {error}.")
            raise CallError(CallErrorKind.FATAL, message) from None
        except (httpx.HTTPError, OSError) as error:
            why = str(error) or type(error).__name__
            message = self.masker.line(f"The connection broke: {why}.")
            raise CallError(CallErrorKind.TRANSIENT, message, maybe_billed=True) from None

    def _on_this_origin(self, target: str) -> httpx.URL:
        try:
            url = self._url.join(target)
            if (url.scheme, url.netloc) == (self._url.scheme, self._url.netloc):
                return url
        except (httpx.InvalidURL, ValueError):
            pass
        raise CallError(
            CallErrorKind.REJECTED, "A URL outside the endpoint's origin was not followed."
        )

    def _unreachable(self, error: Exception) -> CallError:
        if "CERTIFICATE_VERIFY_FAILED" in str(error.__cause__):
            why = "The endpoint's certificate is not trusted."
            cure = "Add a private authority to the system's store, or name it in SSL_CERT_FILE."
            return CallError(CallErrorKind.FATAL, f"{why} {cure}")
        message = f"Could not reach the endpoint: {error}. Check its address and that it is up."
        return Unavailable(CallErrorKind.TRANSIENT, self.masker.line(message))


async def _send_through(
    transport: httpx.AsyncBaseTransport, request: httpx.Request, most_bytes: int
) -> HttpResponse:
    response = await transport.handle_async_request(request)
    stream = response.stream
    assert isinstance(stream, httpx.AsyncByteStream)
    try:
        return await read_response(response.status_code, response.headers, stream, most_bytes)
    finally:
        await stream.aclose()


async def read_response(
    status: int, headers: Mapping[str, str], body: AsyncIterable[bytes], most_bytes: int
) -> HttpResponse:
    chunks, size = [], 0
    try:
        async for chunk in body:
            chunks.append(chunk)
            size += len(chunk)
            if size > most_bytes:
                raise httpx.ReadError(f"the reply passed the limit of {most_bytes:,} bytes")
    except Exception:
        if 200 <= status < 300:  # else the status says enough
            raise
    lowered = {name.lower(): text for name, text in headers.items()}
    return HttpResponse(status, lowered, b"".join(chunks))
