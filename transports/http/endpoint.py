"""One permitted origin, with the secrets that go to it and nowhere else."""

import asyncio
from base64 import b64encode
from collections.abc import AsyncIterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

import httpx
import msgspec
from msgspec.structs import replace

from venire.transports.http.secrets import SecretMasker
from venire.transports.types import CallError, CallErrorKind, Unavailable

if TYPE_CHECKING:
    from venire.transports.credentials.renewal import Credentials

MOST_REPLY_BYTES = 8 * 2**20
_MOST_CONNECT_SECONDS = 10.0
_NEVER_LEFT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.PoolTimeout)


class HttpRequest(msgspec.Struct, frozen=True, gc=False):
    method: str
    url: httpx.URL
    headers: dict[str, str]  # names in lower case
    body: bytes
    connect_seconds: float

    def with_headers(self, more: Mapping[str, str]) -> "HttpRequest":
        return replace(self, headers=self.headers | _lowered(more))

    def for_httpx(self) -> httpx.Request:
        # With `stream` httpx adds no headers of its own.
        request = httpx.Request(
            self.method,
            self.url,
            headers={**self.headers, "content-length": str(len(self.body))},
            stream=httpx.ByteStream(self.body),
            extensions={"timeout": {"connect": self.connect_seconds}},
        )
        request.read()
        return request


class HttpResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]  # finds a name in any case
    body: bytes


class Sender(Protocol):
    """Venire's own connections. They spare the CPU that httpx's own objects cost."""

    async def send(self, request: HttpRequest, most_bytes: int) -> HttpResponse: ...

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
        credentials: "Credentials | None" = None,
    ) -> None:
        self._send = (
            partial(_send_through, transport)
            if isinstance(transport, httpx.AsyncBaseTransport)
            else transport.send
        )
        self._url = url.copy_with(username=None, password=None, fragment=None)
        self._headers = {"content-type": "application/json", "user-agent": "venire"}
        self._headers["host"] = url.netloc.decode()
        login = ""
        if url.userinfo:
            login = b64encode(f"{url.username}:{url.password}".encode()).decode()
            self._headers["authorization"] = f"Basic {login}"
        self._headers |= _lowered(headers)
        tokens = (lambda: credentials.secrets) if credentials else tuple
        self.masker = SecretMasker(url, [key or "", login], tokens)
        self._credentials = credentials
        self._timeout = timeout
        self._connect_seconds = min(_MOST_CONNECT_SECONDS, timeout / 2)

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
        request = HttpRequest(method, url, self._headers, body, self._connect_seconds)
        if headers:
            request = request.with_headers(headers)
        seconds = timeout or self._timeout
        if self._credentials is None:
            return await self._attempt(request, most_bytes, seconds)
        for _ in range(2):  # a refused credential may have been revoked or have expired early
            # Waiting for credentials is outside the deadline, since a timeout counts as billed.
            credential = await self._credentials.current()
            signed = request.with_headers(credential.sign(request))
            response = await self._attempt(signed, most_bytes, seconds)
            # AWS answers an expired token with 403.
            if response.status not in (401, 403) or not self._credentials.reject(credential):
                break
        return response

    async def _attempt(self, request: HttpRequest, most_bytes: int, seconds: float) -> HttpResponse:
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
    transport: httpx.AsyncBaseTransport, request: HttpRequest, most_bytes: int
) -> HttpResponse:
    response = await transport.handle_async_request(request.for_httpx())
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
    return HttpResponse(status, headers, b"".join(chunks))


def _lowered(headers: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): text for name, text in headers.items()}
