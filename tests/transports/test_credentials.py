"""The clouds' real credential libraries, against token services on loopback."""

import asyncio
import json
import os
import sys
from contextlib import aclosing, asynccontextmanager
from types import SimpleNamespace

import httpx
import pytest
from clouds import AWS_KEYS, is_signed, signed_in
from receiver import receiving

from transports.rig import ask, call, client_pool, error_of, seat
from venire.core import SetupError
from venire.mock import Failure, MockProvider
from venire.testing.sandbox import TurnableClock
from venire.transports import CallErrorKind, Egress, RetryPolicy
from venire.transports.credentials import renewal
from venire.transports.http.environment import token_proxy
from venire.transports.http.secrets import SecretMasker
from venire.transports.types import Reply, Unavailable

ONLY_HERE = Egress("allow", frozenset({"127.0.0.1"}))
SEATS = {
    "aws": ("us.amazon.nova-lite-v1:0", "bedrock", {"region": "eu-west-1"}),
    "google": ("gemini-3.5-flash-lite", "vertex", {"project": "my-project"}),
    "azure": ("gpt-6-luna", "azure", {}),
}
OAUTH = ["google", "azure"]
CONVERSED = {"output": {"message": {"content": [{"text": "{}"}]}}, "stopReason": "end_turn"}


def cloud_seat(cloud, **more):
    model, provider, place = SEATS[cloud]
    usual = {"model": model, "provider": provider, "egress": ONLY_HERE, **place}
    return seat(api_key_env=None, cloud=cloud, **usual | more)


@pytest.fixture
def rig(tmp_path, monkeypatch):
    @asynccontextmanager
    async def rig(cloud, retry=RetryPolicy.UNTIL_RECOVERED, **variables):
        mock, clock, to = MockProvider(), TurnableClock(), cloud_seat(cloud)
        with signed_in(cloud, tmp_path, monkeypatch) as service:
            environ = {**os.environ, "URL": "http://127.0.0.1:9", **variables}
            pool = client_pool(mock.transport(), 64, environ, clock, retry=retry)

            async def send(to=to):
                await pool.client(to).send(call(to))
                return mock.calls[-1].headers["authorization"]

            async with aclosing(pool):
                yield SimpleNamespace(
                    mock=mock, clock=clock, service=service, pool=pool, send=send, seat=to
                )

    return rig


async def until(condition):
    async with asyncio.timeout(30):
        while not await condition():
            await asyncio.sleep(0.01)


def test_the_check_of_signatures_agrees_with_awss_own_example():
    headers = {
        "host": "example.amazonaws.com",
        "x-amz-date": "20150830T123600Z",
        "authorization": "AWS4-HMAC-SHA256 "
        "Credential=AKIDEXAMPLE/20150830/us-east-1/service/aws4_request, "
        "SignedHeaders=host;x-amz-date, "
        "Signature=5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31",
    }
    secret = "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY"
    assert is_signed("GET", "/", headers, b"", secret)
    assert not is_signed("GET", "/", headers, b"x", secret)


@pytest.mark.parametrize(
    ("model", "in_path"),
    [
        ("us.amazon.nova-lite-v1:0", "us.amazon.nova-lite-v1:0"),
        ("arn:aws:bedrock:eu-west-1:1:profile/a1", "arn:aws:bedrock:eu-west-1:1:profile%2Fa1"),
    ],
)
@pytest.mark.parametrize("session", [{}, {"AWS_SESSION_TOKEN": "made/up+session=="}])
@pytest.mark.asyncio
async def test_the_signature_fits_the_bytes_on_the_wire(monkeypatch, model, in_path, session):
    for name, value in (AWS_KEYS | session).items():
        monkeypatch.setenv(name, value)
    with receiving() as bedrock:
        bedrock.answer = lambda post: (200, {}, json.dumps(CONVERSED).encode())
        async with aclosing(client_pool(environ={"URL": bedrock.url})) as pool:
            await ask(pool, call(cloud_seat("aws", model=model), "東京?"))
    [post] = bedrock.posts
    assert post.path == f"/model/{in_path}/converse"
    assert is_signed("POST", post.path, post.headers, post.body, AWS_KEYS["AWS_SECRET_ACCESS_KEY"])
    assert "/eu-west-1/bedrock/aws4_request, SignedHeaders=host;" in post.headers["authorization"]
    assert post.headers["x-amz-security-token"] == session.get("AWS_SESSION_TOKEN")


@pytest.mark.parametrize("cloud", SEATS)
@pytest.mark.asyncio
async def test_calls_that_wait_share_one_fetch_and_the_loop_runs_on(rig, cloud):
    async with rig(cloud, HTTP_PROXY="127.0.0.1:1", HTTPS_PROXY="127.0.0.1:1") as it:
        it.pool.client(it.seat)
        assert it.service.forms == []
        it.service.open.clear()
        calls = [asyncio.create_task(it.send(cloud_seat(cloud))) for _ in range(20)]
        await until(lambda: asyncio.sleep(0, it.service.forms))
        calls.pop(0).cancel()
        it.service.open.set()
        assert all("canary-token-1" in sent for sent in await asyncio.gather(*calls))
        assert len(it.service.forms) == 1


@pytest.mark.parametrize("cloud", OAUTH)
@pytest.mark.asyncio
async def test_a_token_is_renewed_early_and_no_call_waits_for_that(rig, cloud):
    async with rig(cloud) as it:
        await it.send()
        it.clock.advance(seconds=1700)
        assert (await it.send(), len(it.service.forms)) == ("Bearer canary-token-1", 1)
        it.clock.advance(seconds=200)
        it.service.open.clear()
        assert {await it.send() for _ in range(5)} == {"Bearer canary-token-1"}
        it.service.open.set()

        async def renewed():
            return await it.send() == "Bearer canary-token-2"

        await until(renewed)
        for month in range(3, 6):  # an expired token is never sent
            it.clock.advance(seconds=30 * 86_400)
            assert await it.send() == f"Bearer canary-token-{month}"


@pytest.mark.asyncio
async def test_aws_keys_that_are_replaced_in_their_file_are_picked_up(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file := tmp_path / "credentials"))
    mock, clock, to = MockProvider(), TurnableClock(), cloud_seat("aws")
    client = client_pool(mock.transport(), clock=clock).client(to)
    for key in ("AKIDFIRST", "AKIDSECOND"):
        file.write_text(f"[default]\naws_access_key_id={key}\naws_secret_access_key=made-up\n")
        await client.send(call(to))
        assert f"Credential={key}/" in mock.calls[-1].headers["authorization"]
        clock.advance(seconds=300)


@pytest.mark.parametrize("cloud", OAUTH)
@pytest.mark.parametrize("retry", RetryPolicy)
@pytest.mark.asyncio
async def test_a_failed_renewal_sends_nothing_and_is_not_billed(rig, cloud, retry, caplog):
    async with rig(cloud, retry) as it:
        await it.send()
        it.service.refusing = True
        it.clock.advance(seconds=2000)
        await it.send()  # the old token still serves
        await until(lambda: asyncio.sleep(0, "Could not renew" in caplog.text))
        it.clock.advance(seconds=2000)
        error = await error_of(it.send())
        assert ("Key was revoked" in str(error), error.maybe_billed) == (True, False)
        if retry is RetryPolicy.BOUNDED:
            assert error.kind is CallErrorKind.FATAL
        else:
            assert isinstance(error, Unavailable)
        assert len(it.mock.calls) == 2
        it.service.refusing = False
        it.clock.advance(seconds=10)
        assert await it.send() == "Bearer canary-token-2"


@pytest.mark.asyncio
async def test_a_fetch_that_hangs_is_not_billed_and_is_left_behind(rig, monkeypatch):
    async with rig("google") as it:
        await it.send()
        it.service.open.clear()
        it.clock.advance(seconds=4000)
        with monkeypatch.context() as patch:
            patch.setattr(renewal, "MOST_FETCH_SECONDS", 0.05)
            error = await error_of(it.send())
        assert (error.kind, error.maybe_billed) == (CallErrorKind.TRANSIENT, False)
        it.clock.advance(seconds=1)
        waiting = asyncio.create_task(it.send())
        await until(lambda: asyncio.sleep(0, len(it.service.forms) == 3))
        it.service.open.set()
        assert "canary-token-1" not in await waiting


@pytest.mark.parametrize("cloud", SEATS)
@pytest.mark.asyncio
async def test_a_rejected_token_is_replaced_once_and_never_shown(rig, cloud):
    async with rig(cloud) as it:
        await it.send()
        it.clock.advance(seconds=60)
        it.mock.script(Failure("bad_key"), times=1)
        assert "canary-token-2" in await it.send()
        it.clock.advance(seconds=60)
        it.mock.script(Failure("bad_key", message="Neither canary-token-2 nor canary-token-3."))
        for _ in range(3):
            error = await error_of(it.send())
            assert (error.kind, error.maybe_billed) == (CallErrorKind.FATAL, False)
            assert "Neither [hidden] nor [hidden]" in str(error)
            assert "api_key_env" not in str(error)
        assert it.service.issued == 3


@pytest.mark.parametrize("cloud", SEATS)
@pytest.mark.asyncio
async def test_a_token_service_outside_egress_hosts_is_not_asked(rig, cloud):
    async with rig(cloud, URL="http://localhost:9") as it:
        fenced = cloud_seat(cloud, egress=Egress("allow", frozenset({"localhost"})))
        error = await error_of(it.send(fenced))
        assert (error.kind, "egress.hosts" in str(error)) == (CallErrorKind.FATAL, True)
        assert it.service.forms == it.mock.calls == []


def test_a_token_request_takes_the_proxy_only_if_that_is_allowed():
    environ, url = {"HTTPS_PROXY": "proxy.example"}, httpx.URL("https://tokens.example")
    assert token_proxy(Egress("allow"), environ, url) == "http://proxy.example"
    with pytest.raises(SetupError, match="proxy in HTTPS_PROXY"):
        token_proxy(Egress("allow", frozenset({"tokens.example"})), environ, url)


@pytest.mark.asyncio
async def test_entras_certificate_is_verified(rig):
    async with rig("azure", SSL_CERT_FILE="") as it:
        assert "CERTIFICATE_VERIFY_FAILED" in str(await error_of(it.send()))
        assert it.service.forms == []


@pytest.mark.asyncio
async def test_each_service_gets_a_token_of_its_own_scope(rig):
    async with rig("azure") as it:
        await it.send()
        await it.send(cloud_seat("azure", model="claude-haiku-4-5", provider="anthropic"))
        assert [form["scope"] for form in it.service.forms] == [
            "https://cognitiveservices.azure.com/.default",
            "https://ai.azure.com/.default",
        ]
    async with rig("google") as it:
        await it.send()
        assert it.mock.calls[0].headers["x-goog-user-project"] == "my-payer"


@pytest.mark.parametrize(
    ("cloud", "cure"), [("aws", "aws sso login"), ("google", "gcloud auth"), ("azure", "az login")]
)
@pytest.mark.asyncio
async def test_with_no_credentials_the_error_says_how_to_sign_in(cloud, cure):
    mock, to = MockProvider(), cloud_seat(cloud)
    error = await error_of(ask(client_pool(mock.transport()), call(to)))
    assert (error.kind, error.maybe_billed, mock.calls) == (CallErrorKind.FATAL, False, [])
    assert cure in str(error)


@pytest.mark.parametrize(
    ("cloud", "module"),
    [("aws", "botocore"), ("google", "google.auth"), ("azure", "azure.identity")],
)
def test_a_missing_library_names_its_extra(monkeypatch, cloud, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SetupError, match=rf'pip install "\.\[{cloud}\]"'):
        client_pool(MockProvider().transport()).client(cloud_seat(cloud))


def test_a_short_secret_key_leaves_a_reply_as_it_is():
    """Stand-ins for AWS take any key, and people give them one such as "pass"."""
    masker = SecretMasker(httpx.URL("http://127.0.0.1:1"), [], lambda: ["pass", "a-real-secret"])
    reply = Reply('{"reason": "a-real-secret", "pass": true}', "done", None)
    assert masker.reply(reply).text == '{"reason": "[hidden]", "pass": true}'
