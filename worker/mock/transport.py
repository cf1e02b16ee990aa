"""The way in for httpx, with no socket."""

from collections.abc import AsyncIterator

import anyio
import httpx
from anyio.lowlevel import checkpoint

from venire.core import Clock
from venire.mock.exchange import Handler, Incoming, Response


class Transport(httpx.AsyncBaseTransport):
    def __init__(self, handle: Handler, clock: Clock) -> None:
        self._handle = handle
        self._clock = clock

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, content = request.url, await request.aread()
        origin = f"{url.scheme}://{url.netloc.decode()}"
        headers = dict(request.headers.items())
        incoming = Incoming(request.method, origin, url.path, url.params, headers, content)
        response = self._handle(incoming)
        try:
            await self._wait(response, request.extensions.get("timeout", {}).get("read"))
        finally:
            response.done()
        body = self._spoiled_body(response) if response.mishap else response.content
        return httpx.Response(response.status, headers=response.headers, content=body)

    async def _wait(self, response: Response, read_timeout: float | None) -> None:
        if response.mishap == "connect_error":
            raise httpx.ConnectError("All connection attempts failed")
        hangs = response.mishap == "hang"
        if read_timeout is not None and (hangs or response.delay > read_timeout):
            await self._clock.sleep(read_timeout)
            raise httpx.ReadTimeout("Timed out")
        if hangs:
            await anyio.sleep_forever()
        await (self._clock.sleep(response.delay) if response.delay else checkpoint())
        if response.mishap == "disconnect":
            raise httpx.RemoteProtocolError("Server disconnected without sending a response.")

    async def _spoiled_body(self, response: Response) -> AsyncIterator[bytes]:
        if response.mishap == "cut":
            yield response.content[: len(response.content) // 2]
            raise httpx.RemoteProtocolError("Peer closed the connection before the body ended.")
        for byte in response.content:
            yield bytes([byte])
            await self._clock.sleep(response.drip_seconds)
