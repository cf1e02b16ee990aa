import pytest

from venire.mock import Failure, MockProvider

pytestmark = pytest.mark.asyncio

CLOSED = {"type": "object", "additionalProperties": False}
BOUNDED = CLOSED | {"properties": {"score": {"type": "integer", "minimum": 1}}}


def claude_schema(schema):
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


def strict(schema):
    form = {"name": "v", "strict": True, "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": form}}


@pytest.mark.parametrize(
    ("vendor", "change", "status", "words"),
    [
        ("anthropic", {"headers": {}}, 401, "authentication_error"),
        ("anthropic", {"headers": {"x-api-key": "k"}}, 400, "anthropic-version"),
        ("anthropic", {"max_tokens": None}, 400, "max_tokens"),
        ("anthropic", {"max_tokens": 0}, 400, "max_tokens"),
        ("anthropic", {"temperature": 0}, 400, "temperature"),
        ("anthropic", {"seed": 1}, 400, "seed"),
        ("anthropic", {"messages": [{"role": "system", "content": "x"}]}, 400, "role"),
        ("anthropic", {"messages": "x"}, 400, "wrong type"),
        ("anthropic", claude_schema({"type": "object"}), 400, "additionalProperties"),
        ("anthropic", claude_schema(BOUNDED), 400, "minimum"),
        ("anthropic", {"model": "gone"}, 404, "not_found_error"),
        ("openai", {"headers": {}}, 401, "API key"),
        ("openai", {"model": "gpt-6-luna", "max_tokens": 9}, 400, "max_completion_tokens"),
        ("openai", {"model": "o3", "temperature": 0}, 400, "temperature"),
        ("openai", {"model": "gpt-6-luna", "n": 1}, 400, "'n'"),
        ("openai", {"model": "gpt-4o", "reasoning_effort": "low"}, 400, "reasoning_effort"),
        ("openai", {"random_seed": 1}, 400, "unknown_parameter"),
        ("openai", strict(BOUNDED), 400, "required"),
        ("openai", strict({"type": "object"}), 400, "additionalProperties"),
        ("openai", {"model": "gone"}, 404, "model_not_found"),
        ("azure", {"headers": {}}, 401, "subscription key"),
        ("azure", {"model": "gone"}, 404, "DeploymentNotFound"),
        ("mistral", {"max_completion_tokens": 9}, 422, "extra_forbidden"),
        ("mistral", {"model": "gone"}, 400, "invalid_model"),
        ("gemini", {"headers": {}}, 403, "PERMISSION_DENIED"),
        ("gemini", {"generationConfig": {"max_tokens": 9}}, 400, "Unknown name"),
        ("gemini", {"generationConfig": {"responseJsonSchema": CLOSED}}, 400, "mime type"),
        ("gemini", {"model": "gemini-flash-latest"}, 404, "NOT_FOUND"),
    ],
)
async def test_rejects_what_the_real_service_would(ask, vendor, change, status, words):
    provider = MockProvider(models={"m", "o3", "gpt-6-luna", "gpt-4o", "gemini-flash-latest"})
    reply = await ask(provider, vendor, **change)
    assert (reply.status_code, provider.bill.usd) == (status, 0)
    assert words in reply.text


@pytest.mark.parametrize(
    ("vendor", "change"),
    [
        ("anthropic", {"headers": {"x-api-key": "k", "anthropic-version": "2023-06-01"}}),
        ("openai", {"model": "gpt-6-luna", "reasoning_effort": "none"}),
        ("openai", {"model": "gpt-4o-mini", "max_tokens": 50}),
        ("openai-compatible", {"anything": 1}),
        ("mistral", {"random_seed": 1}),
    ],
)
async def test_takes_a_temperature_where_the_real_service_does(ask, vendor, change):
    assert (await ask(MockProvider(), vendor, temperature=0, **change)).status_code == 200


@pytest.mark.parametrize(
    ("vendor", "status", "words"),
    [
        ("anthropic", 400, "credit balance"),
        ("openai", 429, '"type":"insufficient_quota"'),
        ("gemini", 429, "PerDay"),
        ("mistral", 402, '"object":"error"'),
    ],
)
async def test_no_credit_comes_in_each_vendors_way(ask, vendor, status, words):
    reply = await ask(MockProvider(Failure("no_credit")), vendor)
    assert reply.status_code == status
    assert words in reply.text


async def test_a_key_opens_only_its_own_wire(ask):
    provider = MockProvider(key={"openai": "k", "mistral": "other"})
    assert (await ask(provider, "openai")).status_code == 200
    assert (await ask(provider, "mistral")).status_code == 401


async def test_gemini_blocks_a_prompt_under_200(ask):
    reply = await ask(MockProvider(Failure("content_filter")), "gemini")
    assert (reply.status_code, list(reply.json())) == (200, ["promptFeedback"])
