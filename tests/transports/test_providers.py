import json

import httpx
import pytest
from clocks import LoopClock, in_virtual_time

from transports.rig import COMPLETION, KEY, SCHEMA, ask, call, client_pool, error_of, seat
from venire.mock import Answer, Failure, MockProvider
from venire.transports import CallError, CallErrorKind, Instructions, Usage
from venire.transports.providers import provider_for

MODELS = [
    ("claude-haiku-4-5", "anthropic"),
    ("claude-haiku-5-5", "anthropic"),
    ("claude-opus-5-5", "anthropic"),
    ("gpt-4o-mini", "openai"),
    ("gpt-5-mini", "openai"),
    ("gpt-6-luna", "openai"),
    ("gemini-2.5-flash", "gemini"),
    ("gemini-3.8-flash", "gemini"),
    ("mistral-large-4", "mistral"),
    ("my-deployment", "azure"),
    ("llama3.1:8b", "openai-compatible"),
]
LONG = Instructions("A long rubric. " * 2000, SCHEMA)


def sent(*model, instructions=None, **options):
    to = seat(*model, options=options)
    asked = call(to, instructions=instructions) if instructions else call(to)
    return json.loads(provider_for(to).encode(asked))


def mocked(responder=None):
    mock = MockProvider(responder, key=KEY, clock=LoopClock())
    return mock, client_pool(mock.transport())


@pytest.mark.parametrize("model", MODELS)
@in_virtual_time
async def test_the_default_request_is_accepted_and_usage_matches_the_bill(model):
    mock, pool = mocked(Answer(False, reasoning_tokens=30))
    text = '東京です & a < b\n"\0text\0"'
    for _ in range(2):  # the second reads the cache
        reply = await ask(pool, call(seat(*model), text, LONG))
        assert reply.usage == mock.calls[-1].usage
    assert json.loads(reply.text)["pass"] is False
    assert mock.statuses == {200: 2}
    assert (mock.calls[0].text, mock.calls[0].schema) == (text, SCHEMA)
    assert mock.calls[0].max_output_tokens == seat(*model).max_output_tokens


@pytest.mark.parametrize("stop", ["truncated", "refused", "other"])
@pytest.mark.parametrize("model", [MODELS[0], MODELS[5], MODELS[7]])
@in_virtual_time
async def test_a_stop_is_named_and_still_has_its_usage(model, stop):
    reply = await ask(mocked(Answer(stop=stop))[1], call(seat(*model)))
    assert reply.stop == stop
    assert reply.detail and reply.usage


@pytest.mark.parametrize("model", MODELS)
@in_virtual_time
async def test_a_server_without_structured_output_is_asked_in_plain_json(model):
    mock, pool = mocked(lambda request: Failure("schema_rejected") if request.schema else True)
    to = seat(*model)
    for _ in range(2):
        await ask(pool, call(to))
    assert [request.schema for request in mock.calls] == [SCHEMA, None, None]
    assert '"required":["reason","pass"]' in mock.calls[-1].instructions


@in_virtual_time
async def test_rejected_defaults_are_dropped_but_never_the_output_limit():
    bodies = []

    def answer(request):
        bodies.append(body := json.loads(request.content))
        if unknown := sorted(body.keys() - {"model", "messages", "max_tokens"}):
            message = f"Unsupported parameter: '{unknown[0]}'"
            return httpx.Response(400, json={"error": {"message": message}})
        return httpx.Response(200, json=COMPLETION)

    await ask(client_pool(httpx.MockTransport(answer)), call(seat()))
    assert {body.get("max_tokens") or body["max_completion_tokens"] for body in bodies} == {512}
    assert [body.get("reasoning_effort") for body in bodies].count("low") == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"temperature": 0}, "temperature is not allowed while reasoning"),
        ({"reasoning_effort": "max"}, "reasoning effort must be low or high"),
        ({}, "max_tokens is too large: this model supports at most 100"),
    ],
)
@in_virtual_time
async def test_a_rejected_setting_stops_with_the_providers_words(options, words):
    mock, pool = mocked(Failure(400, message=words))
    error = await error_of(
        ask(pool, call(seat("gpt-6-luna", "openai-compatible", options=options)))
    )
    assert (error.kind, len(mock.calls)) == (CallErrorKind.FATAL, 1)
    assert words in str(error)


def test_the_least_reasoning_is_asked_for_and_options_raise_it():
    assert sent("gpt-6-luna")["reasoning_effort"] == "none"
    assert sent("gpt-6-astra")["reasoning_effort"] == "low"
    assert sent("gpt-6-luna", reasoning_effort="high")["reasoning_effort"] == "high"
    assert "reasoning_effort" not in sent("gpt-4o-mini")
    assert sent("claude-haiku-5-5", "anthropic")["thinking"] == {"type": "disabled"}
    raised = sent("claude-haiku-5-5", "anthropic", output_config={"effort": "high"})
    assert "thinking" not in raised
    assert raised["output_config"].keys() == {"format", "effort"}
    config = sent("gemini-3.5-flash", "gemini", thinking_config={"thinking_budget": 99}, seed=1)
    assert config["generationConfig"]["thinkingConfig"] == {"thinkingBudget": 99}
    assert config["generationConfig"]["seed"] == 1


def test_null_removes_a_field():
    body = sent("gpt-6-luna", reasoning_effort=None, response_format=None)
    assert not body.keys() & {"reasoning_effort", "response_format", "temperature"}
    assert "output_config" not in sent(*MODELS[0], output_config={"format": None})


def test_only_long_instructions_are_cached():
    assert isinstance(sent(*MODELS[0])["system"], str)
    assert "cache_control" in sent(*MODELS[0], instructions=LONG)["system"][0]
    short, long = sent("gpt-6-luna"), sent("gpt-6-luna", instructions=LONG)
    assert short["prompt_cache_options"] == long["prompt_cache_options"] == {"mode": "explicit"}
    assert "breakpoint" not in str(short)
    assert "prompt_cache_breakpoint" in long["messages"][0]["content"][0]


@in_virtual_time
async def test_temperature_is_sent_under_the_api_version_that_allows_it():
    mock, pool = mocked()
    await ask(pool, call(seat(*MODELS[0], options={"temperature": 0})))
    assert mock.calls[0].body["temperature"] == 0


@pytest.mark.parametrize(
    ("provider", "given", "expected"),
    [
        ("anthropic", "/", "/v1/messages"),
        ("anthropic", "/proxy/v1/", "/proxy/v1/messages"),
        ("anthropic", "/x/messages", "/x/messages"),
        ("openai", "/", "/v1/chat/completions"),
        ("openai-compatible", "/api/v1", "/api/v1/chat/completions"),
        ("azure", "/", "/openai/v1/chat/completions"),
        ("azure", "/openai/deployments/d", "/openai/deployments/d/chat/completions"),
        ("gemini", "/", "/v1/models/m:generateContent"),
        ("gemini", "/v1beta/models/other:generateContent", "/v1beta/models/m:generateContent"),
        ("sidecar", "/score/", "/score/"),
    ],
)
def test_an_endpoint_may_be_full_or_a_base(provider, given, expected):
    assert provider_for(seat("m", provider)).path(given) == expected


def decoded(**fields):
    return provider_for(seat()).decode(json.dumps(COMPLETION | fields).encode())


@pytest.mark.parametrize("count", [None, -1, "7", True, 1.5, 10**30])
def test_usage_that_cannot_be_believed_is_none(count):
    assert decoded(usage={"prompt_tokens": 5, "completion_tokens": count}).usage is None


def test_reasoning_outside_the_completion_and_a_stated_cost_are_counted():
    usage = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 100, "cost": 0.5}
    assert decoded(usage=usage).usage == Usage(5, 95, cost_usd=0.5)


def test_chunks_and_logprobs_are_read():
    chunks = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "yes"}]
    logprobs = {"content": [{"token": "yes", "logprob": -0.1}]}
    reply = decoded(choices=[{"message": {"content": chunks}, "logprobs": logprobs}])
    assert (reply.text, reply.logprobs) == ("yes", (("yes", -0.1),))


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
@pytest.mark.parametrize(
    ("body", "kind", "billed"),
    [
        (b'{"error": {"code": 429, "message": "Slow down"}}', CallErrorKind.RATE_LIMITED, False),
        (
            b'{"choices": [{"error": {"code": 502, "message": "Lost"}}]}',
            CallErrorKind.TRANSIENT,
            True,
        ),
        (b'{"error": {"code": 504, "message": "Timed out"}}', CallErrorKind.TRANSIENT, True),
        (b"<html>Sign in</html>", CallErrorKind.TRANSIENT, True),
        (b"{}", CallErrorKind.TRANSIENT, True),
        (b"[]", CallErrorKind.TRANSIENT, True),
        (b"\xff", CallErrorKind.TRANSIENT, True),
        pytest.param(b'{"usage":' + b"[" * 100_000, CallErrorKind.TRANSIENT, True, id="deep"),
    ],
)
def test_a_200_without_a_reply_is_a_fault(provider, body, kind, billed):
    with pytest.raises(CallError) as caught:
        provider_for(seat("m", provider)).decode(body)
    assert (caught.value.kind, caught.value.maybe_billed) == (kind, billed)


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (429, {"details": [{"violations": [{"quotaId": "RequestsPerDay-Free"}]}]}, "FATAL"),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, "FATAL"),
        (429, {"message": "Request too large for m on tokens per min"}, "TOO_LONG"),
        (429, {"message": "Your prepayment credits are depleted."}, "FATAL"),
        (429, {"message": "Your project has exceeded its monthly spending cap."}, "FATAL"),
        (400, {"message": "anthropic-workspace-id is required for this key"}, "FATAL"),
        (400, {"message": "Could not finish the message because max_tokens was hit"}, "TRUNCATED"),
        (422, {"type": "budget_exceeded"}, "FATAL"),
        (400, {"type": "exceed_context_size_error"}, "TOO_LONG"),
        (400, {"message": "This model's maximum context length is 4096 tokens."}, "TOO_LONG"),
        (400, {"code": "content_filter"}, "REFUSED"),
        (403, {"message": "Your input was flagged for violence"}, "REFUSED"),
    ],
)
def test_an_error_is_known_by_its_body(status, error, kind):
    body = json.dumps([{"error": error}]).encode()
    assert provider_for(seat()).error(status, {}, body, 0).kind is CallErrorKind[kind]


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "1500", "retry-after": "9"}, 1.5),
        ({"retry-after": "Thu, 01 Jan 1970 00:01:40 GMT"}, 60),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "-3"}, None),
    ],
)
def test_a_wait_is_read_in_each_of_its_forms(headers, seconds):
    assert provider_for(seat()).error(429, headers, b"", 40).retry_after == seconds


def test_a_validation_error_does_not_echo_the_judged_text():
    body = b'{"detail": [{"loc": ["body", "store"], "msg": "Not allowed", "input": "private"}]}'
    assert str(provider_for(seat()).error(422, {}, body, 0)) == "HTTP 422: body.store: Not allowed"
