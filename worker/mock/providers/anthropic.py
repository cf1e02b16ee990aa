"""Anthropic's Messages API."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import ClassVar

import msgspec

from venire.mock.completion import HOUR, Caching, Completion
from venire.mock.exchange import HttpRequest, Json, Rejection
from venire.mock.limits import MockTokenBucket
from venire.mock.providers.base import (
    MockVendor,
    blocks,
    is_open,
    new_id,
    output_limit,
    subschemas,
    text_of,
    version,
)
from venire.mock.script import Request

OLD_VERSION, NEW_VERSION = "2023-06-01", "2026-10-21"
SAMPLING = ("temperature", "top_p", "top_k")
FIELDS = {
    *("model", "max_tokens", "messages", "system", "cache_control", "container", "diagnostics"),
    *("inference_geo", "metadata", "output_config", "service_tier", "speed", "stop_sequences"),
    *("stream", "thinking", "tool_choice", "tools", *SAMPLING),
}
BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength"}
STOPS = {"done": "end_turn", "truncated": "max_tokens", "refused": "refusal", "other": "pause_turn"}
ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class MockAnthropic(MockVendor):
    name = "anthropic"
    route = re.compile(r"/v1/messages$")
    errors: ClassVar = {
        "no_key": (401, "x-api-key header is required", None),
        "bad_key": (401, "invalid x-api-key", None),
        "no_credit": (400, "Your credit balance is too low to access the Anthropic API.", None),
        "unknown_model": (404, "model: {model}", None),
        "too_long": (400, "prompt is too long: 250000 tokens > 200000 maximum", None),
        "schema_rejected": (400, "output_config.format: Extra inputs are not permitted", None),
        "content_filter": (400, "Output blocked by content filtering policy", None),
    }

    def key(self, incoming: HttpRequest) -> str | None:
        return incoming.headers.get("x-api-key") or super().key(incoming)

    def check_headers(self, incoming: HttpRequest) -> None:
        if incoming.headers.get("anthropic-workspace-id") == "":
            raise Rejection(400, "anthropic-workspace-id: must not be empty")
        api_version = incoming.headers.get("anthropic-version")
        if api_version is None:
            raise Rejection(400, "anthropic-version: header is required")
        if api_version not in (OLD_VERSION, NEW_VERSION):
            raise Rejection(400, f"anthropic-version: {api_version!r} is not a valid version")

    def api_version(self, incoming: HttpRequest, body: Json) -> str:
        return incoming.headers["anthropic-version"]

    def read(self, incoming: HttpRequest, body: Json) -> Request:
        _check(body, self.api_version(incoming, body))
        schema, tool = _schema(body)
        return Request(
            self.name,
            body["model"],
            text_of(body.get("system")),
            "\n".join(text_of(message["content"]) for message in body["messages"]),
            body,
            incoming.headers,
            output_limit(body, "max_tokens"),
            schema,
            tool,
        )

    def caching(self, request: Request) -> Caching | None:
        body = request.body
        seen = prefix = ""
        control: Json | None = None
        for content in (body.get("system", ""), *(m["content"] for m in body["messages"])):
            for block in blocks(content):
                seen += block.get("text", "")
                if block.get("cache_control"):
                    prefix, control = seen, block["cache_control"]
        if body.get("cache_control"):
            prefix, control = seen, body["cache_control"]
        if control is None:
            return None
        seconds = HOUR if control.get("ttl") == "1h" else 300
        return Caching(prefix, cache_minimum(request.model), bills_writes=True, seconds=seconds)

    def reply(self, request: Request, completion: Completion) -> Json:
        usage, stop = completion.usage, STOPS[completion.stop]
        content: list[Json] = []
        if completion.reasoning_tokens:
            content.append({"type": "thinking", "thinking": "", "signature": new_id("")})
        if request.tool and completion.stop == "done":
            call = {"name": request.tool, "input": msgspec.json.decode(completion.text)}
            content.append({"type": "tool_use", "id": new_id("toolu_"), **call})
            stop = "tool_use"
        elif completion.text:
            content.append({"type": "text", "text": completion.text})
        message: Json = {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": completion.model,
            "content": content,
            "stop_reason": stop,
            "stop_sequence": None,
        }
        if stop == "refusal":
            message["stop_details"] = {"type": "refusal", "category": "bio", "explanation": None}
        if completion.report_usage:
            cached = usage.cache_read_tokens + usage.cache_write_tokens
            message["usage"] = {
                "input_tokens": usage.input_tokens - cached,
                "cache_creation_input_tokens": usage.cache_write_tokens,
                "cache_read_input_tokens": usage.cache_read_tokens,
                "output_tokens": usage.output_tokens,
                "service_tier": "batch" if request.batch else "standard",
            }
        return message

    def error_body(self, error: Rejection) -> Json:
        usual = "api_error" if error.status >= 500 else "invalid_request_error"
        detail = {"type": ERROR_TYPES.get(error.status, usual), "message": error.message}
        return {"type": "error", "error": detail, "request_id": new_id("req_")}

    def limit_headers(self, buckets: Mapping[str, MockTokenBucket], now: float) -> dict[str, str]:
        headers = {}
        for name, bucket in buckets.items():
            full = datetime.fromtimestamp(now + bucket.seconds_to_full + 0.999, UTC)
            headers[f"anthropic-ratelimit-{name}-limit"] = str(bucket.limit)
            headers[f"anthropic-ratelimit-{name}-remaining"] = str(bucket.remaining)
            headers[f"anthropic-ratelimit-{name}-reset"] = f"{full:%Y-%m-%dT%H:%M:%SZ}"
        return headers


class MockHostedClaude(MockAnthropic):
    """At a cloud, the model is in the path and the version is in the body."""

    def check_headers(self, incoming: HttpRequest) -> None:
        pass

    def api_version(self, incoming: HttpRequest, body: Json) -> str:
        api_version: str = body.pop("anthropic_version", "")
        if not re.fullmatch(rf"{NEW_VERSION}|{self.name}-2023-\d\d-\d\d", api_version):
            raise Rejection(400, "anthropic_version: Field required")
        return api_version

    def read(self, incoming: HttpRequest, body: Json) -> Request:
        if "model" in body:
            raise Rejection(400, "model: Extra inputs are not permitted")
        return super().read(incoming, body | {"model": self.route.findall(incoming.path)[0]})


def _check(body: Json, api_version: str) -> None:
    for field in ("model", "max_tokens", "messages"):
        if body.get(field) in (None, "", []):
            raise Rejection(400, f"{field}: Field required")
    if unknown := body.keys() - FIELDS:
        raise Rejection(400, f"{min(unknown)}: Extra inputs are not permitted")
    generation = version(body["model"], "claude")
    for field in SAMPLING:
        if field in body and (api_version == NEW_VERSION or generation >= (4, 7)):
            raise Rejection(400, f"{field}: This parameter is not supported.")
    for index, message in enumerate(body["messages"]):
        if message["role"] not in ("user", "assistant"):
            raise Rejection(400, f"messages.{index}.role: Input should be 'user' or 'assistant'")
        if not message["content"]:
            raise Rejection(400, f"messages.{index}: all messages must have non-empty content")
    if body["messages"][-1]["role"] == "assistant" and generation >= (4, 6):
        raise Rejection(400, "This model does not support assistant message prefill.")


def _schema(body: Json) -> tuple[Json | None, str | None]:
    if body.get("tools"):
        return body["tools"][0]["input_schema"], body["tools"][0]["name"]
    form = body.get("output_config", {}).get("format")
    if form is None:
        return None, None
    if form["type"] != "json_schema" or form.keys() != {"type", "schema"}:
        raise Rejection(400, "output_config.format: must hold type 'json_schema' and a schema")
    for part in subschemas(form["schema"]):
        if is_open(part):
            problem = "'additionalProperties' must be explicitly set to false"
            raise Rejection(400, f"output_config.format.schema: For 'object' type, {problem}")
        if bounds := BOUNDS & part.keys():
            raise Rejection(400, f"output_config.format.schema: '{min(bounds)}' is not supported")
    return form["schema"], None


def cache_minimum(model: str) -> int:
    if "sonnet" in model:
        return 1024
    return 512 if version(model, "claude") >= (5, 0) else 4096
