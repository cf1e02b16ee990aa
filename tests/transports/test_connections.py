"""What aiohttp's session would see to, since `Connections` uses its parts directly."""

import asyncio
import gzip
import re
from contextlib import aclosing, asynccontextmanager

import httpx
import pytest

from venire.transports import Egress
from venire.transports.http.connections import Connections
from venire.transports.http.endpoint import HttpRequest

pytestmark = pytest.mark.asyncio


def reply(body=b"ok", status=b"200 OK", headers=b""):
    return b"HTTP/1.1 %s\r\n%sContent-Length: %d\r\n\r\n%s" % (status, headers, len(body), body)


class Server:
    """Gives its replies in turn. It never reads a large body."""

    def __init__(self, replies):
        self.replies, self.heads, self.writers = list(replies), [], []
        self.asked, self.hung_up = asyncio.Event(), asyncio.Event()

    async def serve(self, reader, writer):
        self.writers.append(writer)
        try:
            while True:
                self.heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
                self.asked.set()
                writer.write(self.replies.pop(0))
                if (size := int(re.search(r"(?i)content-length: (\d+)", head)[1])) > 1000:
                    return
                await reader.readexactly(size)
        except asyncio.IncompleteReadError:
            self.hung_up.set()


@asynccontextmanager
async def talking(*replies, as_proxy=False):
    server = Server(replies)
    async with await asyncio.start_server(server.serve, "127.0.0.1", 0) as listener:
        address = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        url = httpx.URL(f"http://{'judge.invalid' if as_proxy else address}/v1?a=%20")
        proxy = httpx.URL(f"http://user:pass@{address}") if as_proxy else None
        async with aclosing(Connections(Egress("allow"), url, proxy, None)) as connections:

            async def send(body=b"{}", most=1000):
                request = HttpRequest("POST", url, {}, body, 5)
                return await asyncio.wait_for(connections.send(request, most), 10)

            yield server, send
        for writer in server.writers:
            writer.transport.abort()


async def test_a_plain_proxy_gets_the_whole_url_and_its_login_on_a_reused_connection():
    async with talking(reply(), reply(), as_proxy=True) as (server, send):
        assert [(await send()).body for _ in range(2)] == [b"ok", b"ok"]
    assert len(server.writers) == 1
    for head in server.heads:
        assert head.startswith("POST http://judge.invalid/v1?a=%20 HTTP/1.1")
        assert "Proxy-Authorization: Basic dXNlcjpwYXNz" in head


async def test_an_interim_reply_is_skipped_and_the_limit_holds_after_decompression():
    small, large = (
        reply(gzip.compress(b"a" * size), headers=b"Content-Encoding: gzip\r\n")
        for size in (1000, 1001)
    )
    async with talking(b"HTTP/1.1 103 Early Hints\r\n\r\n" + small, large, reply()) as (_, send):
        assert (await send()).body == b"a" * 1000
        with pytest.raises(httpx.ReadError, match="limit of 1,000"):
            await send()
        assert (await send()).body == b"ok"


async def test_a_connection_that_answered_before_reading_the_body_is_not_reused():
    async with talking(reply(status=b"413 Too Large"), reply()) as (server, send):
        assert (await send(bytes(2**25))).status == 413
        assert (await send()).status == 200
    assert len(server.writers) == 2


async def test_a_cancelled_call_closes_its_connection():
    async with talking(b"", reply()) as (server, send):
        sending = asyncio.create_task(send())
        await server.asked.wait()
        sending.cancel()
        await asyncio.wait_for(server.hung_up.wait(), 10)
        assert (await send()).body == b"ok"
