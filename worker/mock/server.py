"""Serves the mock on loopback, from a thread of its own."""

import socket
import ssl
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial

import anyio
import httpx
from aiohttp import web
from anyio.from_thread import start_blocking_portal

from venire.core import Clock
from venire.mock.exchange import HttpHandler, HttpRequest

BACKLOG = 4096


@contextmanager
def serve(
    handle: HttpHandler, clock: Clock, port: int, tls: ssl.SSLContext | None
) -> Iterator[str]:
    listener = socket.create_server(("127.0.0.1", port), backlog=BACKLOG)
    url = f"{'https' if tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}"

    @asynccontextmanager
    async def listening() -> AsyncIterator[None]:
        reply = partial(_reply, handle, clock, url)
        server = web.Server(reply, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.01)  # a hung call is not waited for
        await runner.setup()
        try:
            await web.SockSite(runner, listener, ssl_context=tls, backlog=BACKLOG).start()
            yield
        finally:
            await runner.cleanup()

    with (
        start_blocking_portal(backend_options={"use_uvloop": sys.platform != "win32"}) as portal,
        portal.wrap_async_context_manager(listening()),
    ):
        yield url


async def _reply(
    handle: HttpHandler, clock: Clock, origin: str, request: web.BaseRequest
) -> web.StreamResponse:
    headers = {name.lower(): value for name, value in request.headers.items()}
    content = await request.content.read()
    response = handle(
        HttpRequest(request.method, origin, request.path, request.query, headers, content)
    )
    try:
        if response.delay:
            await clock.sleep(response.delay)
        if response.connection_fault == "hang":
            await anyio.sleep_forever()
    finally:
        response.done()
    if not response.connection_fault:
        return web.Response(status=response.status, headers=response.headers, body=response.content)
    stream = web.StreamResponse(status=response.status, headers=response.headers)
    stream.content_length = len(response.content)
    with suppress(httpx.RemoteProtocolError):  # the body is cut
        if response.connection_fault in ("cut", "drip"):
            await stream.prepare(request)
            async for part in response.faulty_body(clock):
                await stream.write(part)
            return stream
    # An open connection cannot be refused, so connect_error drops it, as disconnect does.
    request.protocol.force_close()
    return stream
