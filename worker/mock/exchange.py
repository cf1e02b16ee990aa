"""The mock's HTTP requests and responses, and an httpx transport that needs no socket."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Any, Literal

import anyio
import httpx
import msgspec
from anyio.lowlevel import checkpoint

from venire.core import Clock

Json = dict[str, Any]
ConnectionFault = Literal["hang", "drip", "cut", "disconnect", "connect_error"]


class HttpRequest(msgspec.Struct):
    method: str
    origin: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]  # names in lower case
    content: bytes


class MockResponse(msgspec.Struct):
    status: int
    content: bytes
    headers: dict[str, str]
    connection_fault: ConnectionFault | None = None
    drip_seconds: float = 0.0
    delay: float = 0.0
    done: Callable[[], None] = lambda: None  # the call is no longer in flight

    async def faulty_body(self, clock: Clock) -> AsyncIterator[bytes]:
        """Half of a body that is cut, or a dripped one byte by byte."""
        if self.connection_fault == "cut":
            yield self.content[: len(self.content) // 2]
            raise httpx.RemoteProtocolError("Peer closed the connection before the body ended.")
        for byte in self.content:
            yield bytes([byte])
            await clock.sleep(self.drip_seconds)


HttpHandler = Callable[[HttpRequest], MockResponse]


def json_response(body: object, status: int = 200) -> MockResponse:
    return MockResponse(status, msgspec.json.encode(body), {"content-type": "application/json"})


def json_lines(lines: Iterable[Json]) -> bytes:
    return msgspec.json.Encoder().encode_lines(list(lines))


class Rejection(Exception):
    """Ends a request with an error, which each vendor renders in its own format."""

    def __init__(
        self, status: int, message: str, *, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.param = param


def json_object(content: bytes) -> Json:
    try:
        return msgspec.json.decode(content, type=dict)
    except ValueError:
        raise Rejection(400, "The request body is not a valid JSON object.") from None


class InProcessTransport(httpx.AsyncBaseTransport):
    def __init__(self, handle: HttpHandler, clock: Clock) -> None:
        self._handle = handle
        self._clock = clock

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, content = request.url, await request.aread()
        origin = f"{url.scheme}://{url.netloc.decode()}"
        headers = dict(request.headers.items())
        incoming = HttpRequest(request.method, origin, url.path, url.params, headers, content)
        response = self._handle(incoming)
        try:
            await self._wait(response, request.extensions.get("timeout", {}).get("read"))
        finally:
            response.done()
        body = response.faulty_body(self._clock) if response.connection_fault else response.content
        return httpx.Response(response.status, headers=response.headers, content=body)

    async def _wait(self, response: MockResponse, read_timeout: float | None) -> None:
        if response.connection_fault == "connect_error":
            raise httpx.ConnectError("All connection attempts failed")
        hangs = response.connection_fault == "hang"
        if read_timeout is not None and (hangs or response.delay > read_timeout):
            await self._clock.sleep(read_timeout)
            raise httpx.ReadTimeout("Timed out")
        if hangs:
            await anyio.sleep_forever()
        await (self._clock.sleep(response.delay) if response.delay else checkpoint())
        if response.connection_fault == "disconnect":
            raise httpx.RemoteProtocolError("Server disconnected without sending a response.")
