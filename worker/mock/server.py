"""Serves the mock on loopback. Built on httptools, to cost less CPU than benchmarked clients."""

import asyncio
import socket
import ssl
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import responses as phrases
from typing import cast
from urllib.parse import parse_qsl, unquote

import httptools

from venire.core import Clock
from venire.mock.exchange import HttpHandler, HttpRequest, MockResponse

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

BACKLOG = 4096


@contextmanager
def serve(
    handle: HttpHandler, clock: Clock, port: int, tls: ssl.SSLContext | None
) -> Iterator[str]:
    listener = socket.create_server(("127.0.0.1", port), backlog=BACKLOG)
    url = f"{'https' if tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}"
    loop, stop = new_event_loop(), asyncio.Event()
    sockets: set[asyncio.Transport] = set()

    async def listen() -> None:
        server = await loop.create_server(
            lambda: HttpServerProtocol(handle, clock, url, sockets),
            sock=listener,
            ssl=tls,
            backlog=BACKLOG,
        )
        await stop.wait()
        server.close()
        for left_open in list(sockets):
            left_open.abort()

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


class HttpServerProtocol(asyncio.Protocol):
    """One request at a time. The parser calls the `on_` methods."""

    def __init__(
        self, handle: HttpHandler, clock: Clock, url: str, sockets: set[asyncio.Transport]
    ) -> None:
        self._handle = handle
        self._clock = clock
        self._url = url
        self._sockets = sockets
        self._parser = httptools.HttpRequestParser(self)
        self._replying: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self._sockets.add(self._socket)

    def connection_lost(self, exc: Exception | None) -> None:
        self._sockets.discard(self._socket)
        if self._replying:
            # Not at once: a task cancelled before its first step would skip its `finally`.
            self._replying.get_loop().call_soon(self._replying.cancel)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError:
            raise  # a script's own error, which the loop logs
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._socket.close()

    def on_message_begin(self) -> None:
        self._target = b""
        self._headers: dict[str, str] = {}
        self._chunks: list[bytes] = []

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.decode().lower()] = value.decode("latin-1")

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        method, content = self._parser.get_method().decode(), b"".join(self._chunks)
        path, _, query = self._target.decode("latin-1").partition("?")
        parameters = dict(parse_qsl(query)) if query else {}
        incoming = HttpRequest(method, self._url, unquote(path), parameters, self._headers, content)
        response, keep_alive = self._handle(incoming), self._parser.should_keep_alive()
        self._replying = asyncio.create_task(self._reply(response, keep_alive))

    async def _reply(self, response: MockResponse, keep_alive: bool) -> None:
        try:
            if response.delay:
                await self._clock.sleep(response.delay)
            if response.connection_fault == "hang":
                await asyncio.Event().wait()
        finally:
            response.done()
        if self._socket.is_closing():
            return
        # An open connection cannot be refused, so connect_error drops it, as disconnect does.
        match response.connection_fault:
            case None:
                self._socket.write(_head(response) + response.content)
            case "cut":
                self._socket.write(_head(response) + response.content[: len(response.content) // 2])
            case "drip":
                await self._drip(response)
        if not keep_alive or response.connection_fault not in (None, "drip"):
            self._socket.close()

    async def _drip(self, response: MockResponse) -> None:
        self._socket.write(_head(response))
        for byte in response.content:
            await self._clock.sleep(response.drip_seconds)
            if not self._socket.is_closing():
                self._socket.write(bytes([byte]))


def _head(response: MockResponse) -> bytes:
    fields = "".join(f"{name}: {value}\r\n" for name, value in response.headers.items())
    status = f"HTTP/1.1 {response.status} {phrases.get(response.status, 'Error')}"
    return f"{status}\r\n{fields}content-length: {len(response.content)}\r\n\r\n".encode()
