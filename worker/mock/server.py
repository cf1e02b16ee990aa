"""The way in over a loopback socket."""

import asyncio
import socket
import ssl
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from aiohttp import web

from venire.mock.exchange import Handler, Incoming, Response
from venire.transports import Clock

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop


@contextmanager
def serve(handle: Handler, clock: Clock, port: int, tls: ssl.SSLContext | None) -> Iterator[str]:
    listener = socket.create_server(("127.0.0.1", port), backlog=4096)
    url = f"{'https' if tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}"
    loop, stop = new_event_loop(), asyncio.Event()

    async def listen() -> None:
        answer = partial(_answer, handle, clock, url)
        server = web.Server(answer, access_log=None, handler_cancellation=True)
        runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await runner.setup()
        await web.SockSite(runner, listener, ssl_context=tls, backlog=4096).start()
        await stop.wait()
        await runner.cleanup()

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(listen())

    thread = threading.Thread(target=run, name="venire-mock", daemon=True)
    thread.start()
    try:
        yield url
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()


async def _answer(
    handle: Handler, clock: Clock, url: str, request: web.BaseRequest
) -> web.StreamResponse:
    content = await request.content.read()
    response = handle(
        Incoming(request.method, url, request.path, request.query, request.headers, content)
    )
    try:
        if response.delay:
            await clock.sleep(response.delay)
        if response.mishap:
            return await _spoil(request, response, clock)
    finally:
        response.done()
    return web.Response(status=response.status, headers=response.headers, body=response.content)


async def _spoil(request: web.BaseRequest, response: Response, clock: Clock) -> web.StreamResponse:
    """A connection that is already open cannot be refused, so connect_error drops it too."""
    stream = web.StreamResponse(status=response.status, headers=response.headers)
    stream.content_length = len(response.content)
    with suppress(ConnectionError):
        if response.mishap == "hang":
            await asyncio.Event().wait()
        elif response.mishap == "cut":
            await stream.prepare(request)
            await stream.write(response.content[: len(response.content) // 2])
        elif response.mishap == "drip":
            await stream.prepare(request)
            for byte in response.content:
                await stream.write(bytes([byte]))
                await clock.sleep(response.drip_seconds)
    if request.transport:
        request.transport.close()
    return stream
