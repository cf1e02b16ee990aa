"""Mistral's chat completions: OpenAI's shape, strict about fields, with its own errors."""

import re
from collections.abc import Mapping
from typing import ClassVar

from venire.mock.completion import Completion
from venire.mock.exchange import Json, MockResponse, Rejection
from venire.mock.limits import MockTokenBucket
from venire.mock.providers.base import MockVendor
from venire.mock.providers.openai import MockCompatible
from venire.mock.script import Request

FIELDS = {
    *("model", "messages", "temperature", "top_p", "top_k", "max_tokens", "min_tokens", "stream"),
    *("stop", "random_seed", "metadata", "response_format", "tools", "tool_choice", "n"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty", "logprobs", "top_logprobs"),
    *("prompt_logprobs", "top_prompt_logprobs", "prediction", "parallel_tool_calls"),
    *("reasoning_effort", "prompt_mode", "guardrails", "prompt_cache_key", "service_tier"),
    *("safe_prompt", "watermarking"),
}
CONTEXT = "Prompt contains 140000 tokens, too large for model with 131072 maximum context length"


class MockMistral(MockCompatible):
    name = "mistral"
    route = re.compile(r"/v1/chat/completions$")
    needs_key = True
    errors: ClassVar = {
        **MockCompatible.errors,
        "no_key": (401, "Unauthorized", None),
        "bad_key": (401, "Unauthorized", None),
        "no_credit": (402, "Payment required: check your subscription.", None),
        "unknown_model": (400, "Invalid model: {model}", "invalid_model"),
        "too_long": (400, CONTEXT, None),
    }

    def check(self, body: Json) -> None:
        if unknown := body.keys() - FIELDS:
            message = "Extra inputs are not permitted"
            raise Rejection(422, message, code="extra_forbidden", param=min(unknown))

    def reply(self, request: Request, completion: Completion) -> Json:
        reply = super().reply(request, completion)
        if completion.reasoning_tokens:
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Weighing it."}]}
            chunks = [thinking, {"type": "text", "text": completion.text}]
            reply["choices"][0]["message"]["content"] = chunks
        return reply

    def error_body(self, error: Rejection) -> Json:
        if error.status == 401:
            return {"detail": error.message}
        message: str | Json = error.message
        kind = error.code or ("rate_limited" if error.status == 429 else "invalid_request_error")
        if error.code == "extra_forbidden":
            message = {"detail": [{"type": kind, "loc": ["body", error.param], "msg": message}]}
            kind = "invalid_request_error"
        return {"object": "error", "message": message, "type": kind, "param": None, "code": None}

    def error(self, error: Rejection, retry_after: float | None = None) -> MockResponse:
        return MockVendor.error(self, error, retry_after)

    def limit_headers(self, buckets: Mapping[str, MockTokenBucket], now: float) -> dict[str, str]:
        headers = {}
        for name, bucket in buckets.items():
            unit = "req-minute" if name == "requests" else "tokens-minute"
            headers[f"x-ratelimit-limit-{unit}"] = str(bucket.limit)
            headers[f"x-ratelimit-remaining-{unit}"] = str(bucket.remaining)
        return headers
