"""A fault looks the same to a client with or without a socket."""

import asyncio
import json
import ssl
import subprocess
import sys
from contextlib import asynccontextmanager
from decimal import Decimal

import httpx
import pytest
import trustme

from venire.mock import Failure, Limits, MockProvider

BODY = {"model": "m", "messages": [{"role": "user", "content": "four"}]}
PATH = "/v1/chat/completions"
pytestmark = pytest.mark.asyncio


@pytest.fixture(params=["transport", "socket"])
def connect(request):
    @asynccontextmanager
    async def connect(provider):
        if request.param == "transport":
            async with httpx.AsyncClient(
                transport=provider.transport(), base_url="http://localhost"
            ) as client:
                yield client
        else:
            with provider.serve() as url:
                async with httpx.AsyncClient(base_url=url, verify=False) as client:
                    yield client

    return connect


@pytest.mark.parametrize(
    ("kind", "error", "billed"),
    [
        ("hang", httpx.ReadTimeout, 1),
        ("cut", httpx.RemoteProtocolError, 1),
        ("disconnect", httpx.RemoteProtocolError, 1),
        ("connect_error", httpx.TransportError, 0),
    ],
)
async def test_a_broken_call_is_billed_once_the_provider_has_it(connect, kind, error, billed):
    provider = MockProvider(Failure(kind))
    async with connect(provider) as client:
        with pytest.raises(error):
            await client.post(PATH, json=BODY, timeout=0.3 if kind == "hang" else 5)
    assert (provider.bill.calls, provider.in_flight) == (billed, 0)


async def test_a_dripped_body_outlasts_a_read_timeout(connect):
    provider = MockProvider(Failure("drip", drip_seconds=0.01))
    async with connect(provider) as client:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.post(PATH, json=BODY, timeout=0.25), 0.4)
    assert provider.bill.calls == 1


async def test_error_replies_and_redirects_are_free(connect):
    provider = MockProvider()
    provider.script(Failure(503, retry_after=2), times=1)
    provider.script(Failure("redirect", location="/elsewhere"), times=1)
    async with connect(provider) as client:
        error, redirect = [await client.post(PATH, json=BODY) for _ in range(2)]
    assert (error.status_code, error.headers["retry-after"]) == (503, "2")
    assert (redirect.status_code, redirect.headers["location"]) == (307, "/elsewhere")
    assert provider.bill.usd == 0


async def test_calls_past_the_concurrency_limit_get_429(connect):
    provider = MockProvider(latency=0.3, limits=Limits(concurrent=3, retry_after=2))
    async with connect(provider) as client:
        replies = await asyncio.gather(*(client.post(PATH, json=BODY) for _ in range(5)))
    assert sorted(r.headers.get("retry-after", "") for r in replies) == ["", "", "", "2", "2"]
    assert (provider.peak_in_flight, provider.statuses[429], provider.bill.calls) == (3, 2, 3)


async def test_serves_over_tls():
    authority = trustme.CA()
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(server)
    trust = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    with MockProvider().serve(tls=server) as url:
        assert url.startswith("https://")
        assert httpx.post(url + PATH, json=BODY, verify=trust).status_code == 200


async def test_runs_as_a_process_and_reports_its_bill():
    command = [sys.executable, "-m", "venire.mock", "--latency", "0.01", "--rpm", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            usage = httpx.post(url + PATH, json=BODY).json()["usage"]
            httpx.post(url + PATH, json=BODY)
            stats = json.loads(httpx.get(url + "/mock/stats").content)
        finally:
            process.terminate()
    assert Decimal(stats["usd"]) * 10**6 == usage["prompt_tokens"] + 5 * usage["completion_tokens"]
    assert (stats["calls"], stats["rate_limited"], stats["peak_in_flight"]) == (2, 1, 1)
    assert stats["first_call_at"] < stats["last_reply_at"] < stats["last_call_at"]


async def test_a_dripped_body_is_whole_in_the_end(connect):
    async with connect(MockProvider(Failure("drip", drip_seconds=0))) as client:
        replies = [await client.post(PATH, json=BODY) for _ in range(2)]
    assert [reply.json()["model"] for reply in replies] == ["m", "m"]


async def test_a_large_request_arrives_whole(connect):
    provider, text = MockProvider(), "東京" * 500_000
    async with connect(provider) as client:
        await client.post(PATH, json=BODY | {"messages": [{"role": "user", "content": text}]})
    assert provider.calls[0].text == text


async def test_the_server_stops_while_a_call_hangs():
    provider = MockProvider(Failure("hang"))
    async with httpx.AsyncClient(verify=False) as client:
        with provider.serve() as url:
            call = asyncio.create_task(client.post(url + PATH, json=BODY))
            while not provider.in_flight:
                await asyncio.sleep(0.01)
        with pytest.raises(httpx.TransportError):
            await call
    assert provider.in_flight == 0
