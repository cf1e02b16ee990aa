"""OpenAI's chat completions, and Azure's and local servers' versions of them."""

import math
import re
from collections.abc import Mapping
from typing import ClassVar

from venire.mock.completion import Caching, Completion, input_tokens
from venire.mock.exchange import HttpRequest, Json, MockResponse, Rejection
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

FIELDS = {
    *("model", "messages", "audio", "frequency_penalty", "function_call", "functions"),
    *("logit_bias", "logprobs", "max_completion_tokens", "max_tokens", "metadata", "modalities"),
    *("moderation", "n", "parallel_tool_calls", "prediction", "presence_penalty"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "reasoning_effort"),
    *("response_format", "safety_identifier", "seed", "service_tier", "stop", "store", "stream"),
    *("stream_options", "temperature", "tool_choice", "tools", "top_logprobs", "top_p", "user"),
    *("verbosity", "web_search_options"),
}
CONTEXT = "This model's maximum context length is 128000 tokens. Please reduce your messages."
NO_SCHEMA = "Invalid parameter: 'response_format' of type 'json_schema' is not supported."
NO_QUOTA = "You exceeded your current quota, please check your plan and billing details."


class MockCompatible(MockVendor):
    """vLLM, llama.cpp and the like: no key unless one is set, and unknown fields are ignored."""

    name = "openai-compatible"
    route = re.compile(r"/chat/completions$")
    needs_key = False
    stops: ClassVar = {
        "done": "stop",
        "truncated": "length",
        "refused": "content_filter",
        "other": "error",
    }
    errors: ClassVar = {
        "no_key": (401, "You didn't provide an API key.", None),
        "bad_key": (401, "Incorrect API key provided.", "invalid_api_key"),
        "no_credit": (429, NO_QUOTA, "insufficient_quota"),
        "unknown_model": (404, "The model `{model}` does not exist.", "model_not_found"),
        "too_long": (400, CONTEXT, "context_length_exceeded"),
        "schema_rejected": (400, NO_SCHEMA, None),
        "content_filter": (400, "The prompt was filtered by the content policy.", "content_filter"),
    }

    def read(self, incoming: HttpRequest, body: Json) -> Request:
        for field in ("model", "messages"):
            if not body.get(field):
                raise Rejection(400, f"Missing required parameter: '{field}'.", param=field)
        self.check(body)
        system: list[str] = []
        others: list[str] = []
        for message in body["messages"]:
            into = system if message["role"] in ("system", "developer") else others
            into.append(text_of(message.get("content")))
        form = body.get("response_format") or {}
        schema = form["json_schema"]["schema"] if form.get("type") == "json_schema" else None
        tool = body["tools"][0]["function"] if body.get("tools") else {}
        return Request(
            self.name,
            body["model"],
            "\n".join(system),
            "\n".join(others),
            body,
            incoming.headers,
            output_limit(body, "max_completion_tokens") or output_limit(body, "max_tokens"),
            tool.get("parameters", schema),
            tool.get("name"),
            flex=body.get("service_tier") == "flex",
        )

    def check(self, body: Json) -> None:
        """Rejects what this vendor alone would."""

    def reply(self, request: Request, completion: Completion) -> Json:
        message: Json = {"role": "assistant", "content": completion.text}
        stop = self.stops[completion.stop]
        if completion.stop == "refused":
            message["content"] = completion.text or None
        elif request.tool and completion.stop == "done":
            function = {"name": request.tool, "arguments": completion.text}
            call = {"id": new_id("call_"), "type": "function", "function": function}
            message, stop = message | {"content": None, "tool_calls": [call]}, "tool_calls"
        reply: Json = {
            "id": new_id("chatcmpl-"),
            "object": "chat.completion",
            "created": int(request.time),
            "model": completion.model,
            "choices": [{"index": 0, "message": message, "finish_reason": stop}],
        }
        if request.body.get("logprobs") and completion.probability:
            token = {"token": completion.text, "logprob": math.log(completion.probability)}
            reply["choices"][0]["logprobs"] = {"content": [token]}
        if "service_tier" in request.body:
            reply["service_tier"] = "flex" if request.flex else "default"
        if completion.report_usage:
            usage = completion.usage
            reply["usage"] = {
                "prompt_tokens": usage.input_tokens,
                "completion_tokens": usage.output_tokens,
                "total_tokens": usage.input_tokens + usage.output_tokens,
                "prompt_tokens_details": {
                    "cached_tokens": usage.cache_read_tokens,
                    "cache_write_tokens": usage.cache_write_tokens,
                },
                "completion_tokens_details": {"reasoning_tokens": completion.reasoning_tokens},
            }
        return reply

    def error_body(self, error: Rejection) -> Json:
        kind = "server_error" if error.status >= 500 else "invalid_request_error"
        code = error.code
        if error.status == 429:
            kind, code = code or "requests", code or "rate_limit_exceeded"
        detail = {"message": error.message, "type": kind, "param": error.param, "code": code}
        return {"error": detail}

    def error(self, error: Rejection, retry_after: float | None = None) -> MockResponse:
        response = super().error(error, retry_after)
        if retry_after is not None:
            response.headers["retry-after-ms"] = str(math.ceil(retry_after * 1000))
        return response

    def limit_headers(self, buckets: Mapping[str, MockTokenBucket], now: float) -> dict[str, str]:
        headers = {}
        for name, bucket in buckets.items():
            headers[f"x-ratelimit-limit-{name}"] = str(bucket.limit)
            headers[f"x-ratelimit-remaining-{name}"] = str(bucket.remaining)
            headers[f"x-ratelimit-reset-{name}"] = _duration(bucket.seconds_to_full)
        return headers


class MockOpenAI(MockCompatible):
    name = "openai"
    route = re.compile(r"/v1/chat/completions$")
    needs_key = True

    def check(self, body: Json) -> None:
        if unknown := body.keys() - FIELDS:
            name = min(unknown)
            message = f"Unknown parameter: '{name}'."
            raise Rejection(400, message, code="unknown_parameter", param=name)
        if field := _unsupported(body):
            message = f"Unsupported parameter: '{field}' is not supported with this model."
            cure = " Use 'max_completion_tokens' instead." if field == "max_tokens" else ""
            raise Rejection(400, message + cure, code="unsupported_parameter", param=field)
        form = body.get("response_format") or {}
        if form.get("type") == "json_schema" and (problem := _schema_problem(form["json_schema"])):
            message = f"Invalid schema for response_format: {problem}."
            raise Rejection(400, message, param="response_format")

    def caching(self, request: Request) -> Caching | None:
        if version(request.model, "gpt") < (5, 6):
            return Caching(request.instructions, 1024)
        implicit = request.body.get("prompt_cache_options", {}).get("mode") != "explicit"
        seen = marked = ""
        for message in request.body["messages"]:
            for part in blocks(message.get("content")):
                seen += part.get("text", "")
                if part.get("prompt_cache_breakpoint"):
                    marked = seen
        prefix = marked or (request.instructions if implicit else "")
        return Caching(prefix, 1024, bills_writes=True, writes_whole_prompt=implicit, seconds=1800)

    def limited_tokens(self, request: Request) -> int:
        return input_tokens(request) + (request.max_output_tokens or 0)


class MockAzure(MockOpenAI):
    name = "azure"
    route = re.compile(r"/openai/(?:v1|deployments/([^/]+))/chat/completions$")
    errors: ClassVar = {
        **MockOpenAI.errors,
        "no_key": (401, "Access denied due to missing subscription key.", "401"),
        "bad_key": (401, "Access denied due to invalid subscription key.", "401"),
        "unknown_model": (404, "The API deployment does not exist.", "DeploymentNotFound"),
    }

    def key(self, incoming: HttpRequest) -> str | None:
        return incoming.headers.get("api-key") or super().key(incoming)

    def read(self, incoming: HttpRequest, body: Json) -> Request:
        if (found := self.route.search(incoming.path)) and found[1]:
            if "api-version" not in incoming.query:
                raise Rejection(404, "Resource not found", code="404")
            body = body | {"model": found[1]}
        return super().read(incoming, body)


def _unsupported(body: Json) -> str | None:
    model = body["model"]
    generation = version(model, "gpt")
    can_reason = generation >= (5, 0) or re.match(r"o\d", model) is not None
    reasoning = can_reason and body.get("reasoning_effort") != "none"
    refused = {
        "max_tokens": can_reason,
        "temperature": reasoning and body.get("temperature") != 1,
        "logprobs": reasoning and body.get("logprobs"),
        "n": generation >= (6, 0),
        "reasoning_effort": (0, 0) < generation < (5, 0),
    }
    return next((name for name in refused if refused[name] and name in body), None)


def _schema_problem(form: Json) -> str | None:
    if not re.fullmatch(r"[\w-]{1,64}", form.get("name", "")):
        return "'name' is required, and holds only letters, digits, '_' and '-'"
    for part in subschemas(form["schema"]) if form.get("strict") else ():
        if is_open(part):
            return "'additionalProperties' is required to be supplied and to be false"
        if part.get("properties", {}).keys() != set(part.get("required", ())):
            return "'required' must be an array including every key in properties"
        if "$ref" in part and len(part) > 1:
            return "$ref cannot have keywords beside it"
    return None


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{math.ceil(seconds * 1000)}ms"
    minutes, rest = divmod(round(seconds, 3), 60)
    return f"{minutes:.0f}m{rest:g}s" if minutes else f"{rest:g}s"
