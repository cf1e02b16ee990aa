"""The vendors' own SDKs read what the mock sends."""

import json

import pytest

from venire.mock import Answer, MockProvider

SCHEMA = {
    "type": "object",
    "properties": {"reason": {"type": "string"}, "pass": {"type": "boolean"}},
    "required": ["reason", "pass"],
    "additionalProperties": False,
}
FORMAT = {"type": "json_schema", "json_schema": {"name": "v", "schema": SCHEMA, "strict": True}}
CHAT = [{"role": "system", "content": "Judge."}, {"role": "user", "content": "東京"}]


def ask_anthropic(url, key):
    from anthropic import Anthropic

    return ask_claude(Anthropic(base_url=url, api_key=key, _strict_response_validation=True))


def ask_bedrock_claude(url, key):
    from anthropic import AnthropicBedrock

    place = {"base_url": url, "aws_region": "us-east-1"}
    return ask_claude(AnthropicBedrock(api_key=key, _strict_response_validation=True, **place))


def ask_vertex_claude(url, key):
    from anthropic import AnthropicVertex

    place = {"base_url": f"{url}/v1", "region": "global", "project_id": "p1"}
    return ask_claude(AnthropicVertex(access_token=key, _strict_response_validation=True, **place))


def ask_bedrock(url, key):
    from botocore.session import Session

    keys = {"aws_access_key_id": key, "aws_secret_access_key": "made-up"}
    client = Session().create_client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)
    structure = {"jsonSchema": {"name": "v", "schema": json.dumps(SCHEMA)}}
    reply = client.converse(
        modelId="us.anthropic.claude-haiku-4-5-20251001-v1:0",
        system=[{"text": "Judge."}],
        messages=[{"role": "user", "content": [{"text": "東京"}]}],
        inferenceConfig={"maxTokens": 99},
        outputConfig={"textFormat": {"type": "json_schema", "structure": structure}},
    )
    text, usage = reply["output"]["message"]["content"][-1]["text"], reply["usage"]
    return text, usage["inputTokens"], usage["outputTokens"]


def ask_claude(client):
    reply = client.messages.create(
        model="claude-haiku-4-5",
        max_tokens=99,
        system="Judge.",
        messages=CHAT[1:],
        output_config={"format": {"type": "json_schema", "schema": SCHEMA}},
    )
    return reply.content[-1].text, reply.usage.input_tokens, reply.usage.output_tokens


def ask_chat(client):
    reply = client.chat.completions.create(
        model="gpt-6-luna", messages=CHAT, max_completion_tokens=99, response_format=FORMAT
    )
    usage = reply.usage
    return reply.choices[0].message.content, usage.prompt_tokens, usage.completion_tokens


def ask_openai(url, key):
    from openai import OpenAI

    return ask_chat(OpenAI(base_url=f"{url}/v1", api_key=key, _strict_response_validation=True))


def ask_azure(url, key):
    from openai import AzureOpenAI

    return ask_chat(AzureOpenAI(azure_endpoint=url, api_key=key, api_version="2024-10-21"))


def ask_entra(url, key):
    from openai import AzureOpenAI

    place = {"azure_endpoint": url, "api_version": "2024-10-21"}
    return ask_chat(AzureOpenAI(azure_ad_token_provider=lambda: key, **place))


def ask_vertex(url, key):
    from google.oauth2.credentials import Credentials

    place = {"vertexai": True, "project": "p1", "location": "global"}
    return ask_gemini(url, None, credentials=Credentials(key), **place)


def ask_gemini(url, key, **more):
    from google.genai import Client

    with Client(api_key=key, http_options={"base_url": url}, **more) as client:
        reply = client.models.generate_content(
            model="gemini-3.5-flash",
            contents="東京",
            config={
                "system_instruction": "Judge.",
                "max_output_tokens": 99,
                "response_mime_type": "application/json",
                "response_json_schema": SCHEMA,
            },
        )
    usage = reply.usage_metadata
    output = usage.candidates_token_count + usage.thoughts_token_count
    return reply.text, usage.prompt_token_count, output


def ask_mistral(url, key):
    from mistralai.client import Mistral

    reply = Mistral(server_url=url, api_key=key).chat.complete(
        model="mistral-large-4", messages=CHAT, max_tokens=99, response_format=FORMAT
    )
    usage = reply.usage
    return reply.choices[0].message.content[-1].text, usage.prompt_tokens, usage.completion_tokens


SDKS = {
    "anthropic": ask_anthropic,
    "openai": ask_openai,
    "openai-compatible": ask_openai,
    "azure": ask_azure,
    "gemini": ask_gemini,
    "mistral": ask_mistral,
    "azure/entra": ask_entra,
    "bedrock": ask_bedrock,
    "bedrock/claude": ask_bedrock_claude,
    "vertex": ask_vertex,
    "vertex/claude": ask_vertex_claude,
}


@pytest.mark.parametrize("vendor", SDKS)
def test_the_sdk_reads_the_verdict_and_the_tokens_that_were_billed(vendor):
    provider = MockProvider(Answer(False, "no", reasoning_tokens=7), key="right")
    with provider.serve() as url:
        text, input_tokens, output_tokens = SDKS[vendor](f"{url}/{vendor}", "right")
    assert json.loads(text) == {"reason": "no", "pass": False}
    [call] = provider.calls
    assert (call.vendor, call.instructions, call.text) == (vendor.split("/")[0], "Judge.", "東京")
    assert (call.schema, call.max_output_tokens) == (SCHEMA, 99)
    assert output_tokens == 7 + 7
    assert provider.bill.usd * 1_000_000 == input_tokens + 5 * output_tokens


@pytest.mark.parametrize("vendor", SDKS)
def test_the_sdk_raises_for_a_wrong_key(vendor):
    provider = MockProvider(key="right")
    with (
        provider.serve() as url,
        pytest.raises(Exception, match=r"40[13]|API_KEY_INVALID|AccessDenied"),
    ):
        SDKS[vendor](f"{url}/{vendor}", "wrong")
    assert provider.bill.usd == 0
