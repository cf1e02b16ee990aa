"""AWS Bedrock: Converse, and InvokeModel for Claude. Of a signature, only the key id is checked."""

import re
from typing import ClassVar

import msgspec

from venire.mock.completion import Caching, Completion
from venire.mock.exchange import HttpRequest, Json, MockResponse, Rejection
from venire.mock.providers.anthropic import MockHostedClaude, cache_minimum
from venire.mock.providers.base import MockVendor, output_limit, text_of, version
from venire.mock.script import Request

FIELDS = {
    *("messages", "system", "inferenceConfig", "toolConfig", "guardrailConfig", "outputConfig"),
    *("additionalModelRequestFields", "additionalModelResponseFieldPaths", "promptVariables"),
    *("requestMetadata", "performanceConfig", "serviceTier", "projectIdentifier"),
}
STOPS = {
    "done": "end_turn",
    "truncated": "max_tokens",
    "refused": "content_filtered",
    "other": "malformed_model_output",
}
ERROR_TYPES = {
    400: "Validation",
    403: "AccessDenied",
    404: "ResourceNotFound",
    408: "ModelTimeout",
    424: "ModelError",
    429: "Throttling",
    503: "ServiceUnavailable",
}
SIGNED = re.compile(r"AWS4-HMAC-SHA256 Credential=([^/]+)/\d{8}/[\w-]+/bedrock/aws4_request,")
NO_SCHEMA = "The model returned errors: output_config.format: Extra inputs are not permitted"


class _Bedrock(MockVendor):
    name = "bedrock"
    errors: ClassVar = {
        "no_key": (403, "Authorization header is missing", None),
        "bad_key": (403, "The security token included in the request is invalid.", None),
        "no_credit": (403, "Model access is denied due to INVALID_PAYMENT_INSTRUMENT.", None),
        "unknown_model": (400, "The provided model identifier is invalid.", None),
        "too_long": (400, "Input is too long for requested model.", None),
        "schema_rejected": (400, NO_SCHEMA, None),
        "content_filter": (400, "Output blocked by content filtering policy", None),
    }

    def key(self, incoming: HttpRequest) -> str | None:
        signed = SIGNED.match(incoming.headers.get("authorization", ""))
        return signed[1] if signed else MockVendor.key(self, incoming)

    def error_body(self, error: Rejection) -> Json:
        return {"message": error.message}

    def error(self, error: Rejection, retry_after: float | None = None) -> MockResponse:
        response = super().error(error)
        kind = ERROR_TYPES.get(error.status, "InternalServer")
        response.headers["x-amzn-errortype"] = f"{kind}Exception"
        return response


class MockBedrockClaude(_Bedrock, MockHostedClaude):
    route = re.compile(r"/model/(.+)/invoke$")


class MockBedrock(_Bedrock):
    route = re.compile(r"/model/(.+)/converse$")

    def read(self, incoming: HttpRequest, body: Json) -> Request:
        if unknown := body.keys() - FIELDS:
            raise Rejection(400, f"Malformed input: extraneous key [{min(unknown)}].")
        if body["messages"][0]["role"] != "user":
            raise Rejection(400, "A conversation must start with a user message.")
        model, schema = self.route.findall(incoming.path)[0], None
        if form := body.get("outputConfig", {}).get("textFormat"):
            if version(model.rpartition("anthropic.")[2], "claude") >= (4, 7):
                raise self.rejection("schema_rejected")
            schema = msgspec.json.decode(form["structure"]["jsonSchema"]["schema"])
        return Request(
            self.name,
            model,
            text_of(body.get("system")),
            "\n".join(text_of(message["content"]) for message in body["messages"]),
            body,
            incoming.headers,
            output_limit(body.get("inferenceConfig", {}), "maxTokens"),
            schema,
            flex=body.get("serviceTier") == {"type": "flex"},
        )

    def caching(self, request: Request) -> Caching | None:
        if not any("cachePoint" in block for block in request.body.get("system", ())):
            return None
        least = cache_minimum(request.model.rpartition("anthropic.")[2])
        return Caching(request.instructions, least, bills_writes=True)

    def limited_tokens(self, request: Request) -> int:
        return super().limited_tokens(request) + (request.max_output_tokens or 0)

    def reply(self, request: Request, completion: Completion) -> Json:
        content: list[Json] = [{"text": completion.text}] if completion.text else []
        if completion.reasoning_tokens:
            content.insert(0, {"reasoningContent": {"reasoningText": {"text": "Hmm."}}})
        reply: Json = {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": STOPS[completion.stop],
            "metrics": {"latencyMs": 1},
            "serviceTier": {"type": "flex" if request.flex else "default"},
        }
        if completion.report_usage:
            usage = completion.usage
            cached = usage.cache_read_tokens + usage.cache_write_tokens
            reply["usage"] = {
                "inputTokens": usage.input_tokens - cached,
                "outputTokens": usage.output_tokens,
                "totalTokens": usage.input_tokens + usage.output_tokens,
                "cacheReadInputTokens": usage.cache_read_tokens,
                "cacheWriteInputTokens": usage.cache_write_tokens,
            }
        return reply
