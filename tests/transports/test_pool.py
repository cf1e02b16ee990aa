import asyncio
import socket
import ssl
import subprocess
import sys
from contextlib import aclosing, asynccontextmanager

import httpx
import pytest
import respx
import trustme

from transports.rig import COMPLETION, ENVIRON, KEY, ask, call, client_pool, error_of, seat
from venire import Venire
from venire.core import SetupError
from venire.mock import Failure, MockProvider
from venire.transports import CallErrorKind, Egress, Usage
from venire.transports.http.connections import _httpx_is_patched
from venire.transports.http.environment import _ssl_context, proxy_for
from venire.transports.pool import check_seat

ONLY_HERE = Egress("allow", frozenset({"127.0.0.1", "a.example"}))


async def send(url, to=None, **variables):
    to = to or seat()
    async with aclosing(client_pool(environ=ENVIRON | {"URL": url} | variables)) as pool:
        return await pool.client(to).send(call(to))


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ({"KEY": " "}, "KEY is unset or empty"),
        ({"KEY": "secret\nsecret"}, "The key in KEY"),
        ({"KEY": "“secret”"}, "The key in KEY"),
        ({"URL": ""}, "URL is unset or empty"),
        ({"URL": "secret.example:80"}, "URL must hold a URL"),
        ({"URL": "http://secret:99999"}, "URL must hold a URL"),
        ({"URL": "http://secret.example"}, "egress.hosts"),
        ({"URL": "http://a.example", "HTTP_PROXY": "secret.example:3128"}, "proxy in HTTP_PROXY"),
        ({"URL": "http://a.example", "ALL_PROXY": "socks5://secret"}, "ALL_PROXY must hold a URL"),
        ({"URL": "https://127.0.0.1", "SSL_CERT_FILE": "secret.pem"}, "SSL_CERT_FILE"),
    ],
)
def test_a_bad_variable_is_named_but_not_quoted(variables, named):
    environ, to = ENVIRON | variables, seat(egress=ONLY_HERE)
    for resolve in (client_pool(environ=environ).client, lambda to: check_seat(to, environ)):
        with pytest.raises(SetupError, match=named) as caught:
            resolve(to)
        assert "secret" not in str(caught.value)


def test_the_vendors_own_host_is_gated_too():
    with pytest.raises(SetupError, match=r"egress\.hosts"):
        check_seat(seat(egress=ONLY_HERE, endpoint_env=None), ENVIRON)


@pytest.mark.parametrize(
    ("no_proxy", "exempt"),
    [
        *[(entry, True) for entry in ("a.example", ".a.example", "*.example", "A.example:8443")],
        *[(entries, True) for entries in ("x, example", "*", "x, *")],
        *[(entry, False) for entry in ("", "b.example", "ample", "a.example:443")],
    ],
)
def test_no_proxy_names_domains_and_ports(no_proxy, exempt):
    environ = {"HTTPS_PROXY": "proxy.example", "NO_PROXY": no_proxy}
    assert (proxy_for(environ, httpx.URL("https://a.example:8443")) is None) == exempt


@pytest.mark.parametrize(
    ("host", "no_proxy", "exempt"),
    [
        *[(host, "", True) for host in ("127.0.0.1", "127.8.9.1", "[::1]", "[::ffff:127.0.0.1]")],
        *[(host, "", True) for host in ("localhost", "LOCALHOST.", "a.localhost", "0.0.0.0")],
        *[(host, "", False) for host in ("localhost.example", "mylocalhost", "127.0.0.1.example")],
        *[("10.1.2.3", entry, True) for entry in ("10.0.0.0/8", "x, 10.1.2.9/24", "10.1.2.3:80")],
        *[("10.1.2.3", entry, False) for entry in ("10.2.0.0/16", "10.1.2.3/99", "fd00::/8")],
        *[("[fd00::5]", entry, True) for entry in ("fd00::/8", "fd00::5", "[fd00::5]:80")],
        ("a.example", "0.0.0.0/0", False),
    ],
)
def test_loopback_and_the_ranges_in_no_proxy_go_direct(host, no_proxy, exempt):
    environ = {"HTTP_PROXY": "proxy.example", "NO_PROXY": no_proxy}
    assert (proxy_for(environ, httpx.URL(f"http://{host}")) is None) == exempt


@pytest.mark.asyncio
async def test_a_key_is_stripped_of_stray_whitespace():
    with MockProvider(key=KEY).serve() as url:
        assert (await send(f" {url}\n", KEY=f" {KEY}\r\n")).stop == "done"


@pytest.mark.parametrize(
    ("failure", "kind", "billed"),
    [
        ("disconnect", CallErrorKind.TRANSIENT, True),
        ("cut", CallErrorKind.TRANSIENT, True),
        ("hang", CallErrorKind.TIMEOUT, True),
        ("drip", CallErrorKind.TIMEOUT, True),
        ("redirect", CallErrorKind.FATAL, False),
    ],
)
@pytest.mark.asyncio
async def test_a_request_on_a_reused_connection_is_sent_once(failure, kind, billed):
    mock, to = MockProvider(), seat(timeout=0.5 if kind is CallErrorKind.TIMEOUT else 30)
    with mock.serve() as url:
        async with aclosing(client_pool(environ=ENVIRON | {"URL": url})) as pool:
            await ask(pool, call(seat()))
            mock.script(Failure(failure, location=f"{url}/v1/chat/completions"), times=1)
            error = await error_of(pool.client(to).send(call(to)))
            assert (error.kind, error.maybe_billed, len(mock.calls)) == (kind, billed, 2)
            assert (await ask(pool, call(seat()))).stop == "done"


@pytest.mark.asyncio
async def test_a_request_that_never_left_is_not_billed():
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))
        for listener in (closed, silent):
            url = f"https://127.0.0.1:{listener.getsockname()[1]}"
            error = await error_of(send(url, seat(timeout=0.6)))
            assert (error.kind, error.maybe_billed) == (CallErrorKind.TRANSIENT, False)
            assert "127.0.0.1" not in str(error)


@asynccontextmanager
async def tunnel(heads):
    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def connect(reader, writer):
        heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
        port = int(head.split()[1].rpartition(":")[2])
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async with await asyncio.start_server(connect, "127.0.0.1", 0) as server:
        yield f"http://user:pass@127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.mark.asyncio
async def test_a_private_authority_and_a_proxy_are_honoured(tmp_path):
    authority, tls, heads = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    authority.issue_cert("127.0.0.1", "judge.invalid").configure_cert(tls)
    authority.cert_pem.write_to_path(pem := str(tmp_path / "ca.pem"))
    with MockProvider().serve(tls=tls) as url:
        error = await error_of(send(url))
        assert (error.kind, error.maybe_billed) == (CallErrorKind.FATAL, False)
        assert "SSL_CERT_FILE" in str(error)
        async with tunnel(heads) as proxy:
            await send(url, SSL_CERT_FILE=pem, HTTPS_PROXY=proxy)
            assert heads == []
            far = url.replace("127.0.0.1", "judge.invalid")  # which the tunnel leads back here
            await send(far, SSL_CERT_FILE=pem, HTTPS_PROXY=proxy)
    assert "Proxy-Authorization: Basic dXNlcjpwYXNz" in heads[0]
    assert KEY not in heads[0]


@pytest.mark.skipif(sys.platform != "linux", reason="only OpenSSL's store can be moved for a test")
@pytest.mark.asyncio
async def test_the_systems_store_is_trusted(tmp_path, monkeypatch, request):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(pem := str(tmp_path / "ca.pem"))
    monkeypatch.setenv("SSL_CERT_FILE", pem)  # OpenSSL sees it; the pool has its own variables
    _ssl_context.cache_clear()
    request.addfinalizer(_ssl_context.cache_clear)
    with MockProvider().serve(tls=tls) as url:
        assert (await send(url)).stop == "done"


@pytest.mark.asyncio
async def test_httpxs_own_transport_carries_a_judgment_at_its_true_cost(tmp_path):
    judge = {
        "external": "allow",
        "model": "gpt-6-luna",
        "api_key_env": "KEY",
        "endpoint_env": "URL",
    }
    evaluator = {
        "id": "judge-task-completion",
        "sample_rate": 1,
        "max_usd_per_day": 1,
        "judge": judge,
    }
    mock, outcomes = MockProvider(key=KEY), []
    with mock.serve() as url:
        for number, transport in enumerate([None, httpx.AsyncHTTPTransport()]):
            venire = Venire(
                {"evals": {"evaluators": [evaluator]}},
                store=tmp_path / f"{number}.db",
                environ=ENVIRON | {"URL": url},
                transport=transport,
            )
            outcomes.append(await venire.judge({"prompt": "Hi", "response": "Hello"}))
    own, given = outcomes
    assert mock.statuses == {200: 2}
    assert given.passed
    assert given.cost_usd == own.cost_usd > 0


@pytest.mark.asyncio
async def test_a_given_transport_bills_nothing_for_what_never_left():
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)

    class WithoutHost(httpx.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            del request.headers["host"]
            return await super().handle_async_request(request)

    mock, to = MockProvider(), seat()
    for kind, context, cause in [
        (httpx.AsyncHTTPTransport, tls, "certificate is not trusted"),
        (WithoutHost, None, "refused to send"),
    ]:
        with mock.serve(tls=context) as url:
            async with kind() as transport:
                pool = client_pool(transport, environ=ENVIRON | {"URL": url})
                error = await error_of(ask(pool, call(to)))
        assert (error.kind, error.maybe_billed) == (CallErrorKind.FATAL, False)
        assert cause in str(error)
    assert mock.calls == []


@pytest.mark.asyncio
async def test_respx_is_heard_only_while_it_is_active():
    mock, to = MockProvider(), seat()
    with mock.serve() as url:
        async with aclosing(client_pool(environ=ENVIRON | {"URL": url})) as pool:
            await ask(pool, call(to))
            with respx.mock() as routes:
                routes.post(f"{url}/v1/chat/completions").respond(json=COMPLETION)
                assert (await ask(pool, call(to))).usage == Usage(10, 2)
            assert not _httpx_is_patched()
            await ask(pool, call(to))
    assert len(mock.calls) == 2


@pytest.mark.parametrize("using", ["httpcore", "httpx"])
@pytest.mark.asyncio
async def test_plain_respx_routes_receive_the_calls(using):
    mock = MockProvider()
    with mock.serve() as url, respx.mock(using=using) as routes:
        route = routes.post(f"{url}/v1/chat/completions").respond(json=COMPLETION)
        assert (await send(url)).usage == Usage(10, 2)
        with pytest.raises(AssertionError, match="not mocked"):
            await send(url, seat("claude-haiku-4-5", "anthropic"))
        assert b"Is it so?" in route.calls.last.request.content
    assert mock.calls == []


@pytest.mark.asyncio
async def test_a_fault_is_short_and_holds_neither_key_nor_endpoint():
    url = "https://user:hunter2@llm.corp.example/tenant-12345/v1?token=abcdefgh"
    echo = f"Bad key {KEY} (sk-c****6789) at {url} via LLM.corp.example:443\x1b[2J {'x' * 9000}"
    transport = httpx.MockTransport(lambda _: httpx.Response(401, json={"error": echo}))
    message = str(
        await error_of(ask(client_pool(transport, environ=ENVIRON | {"URL": url}), call(seat())))
    )
    assert message.startswith("HTTP 401: Bad key [hidden]")
    assert len(message) <= 500
    for secret in ("6789", "corp", "hunter2", "tenant", "abcdefgh", "\x1b"):
        assert secret not in message


@pytest.mark.asyncio
async def test_an_endless_reply_is_cut_off():
    async def endless():
        while True:
            yield b" " * 2**20

    client = client_pool(
        httpx.MockTransport(lambda _: httpx.Response(200, content=endless()))
    ).client
    error = await error_of(client(to := seat()).send(call(to)))
    assert error.maybe_billed
    assert "8,388,608 bytes" in str(error)


@pytest.mark.asyncio
async def test_a_sidecar_gets_its_json_at_the_url_as_given():
    seen = []

    def answer(request):
        seen.append((str(request.url), request.content, request.headers.get("authorization")))
        return httpx.Response(200, text='{"score": 1}')

    pool = client_pool(httpx.MockTransport(answer), environ={"URL": "http://localhost/a%20b/?v=1"})
    reply = await ask(pool, call(seat("nli", "sidecar", api_key_env=None), '{"a": 1}'))
    assert seen == [("http://localhost/a%20b/?v=1", b'{"a": 1}', None)]
    assert (reply.text, reply.usage) == ('{"score": 1}', Usage(0, 0))


@pytest.mark.asyncio
async def test_a_destination_keeps_its_key_to_its_own_origin():
    transport = httpx.MockTransport(lambda r: httpx.Response(202, text=r.headers["authorization"]))
    hook = client_pool(transport).endpoint(ONLY_HERE, "URL", api_key_env="KEY")
    assert (await hook.request("GET", "/v1/batches")).body.decode() == f"Bearer {KEY}"
    for elsewhere in ("http://127.0.0.1:10/", "//other.example/", "https://127.0.0.1:9/"):
        assert (await error_of(hook.request("GET", elsewhere))).kind is CallErrorKind.REJECTED


@pytest.mark.asyncio
async def test_an_error_without_a_message_is_named_by_its_kind():
    def hang_up(request):
        raise httpx.ReadError("")

    to = seat()
    error = await error_of(client_pool(httpx.MockTransport(hang_up)).client(to).send(call(to)))
    assert str(error) == "The connection broke: ReadError."


FEW_FILES = """
import asyncio, resource, sys
sys.path[:0] = sys.argv[3:]
from transports.rig import *
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 1024))
if sys.argv[2] == "command":
    from venire.cli import main as command
    try:
        command(["--help"])
    except SystemExit:
        pass
limit = resource.getrlimit(resource.RLIMIT_NOFILE)
async def main():
    pool, to = client_pool(concurrency=100, environ=ENVIRON | {"URL": sys.argv[1]}), seat()
    async def once(client):
        with await client.permit(call(to)):
            await client.send(call(to))
    await asyncio.gather(*(once(pool.client(to)) for _ in range(100)))
    await pool.aclose()
asyncio.run(main())
assert resource.getrlimit(resource.RLIMIT_NOFILE) == limit
"""


@pytest.mark.skipif(sys.platform == "win32", reason="no limit on open files")
@pytest.mark.parametrize(("caller", "raised"), [("library", False), ("command", True)])
def test_only_the_command_raises_the_file_limit_and_no_call_fails(caller, raised, pytestconfig):
    mock = MockProvider(latency=0.5 if raised else 0.05)
    with mock.serve() as url:
        arguments = [url, caller, *pytestconfig.getini("pythonpath")]
        subprocess.run([sys.executable, "-P", "-c", FEW_FILES, *arguments], check=True)
    assert mock.statuses == {200: 100}
    assert (mock.peak_in_flight > 64) == raised


@pytest.mark.parametrize("key", ["api_key_env", "endpoint_env"])
@pytest.mark.parametrize("value", ["", "not\nusable"])
def test_a_secret_typed_in_place_of_a_name_is_not_repeated(key, value):
    with pytest.raises(SetupError, match=f"variable that `{key}` names") as caught:
        check_seat(seat(**{key: "X7Q2M9SECRET"}), ENVIRON | {"X7Q2M9SECRET": value})
    assert "X7Q2" not in str(caught.value)


def test_nor_is_it_repeated_when_its_host_is_not_allowed():
    to = seat(egress=Egress("allow", frozenset()), endpoint_env="X7Q2M9SECRET")
    with pytest.raises(SetupError, match="URL in the variable that `endpoint_env` names"):
        check_seat(to, ENVIRON | {"X7Q2M9SECRET": "http://127.0.0.1"})


def test_offline_no_connection_can_be_made(monkeypatch):
    monkeypatch.setenv("VENIRE_OFFLINE", "1")
    with pytest.raises(SetupError, match="VENIRE_OFFLINE"):
        client_pool().client(seat())
    check_seat(seat(), ENVIRON)
