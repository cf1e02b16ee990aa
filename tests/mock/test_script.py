import json

import pytest

from venire.core import SetupError
from venire.mock import Answer, Failure, MockProvider

pytestmark = pytest.mark.asyncio


@pytest.fixture
def said(ask):
    async def said(provider, text="four", **fields):
        reply = await ask(provider, "openai-compatible", text, **fields)
        if reply.is_error:
            return reply.status_code
        return reply.json()["choices"][0]["message"]["content"]

    return said


@pytest.mark.parametrize(
    ("name", "field", "in_words", "default"),
    [
        ("pass", {"type": "boolean"}, 'Reply {"reason": "...", "pass": true or false}', True),
        ("score", {"enum": [0, 1, 2, 3]}, 'Reply {"reason", "score"}, from 0 to 3', 3),
        ("winner", {"enum": ["A", "B", "tie"]}, 'Reply {"reason", "winner"}', "tie"),
    ],
)
async def test_the_default_verdict_fits_the_request(said, name, field, in_words, default):
    schema = {"properties": {"reason": {"type": "string"}, name: field}}
    form = {"type": "json_schema", "json_schema": {"schema": schema}}
    for asked in ({"response_format": form}, {"system": in_words}):
        verdict = json.loads(await said(MockProvider(), **asked))
        assert (list(verdict), verdict[name]) == (["reason", name], default)


async def test_a_forced_tool_is_called(ask):
    schema = {"properties": {"choice": {"type": "string", "enum": ["yes", "no"]}}}
    tools = [{"type": "function", "function": {"name": "select", "parameters": schema}}]
    reply = await ask(MockProvider(False), "openai", tools=tools)
    [call] = reply.json()["choices"][0]["message"]["tool_calls"]
    assert call["function"] == {"name": "select", "arguments": '{"choice":"no"}'}


async def test_counted_rules_play_in_order_and_then_the_latest_match_wins(said):
    provider = MockProvider("standing")
    provider.script(Failure(500), times=2)
    provider.script(Failure(429), times=1)
    provider.script("by model", model="gpt-*")
    provider.script({"by": "content"}, containing="rude")
    provider.script(lambda request: "by function" if request.text == "f" else None)
    assert [await said(provider) for _ in range(4)] == [500, 500, 429, "standing"]
    assert await said(provider, model="gpt-x") == "by model"
    assert await said(provider, "so rude", model="gpt-x") == '{"by":"content"}'
    assert await said(provider, "f") == "by function"
    assert [call.status for call in provider.calls] == [500, 500, 429, 200, 200, 200, 200]
    provider.clear_script()
    assert json.loads(await said(provider, "f"))["pass"] is True


@pytest.mark.parametrize(
    ("vendor", "stop", "word"),
    [
        ("anthropic", "truncated", '"max_tokens"'),
        ("anthropic", "refused", '"refusal"'),
        ("openai", "truncated", '"length"'),
        ("openai", "refused", '"content_filter"'),
        ("gemini", "truncated", '"MAX_TOKENS"'),
        ("gemini", "refused", '"SAFETY"'),
    ],
)
async def test_an_early_stop_holds_no_verdict(ask, vendor, stop, word):
    reply = await ask(MockProvider(Answer(stop=stop)), vendor)
    assert word in reply.text
    assert "pass" not in reply.text


async def test_calls_are_not_kept_when_recording_is_off(said):
    provider = MockProvider(record=False)
    await said(provider)
    assert (provider.calls, provider.bill.calls) == ([], 1)


async def test_a_misspelt_failure_is_refused():
    with pytest.raises(SetupError, match="hang"):
        Failure("hnag")


@pytest.mark.parametrize(
    ("body", "scripted", "verdict"),
    [
        ({"method": "score"}, 0.25, {"score": 0.25}),
        ({"method": "score"}, True, {"score": 1}),
        ({"method": "pointwise-bool"}, False, {"pass": False}),
        ({"method": "pointwise-rubric", "levels": {"1": "", "2": ""}}, True, {"score": 2}),
        ({"method": "pairwise", "response_a": "a", "response_b": "b"}, "B", {"winner": "B"}),
    ],
)
async def test_a_sidecar_answers_its_method_for_nothing(send, body, scripted, verdict):
    provider = MockProvider()
    provider.script(scripted, model="nli", containing="東京")
    body = body | {"criteria": "Right?", "response": "東京"}
    reply = await send(provider, "http://localhost/sidecar/nli", body)
    assert reply.json() == {"reason": Answer().reason} | verdict
    assert provider.bill.usd == 0


async def test_only_a_call_with_a_schema_has_it_rejected(said):
    provider = MockProvider(Failure("schema_rejected"))
    schema = {"properties": {"score": {"enum": [1, 2]}}, "required": ["score"]}
    form = {"type": "json_schema", "json_schema": {"schema": schema}}
    assert await said(provider, response_format=form) == 400
    in_words = f"Expect 5 to 9 steps. Reply in this schema: {json.dumps(schema)}"
    assert json.loads(await said(provider, system=in_words))["score"] == 2
