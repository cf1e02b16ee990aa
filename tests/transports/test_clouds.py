"""Seats at the clouds, extra headers and the flex tier, from the configuration to the bill."""

import json
import os
import sys

import httpx
import pytest
from clouds import signed_in
from serving import in_process, until
from support import rows, settings

from transports.rig import ENVIRON, SCHEMA, ask, call, client_pool, error_of, seat
from venire import Venire
from venire.config import ConfigError, parse_config
from venire.core import SetupError
from venire.mock import Answer, Failure, MockProvider
from venire.testing import StandIn
from venire.transports import CallErrorKind, Instructions
from venire.transports.providers import BATCH_APIS, infer_provider, provider_for

HAIKU = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
BEDROCK = {"model": HAIKU, "auth": "aws", "region": "us-east-1"}
VERTEX = {"model": "gemini-3.5-flash-lite", "auth": "google", "project": "p1"}
AZURE = {"model": "gpt-6-luna", "auth": "azure", "endpoint_env": "AZURE_URL"}
KEYED = {"api_key_env": "KEY"}
PRICE = {"price": {"input_per_mtok": 1, "output_per_mtok": 5}}
VARIABLES = ENVIRON | {
    "AZURE_URL": "https://r.openai.azure.com",
    "FOUNDRY_URL": "https://r.services.ai.azure.com/anthropic",
}
PLACE = "v1/projects/p1/locations"


def config(block):
    judge = {"external": "allow", **block}
    return settings(
        {"id": "judge-task-completion", "sample_rate": 1, "max_usd_per_day": 5, "judge": judge}
    )


class Watched(httpx.AsyncBaseTransport):
    """Notes where each request was bound, and lets the mock answer it with no socket."""

    def __init__(self, mock):
        self.urls, self._mock = set(), mock.transport()

    async def handle_async_request(self, request):
        self.urls.add(str(request.url))
        return await self._mock.handle_async_request(request)


@pytest.fixture
def load(tmp_path):
    def load(block, **variables):
        return parse_config(config(block), base_dir=tmp_path, environ=VARIABLES | variables)

    return load


@pytest.fixture
def judge(tmp_path):
    async def judge(block, transport, **variables):
        environ = {**os.environ, **VARIABLES, **variables}
        venire = Venire(
            config(block), store=tmp_path / "v.db", environ=environ, transport=transport
        )
        return await venire.judge(rows(1)[0])

    return judge


@pytest.mark.parametrize(
    ("block", "url"),
    [
        (BEDROCK, f"bedrock-runtime.us-east-1.amazonaws.com/model/{HAIKU}/converse"),
        (
            {"model": "global.anthropic.claude-haiku-5-5", "provider": "bedrock", **KEYED}
            | {"region": "eu-west-1"},
            "bedrock-runtime.eu-west-1.amazonaws.com/model/global.anthropic.claude-haiku-5-5/converse",
        ),
        (
            VERTEX,
            f"aiplatform.googleapis.com/{PLACE}/global/publishers/google/models/"
            "gemini-3.5-flash-lite:generateContent",
        ),
        (
            {"model": "gemini-3.5-flash-lite", "provider": "vertex", **KEYED},
            "aiplatform.googleapis.com/v1/publishers/google/models/"
            "gemini-3.5-flash-lite:generateContent",
        ),
        (
            VERTEX | {"model": "claude-haiku-4-5@20251001", "region": "europe-west1"},
            f"europe-west1-aiplatform.googleapis.com/{PLACE}/europe-west1/publishers/anthropic/"
            "models/claude-haiku-4-5@20251001:rawPredict",
        ),
        (
            VERTEX | {"model": "claude-haiku-5-5", "region": "eu"},
            f"aiplatform.eu.rep.googleapis.com/{PLACE}/eu/publishers/anthropic/"
            "models/claude-haiku-5-5:rawPredict",
        ),
        (AZURE, "r.openai.azure.com/openai/v1/chat/completions"),
        (
            AZURE | {"model": "claude-haiku-4-5", "endpoint_env": "FOUNDRY_URL"},
            "r.services.ai.azure.com/anthropic/v1/messages",
        ),
    ],
)
@pytest.mark.asyncio
async def test_a_cloud_seat_gives_a_verdict_at_a_listed_price(
    judge, tmp_path, monkeypatch, block, url
):
    cloud = block.get("auth")
    mock = MockProvider(False, key="canary-token-1" if cloud else ENVIRON["KEY"])
    with signed_in(cloud or "aws", tmp_path, monkeypatch) as service:
        outcome = await judge(block, transport := Watched(mock))
    assert transport.urls == {f"https://{url}"}
    assert (outcome.passed, service.issued) == (False, 1 if cloud else 0)
    assert outcome.cost_usd > 0


@pytest.mark.parametrize("block", [BEDROCK, VERTEX, AZURE])
def test_check_lists_the_sign_in_and_neither_it_nor_a_dry_run_fetches(project, monkeypatch, block):
    project.configure(config(block | PRICE))
    with signed_in(block["auth"], project.folder, monkeypatch) as service:
        checked = project.run("check", "--json", env=VARIABLES)
        dry = project.run("score", project.log(rows(3)), "--dry-run", env=VARIABLES)
    assert (checked.returncode, dry.returncode, service.forms) == (0, 0, [])
    sends = [path["sends"] for path in json.loads(checked.stdout)["egress"]]
    assert sends == ["prompts and responses", "sign-in requests"]


@pytest.mark.asyncio
async def test_under_a_stand_in_no_token_is_fetched(tmp_path, monkeypatch):
    with signed_in("google", tmp_path, monkeypatch) as service, StandIn():
        venire = Venire(config(VERTEX | {"headers_env": "HEADERS"}))
        assert (await venire.judge(rows(1)[0])).passed
    assert service.forms == []


@pytest.mark.asyncio
async def test_a_run_with_no_credentials_stops_and_books_nothing(project):
    mock = MockProvider()
    await project.score(mock, rows(40), config(BEDROCK))
    assert (mock.calls, project.used_usd()) == ([], 0)
    assert not [o for o in project.outcomes() if o.status != "refused"]


@pytest.mark.asyncio
async def test_the_daemon_waits_out_a_failed_renewal_and_loses_no_row(project, monkeypatch):
    with signed_in("google", project.folder, monkeypatch) as service:
        async with in_process(project, config(VERTEX | PRICE), haste=50) as daemon:
            await daemon.post(rows(5))
            await daemon.drained()
            service.refusing = True
            daemon.provider.clock.offset += 3600
            await daemon.post(rows(5, start=5))
            await until(lambda: len(service.forms) > 8)
            assert len(daemon.provider.calls) == 5
            service.refusing = False
            await daemon.drained()
    assert [outcome.passed for outcome in project.outcomes()] == [True] * 10
    assert daemon.provider.calls[-1].headers["authorization"] == "Bearer canary-token-2"
    assert project.used_usd() == pytest.approx(float(daemon.provider.bill.usd))


def test_check_names_a_missing_extra(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    [warning] = load(BEDROCK).unset_variables
    assert '".[aws]"' in warning


@pytest.mark.parametrize(
    ("block", "key"),
    [
        ({"model": HAIKU, "auth": "aws"}, "region"),
        ({"model": HAIKU, "provider": "bedrock", **KEYED}, "region"),
        (BEDROCK | {"region": "x.example/"}, "region"),
        (BEDROCK | KEYED, "auth"),
        (BEDROCK | {"project": "p1"}, "project"),
        (BEDROCK | {"options": {"inferenceConfig": None}}, "options.inferenceConfig"),
        (
            BEDROCK | {"options": {"performanceConfig": {"latency": "x"}}},
            "options.performanceConfig",
        ),
        ({"model": "gemini-3.5-flash-lite", "auth": "google"}, "project"),
        (VERTEX | {"project": "My Project"}, "project"),
        (VERTEX | {"provider": "gemini"}, "auth"),
        (VERTEX | {"model": "claude-haiku-4-5", "service_tier": "flex"}, "service_tier"),
        (
            {"model": "claude-haiku-4-5", "provider": "vertex", "project": "p1", **KEYED},
            "api_key_env",
        ),
        ({"model": "claude-haiku-4-5", "auth": "azure"}, "auth"),
        ({"model": "gpt-6-luna", "auth": "azure"}, "endpoint_env"),
        ({"model": "gpt-6-luna", "region": "eu", **KEYED}, "region"),
        ({"model": "gpt-6-luna", "workspace_id": "wrkspc_1", **KEYED}, "workspace_id"),
        ({"model": "gpt-6-luna", "service_tier": "priority", **KEYED}, "service_tier"),
        ({"model": "claude-haiku-4-5", "workspace_id": " ", **KEYED}, "workspace_id"),
    ],
)
def test_a_seat_that_could_not_work_is_refused_at_its_key(load, block, key):
    with pytest.raises(ConfigError) as caught:
        load(block | PRICE)
    assert [p.path for p in caught.value.problems] == [f"evals.evaluators[0].judge.{key}"]


@pytest.mark.parametrize(
    ("cloud", "url", "provider"),
    [
        ("aws", "https://openai/", "bedrock"),
        ("aws", "https://h.example/model/anthropic.claude-haiku-5-5/converse", "bedrock"),
        ("aws", "https://h.example/anthropic", "anthropic"),
        ("aws", "https://h.example/openai/v1", "openai-compatible"),
        ("google", "https://h.example/v1/publishers/anthropic/models/m:rawPredict", "vertex"),
        ("google", "https://h.example/v1/endpoints/openapi", "openai-compatible"),
        ("azure", "https://anthropic-team.example/openai/v1", "azure"),
        (None, "https://bedrock-runtime.us-east-1.amazonaws.com", "bedrock"),
        (None, "https://bedrock-runtime.us-east-1.amazonaws.com/openai/v1", "openai-compatible"),
    ],
)
def test_the_provider_follows_from_the_cloud_and_the_path(cloud, url, provider):
    assert infer_provider("m", url, cloud) == provider


def test_how_a_model_is_reached_changes_no_version(load):
    plain = {"model": "gemini-3.5-flash-lite", **KEYED}
    moved = VERTEX | {"region": "eu", "service_tier": "flex", "headers_env": "HEADERS"}
    before, after = (load(block).plan.evaluators[0] for block in (plain, moved))
    assert before.version == after.version
    assert [e.judge.seats[0].timeout for e in (before, after)] == [60, 900]


@pytest.mark.parametrize(
    "block",
    [
        {"model": "gpt-6-luna"},
        {"model": "gpt-6-luna", "endpoint_env": "AZURE_URL"},
        {"model": "gemini-3.5-flash-lite"},
        {"model": "gemini-3.5-flash-lite", "provider": "vertex"},
        {"model": "openai.gpt-oss-20b-1:0", "provider": "bedrock", "region": "us-east-1"},
    ],
)
@pytest.mark.parametrize("served", [True, False])
@pytest.mark.asyncio
async def test_flex_is_booked_at_the_tier_that_the_reply_names(judge, block, served):
    mock = MockProvider(Answer(flex=served))
    outcome = await judge(block | KEYED | PRICE | {"service_tier": "flex"}, mock.transport())
    usage = mock.calls[0].usage
    full = (usage.input_tokens + 5 * usage.output_tokens) / 10**6
    assert outcome.cost_usd == pytest.approx(full / 2 if served else full)
    assert outcome.cost_usd == pytest.approx(float(mock.bill.usd))


@pytest.mark.asyncio
async def test_a_model_with_no_flex_tier_stops_rather_than_pay_double():
    mock = MockProvider(Failure(400, message="Flex is not available for this model."))
    error = await error_of(ask(client_pool(mock.transport()), call(seat(flex=True))))
    assert (error.kind, len(mock.calls)) == (CallErrorKind.FATAL, 1)


@pytest.mark.parametrize("to", [seat(flex=True), seat("gemini-3.5-flash", "gemini", flex=True)])
@pytest.mark.asyncio
async def test_a_batch_does_not_ask_for_flex(to):
    client = client_pool(MockProvider().transport()).client(to)
    assert b"flex" in client.provider.encode(call(to))
    assert b"flex" not in BATCH_APIS[to.provider](client).provider().encode(call(to))


@pytest.mark.asyncio
async def test_the_workspace_and_extra_headers_go_with_every_request_of_a_batch():
    mock, seen = MockProvider(), []

    async def note(request):
        seen.append((request.headers["anthropic-workspace-id"], request.headers["x-team"]))
        return await mock.transport().handle_async_request(request)

    to = seat("claude-haiku-4-5", "anthropic", workspace_id="wrkspc_1", headers_env="HEADERS")
    pool = client_pool(httpx.MockTransport(note), environ=ENVIRON | {"HEADERS": "X-Team=a%2Cb"})
    await ask(pool, call(to))
    api = BATCH_APIS["anthropic"](pool.client(to))
    line = api.line(b"a", api.provider().encode(call(to)))
    await api.status(await api.start(*await api.prepare("b", [line]), 10))
    assert seen == [("wrkspc_1", "a,b")] * 3


@pytest.mark.asyncio
async def test_an_extra_headers_value_is_never_shown():
    mock = MockProvider(Failure(403, message="Unknown: canary-0123456789"))
    environ = ENVIRON | {"HEADERS": "x-gateway-auth=Bearer canary-0123456789"}
    pool = client_pool(mock.transport(), environ=environ)
    assert "Unknown: [hidden]" in str(await error_of(ask(pool, call(seat(headers_env="HEADERS")))))


@pytest.mark.asyncio
async def test_a_word_in_an_extra_header_is_left_in_the_judges_reply():
    mock = MockProvider(Answer(reason="About engineering."))
    pool = client_pool(mock.transport(), environ=ENVIRON | {"HEADERS": "x-team=engineering"})
    assert "About engineering." in (await ask(pool, call(seat(headers_env="HEADERS")))).text


@pytest.mark.parametrize(
    "value",
    [
        *("", "secret", "a=secret\nb=c", "anthropic-workspace-id=,a=secret", "Host=secret"),
        *("authorization=secret", "X-Vertex-AI-LLM-Shared-Request-Type=priority"),
    ],
)
def test_a_bad_extra_header_is_refused_and_not_quoted(value):
    with pytest.raises(SetupError, match="HEADERS") as caught:
        client_pool(environ=ENVIRON | {"HEADERS": value}).client(seat(headers_env="HEADERS"))
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("model", [HAIKU, "global.anthropic.claude-opus-5-5", "openai.gpt-oss-20b"])
def test_a_converse_request_fits_awss_own_description_of_the_api(model):
    from botocore.session import Session
    from botocore.validate import validate_parameters

    to = seat(model, "bedrock", flex=True, options={"top_p": 0.5, "top_k": 5})
    long = Instructions("Judge it. " * 5000, SCHEMA)
    body = json.loads(provider_for(to).encode(call(to, "?", long)))
    converse = Session().get_service_model("bedrock-runtime").operation_model("Converse")
    validate_parameters(body | {"modelId": model}, converse.input_shape)
    assert body["inferenceConfig"] == {"maxTokens": to.max_output_tokens, "topP": 0.5}
    assert body["additionalModelRequestFields"]["top_k"] == 5
    assert ("cachePoint" in body["system"][-1]) == ("claude" in model)
    assert (
        json.loads(body["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"])
        == SCHEMA
    )


@pytest.mark.asyncio
async def test_bedrocks_cached_tokens_count_as_input():
    mock, long = MockProvider(Answer(reasoning_tokens=9)), Instructions("Judge it. " * 5000, SCHEMA)
    pool, to = client_pool(mock.transport()), seat(HAIKU, "bedrock")
    replies = [await ask(pool, call(to, "?", long)) for _ in range(2)]
    assert [reply.usage for reply in replies] == [made.usage for made in mock.calls]
    assert replies[0].usage.cache_write_tokens == replies[1].usage.cache_read_tokens > 0
    assert json.loads(replies[0].text)["pass"] is True


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        (Failure("unknown_model"), CallErrorKind.FATAL),
        (Failure("bad_key"), CallErrorKind.FATAL),
        (Failure("too_long"), CallErrorKind.TOO_LONG),
        (Failure(424), CallErrorKind.TRANSIENT),
        (Failure(429), CallErrorKind.RATE_LIMITED),
    ],
)
@pytest.mark.asyncio
async def test_bedrocks_errors(failure, kind):
    to = seat(HAIKU, "bedrock")
    error = await error_of(client_pool(MockProvider(failure).transport()).client(to).send(call(to)))
    assert (error.kind, error.maybe_billed) == (kind, False)


@pytest.mark.parametrize(
    ("url", "listed"),
    [
        ("https://judge.example", "prompts and responses (encrypted)"),
        ("http://judge.example", "prompts and responses (readable, with any key)"),
        ("http://127.0.0.1:11434", None),
        ("http://10.1.2.3", None),
    ],
)
def test_check_lists_a_proxy_that_is_used_without_its_password(load, url, listed):
    block = {"model": "m", "api_key_env": "UNSET_KEY", "endpoint_env": "URL", **PRICE}
    proxy = {"ALL_PROXY": "http://me:secret@proxy.example:3128", "NO_PROXY": "10.0.0.0/8"}
    _, *proxies = load(block, URL=url, **proxy).egress_paths
    expected = [("the proxy proxy.example:3128 in ALL_PROXY", listed)] if listed else []
    assert [(path.to, path.sends) for path in proxies] == expected
