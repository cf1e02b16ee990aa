"""Gemini's generateContent."""

import re
from typing import ClassVar

from venire.mock.completion import Caching, Completion
from venire.mock.exchange import HttpRequest, Json, MockResponse, Rejection, json_response
from venire.mock.providers.base import MockVendor, new_id, output_limit, text_of, version
from venire.mock.script import Request

FIELDS = {
    *("model", "contents", "systemInstruction", "generationConfig", "safetySettings", "tools"),
    *("toolConfig", "cachedContent", "serviceTier", "store"),
}
CONFIG_FIELDS = {
    *("maxOutputTokens", "temperature", "topP", "topK", "seed", "stopSequences", "candidateCount"),
    *("responseMimeType", "responseSchema", "responseJsonSchema", "responseModalities"),
    *("thinkingConfig", "presencePenalty", "frequencyPenalty", "responseLogprobs", "logprobs"),
    "mediaResolution",
}
STOPS = {"done": "STOP", "truncated": "MAX_TOKENS", "refused": "SAFETY", "other": "OTHER"}
STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
RPC = "type.googleapis.com/google.rpc."
CONTEXT = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."


class MockGemini(MockVendor):
    name = "gemini"
    route = re.compile(r"/(v1|v1beta)/models/([^/:]+):generateContent$")
    errors: ClassVar = {
        "no_key": (403, "Method doesn't allow unregistered callers. Please use API Key.", None),
        "bad_key": (400, "API key not valid. Please pass a valid API key.", "API_KEY_INVALID"),
        "no_credit": (429, "You exceeded your current quota, please check your plan.", "PerDay"),
        "unknown_model": (404, "models/{model} is not found for this API version.", None),
        "too_long": (400, CONTEXT, None),
        "schema_rejected": (400, "JSON mode is not enabled for models/{model}", None),
        "content_filter": (200, "PROHIBITED_CONTENT", None),
    }

    def key(self, incoming: HttpRequest) -> str | None:
        return incoming.headers.get("x-goog-api-key") or incoming.query.get("key")

    def read(self, incoming: HttpRequest, body: Json) -> Request:
        model = incoming.path.rpartition("/")[2].partition(":")[0]
        if model.endswith("-latest") and "/v1beta/" not in incoming.path:
            raise self.rejection("unknown_model", model)
        fields = known_fields(body, FIELDS)
        config = known_fields(fields.get("generationConfig", {}), CONFIG_FIELDS)
        if not fields.get("contents"):
            raise Rejection(400, "* GenerateContentRequest.contents: contents is not specified")
        if any(turn.get("role", "user") not in ("user", "model") for turn in fields["contents"]):
            raise Rejection(400, "Please use a valid role: user, model.")
        if config.get("responseLogprobs") and "flash" in model:
            raise Rejection(400, "Logprobs is not enabled for this model")
        if "thinkingLevel" in config.get("thinkingConfig", {}) and version(model, "gemini")[0] == 2:
            raise Rejection(400, "Thinking level is not supported for this model.")
        schema = config.get("responseJsonSchema") or config.get("responseSchema")
        if schema and config.get("responseMimeType") != "application/json":
            raise Rejection(400, "A response schema needs the mime type 'application/json'.")
        return Request(
            self.name,
            model,
            text_of(fields.get("systemInstruction", {}).get("parts")),
            "\n".join(text_of(turn["parts"]) for turn in fields["contents"]),
            body,
            incoming.headers,
            output_limit(config, "maxOutputTokens"),
            schema,
            flex=fields.get("serviceTier") == "flex",
        )

    def caching(self, request: Request) -> Caching | None:
        return Caching(request.instructions, 4096)

    def reply(self, request: Request, completion: Completion) -> Json:
        candidate: Json = {"finishReason": STOPS[completion.stop], "index": 0}
        if completion.text:
            candidate["content"] = {"role": "model", "parts": [{"text": completion.text}]}
        reply: Json = {
            "candidates": [candidate],
            "modelVersion": completion.model,
            "responseId": new_id(""),
        }
        if completion.report_usage:
            usage = completion.usage
            counts = {
                "promptTokenCount": usage.input_tokens,
                "cachedContentTokenCount": usage.cache_read_tokens,
                "candidatesTokenCount": usage.output_tokens - completion.reasoning_tokens,
                "thoughtsTokenCount": completion.reasoning_tokens,
                "totalTokenCount": usage.input_tokens + usage.output_tokens,
            }
            reply["usageMetadata"] = {name: count for name, count in counts.items() if count}
            reply["usageMetadata"]["serviceTier"] = "flex" if request.flex else "standard"
        return reply

    def error_body(self, error: Rejection) -> Json:
        if error.status == 200:
            return {"promptFeedback": {"blockReason": error.message}}
        details: list[Json] = []
        if error.status == 429:
            quota = f"GenerateRequests{error.code or 'PerMinute'}PerProjectPerModel"
            details.append({"@type": RPC + "QuotaFailure", "violations": [{"quotaId": quota}]})
        elif error.code:
            details.append({"@type": RPC + "ErrorInfo", "reason": error.code})
        status = STATUSES.get(error.status, "INTERNAL")
        fields = {"code": error.status, "message": error.message, "status": status}
        return {"error": fields | {"details": details}}

    def error(self, error: Rejection, retry_after: float | None = None) -> MockResponse:
        body = self.error_body(error)
        if error.code == "PerDay":
            retry_after = 1  # as the real service does, though the quota is gone for the day
        if retry_after is not None and "error" in body:
            hint = {"@type": RPC + "RetryInfo", "retryDelay": f"{retry_after:.6f}s"}
            body["error"]["details"].append(hint)
        return json_response(body, error.status)


def known_fields(fields: Json, allowed: set[str]) -> Json:
    """Protobuf's JSON takes a name in either case, and refuses any that it does not know."""
    camel = {re.sub(r"_(.)", lambda m: m[1].upper(), name): v for name, v in fields.items()}
    if unknown := camel.keys() - allowed:
        problem = f'Unknown name "{min(unknown)}": Cannot find field.'
        raise Rejection(400, f"Invalid JSON payload received. {problem}")
    return camel
