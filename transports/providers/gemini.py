"""Google's Gemini API: generateContent, and batches with inline requests and results."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar
from urllib.parse import quote

import msgspec

from venire.transports.providers.base import (
    SCHEMA_WORDS,
    ModelProvider,
    Provider,
    are_counts,
    no_reply,
    parse,
    usage_of,
)
from venire.transports.providers.batch import (
    NOTHING,
    BatchApi,
    BatchResult,
    Ending,
    Id,
    RemoteBatch,
    decoded,
)
from venire.transports.providers.options import merged
from venire.transports.types import Reply, Stop, Usage

_FILTERS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")
_STOPS: dict[str | None, Stop] = {
    "STOP": "done",
    "MAX_TOKENS": "truncated",
    "CONTINUATION": "truncated",
    **dict.fromkeys(_FILTERS, "refused"),
}
_TOP_LEVEL = ("generationConfig", "safetySettings", "labels", "store")


class _Part(msgspec.Struct, gc=False):
    text: str = ""
    thought: bool | None = None


class _Content(msgspec.Struct, gc=False):
    parts: list[_Part] = []


class _Token(msgspec.Struct, gc=False, rename="camel"):
    token: str = ""
    log_probability: float = 0.0


class _Logprobs(msgspec.Struct, gc=False, rename="camel"):
    chosen_candidates: list[_Token] = []


class _Candidate(msgspec.Struct, gc=False, rename="camel"):
    content: _Content | None = None
    finish_reason: str | None = None
    logprobs_result: _Logprobs | None = None


class _Feedback(msgspec.Struct, gc=False, rename="camel"):
    block_reason: str | None = None


class _Response(msgspec.Struct, gc=False, rename="camel"):
    candidates: list[_Candidate] = []
    prompt_feedback: _Feedback | None = None
    model_version: str | None = None
    usage_metadata: Any = None


_DECODER = msgspec.json.Decoder(_Response)


class GeminiProvider(ModelProvider):
    vendor_url = "https://generativelanguage.googleapis.com"
    has_flex = True
    model_ids: ClassVar[str | None] = r"(?:models/)?(?:gemini-[\w.-]+|gemma-\d[\w.-]*-it)"
    defaults: ClassVar = {
        "least effort": r"thinking|budget",
        "effort": r"thinking|budget",
        "schema": SCHEMA_WORDS,
        "system role": r"(developer|system).?instruction",
    }

    @classmethod
    def batch_api(cls) -> type[BatchApi] | None:
        return GeminiBatches

    def path(self, given: str) -> str:
        model = self.seat.model.removeprefix("models/")
        # A full URL names a model too. The seat's is the one that was priced.
        base = re.sub(r"/models(/[^/]*)?$", "", given.rstrip("/"))
        if base.endswith(":generateContent"):
            return base
        if not re.search(r"/v\d\w*(/|$)", base):
            base += "/v1beta" if re.search("latest|preview|exp", model) else "/v1"
        return f"{base}/models/{quote(model, safe='')}:generateContent"

    def headers(self, key: str | None) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    def options(self) -> Mapping[str, Any]:
        """Settings such as `temperature` may be written without their `generationConfig`."""
        options = _camel(self.seat.options)
        top = {key: options.pop(key) for key in _TOP_LEVEL if key in options}
        config = options | top.pop("generationConfig", {})
        return top | ({"generationConfig": config} if config else {})

    def fields(self, system: str, schema: Mapping[str, Any] | None, text: str) -> dict[str, Any]:
        config: dict[str, Any] = {"maxOutputTokens": self.seat.max_output_tokens}
        if schema is not None:
            config |= {"responseMimeType": "application/json", "responseJsonSchema": schema}
        config = merged(config, {"thinkingConfig": self._thinking()})
        tier = {"serviceTier": "flex"} if self.asks_for_flex() else {}
        if "system role" in self.dropped:
            parts = [{"text": system}, {"text": text}]
            contents = [{"role": "user", "parts": parts}]
            return {"contents": contents, "generationConfig": config, **tier}
        return {
            "systemInstruction": {"parts": [{"text": system}]},
            "contents": [{"role": "user", "parts": [{"text": text}]}],
            "generationConfig": config,
            **tier,
        }

    def decode(self, body: bytes) -> Reply:
        response = parse(_DECODER, body)
        usage, model = _usage(response.usage_metadata), response.model_version
        if usage and self.seat.flex:
            named = response.usage_metadata  # Vertex's key is the first
            usage = self.at_tier(usage, named.get("trafficType") or named.get("serviceTier"))
        if not response.candidates:
            if response.prompt_feedback and response.prompt_feedback.block_reason:
                return Reply("", "refused", usage, model, response.prompt_feedback.block_reason)
            raise no_reply(body)
        candidate = response.candidates[0]
        parts = candidate.content.parts if candidate.content else ()
        text = "".join([part.text for part in parts if not part.thought])
        stop = _STOPS.get(candidate.finish_reason, "other")
        detail = "" if stop == "done" else candidate.finish_reason or "no stop reason"
        tokens = candidate.logprobs_result.chosen_candidates if candidate.logprobs_result else ()
        logprobs = tuple([(token.token, token.log_probability) for token in tokens])
        return Reply(text, stop, usage, model, detail, logprobs)

    def _thinking(self) -> dict[str, Any] | None:
        effort = self.effort()
        theirs = self.options().get("generationConfig", {}).get("thinkingConfig") or ()
        # A level and a budget cannot be sent together.
        if effort is None or "thinkingLevel" in theirs or "thinkingBudget" in theirs:
            return None
        if "gemini-2.5" in self.seat.underlying_model and "least effort" not in self.dropped:
            return {"thinkingBudget": 0 if effort == "minimal" else 128}
        return {"thinkingLevel": effort.upper()}


def _camel(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        re.sub(r"_([a-z])", lambda letter: letter[1].upper(), key): (
            _camel(value) if isinstance(value, Mapping) and key != "labels" else value
        )
        for key, value in options.items()
    }


def _usage(usage: Any) -> Usage | None:
    if not isinstance(usage, dict):
        return None
    answer, thoughts = usage.get("candidatesTokenCount", 0), usage.get("thoughtsTokenCount") or 0
    if not are_counts(answer, thoughts):
        return None
    cached = usage.get("cachedContentTokenCount") or 0
    return usage_of(usage.get("promptTokenCount"), answer + thoughts, cached, 0)


# The batch API

_ROOT = "../../v1beta"
_ENDINGS: dict[str, Ending] = {
    "BATCH_STATE_SUCCEEDED": "done",
    "BATCH_STATE_EXPIRED": "expired",
    "BATCH_STATE_FAILED": "failed",
    "BATCH_STATE_CANCELLED": "cancelled",
}
# An item's error carries gRPC's code.
_STATUSES = {3: 400, 4: 408, 5: 404, 7: 403, 8: 429, 9: 400, 14: 503, 16: 401}


class _Error(msgspec.Struct):
    code: int = 0
    message: str = ""


class _Stats(msgspec.Struct, rename="camel"):
    request_count: int = 0
    successful_request_count: int = 0


class _Batch(msgspec.Struct, rename="camel"):
    create_time: datetime
    state: str = ""
    display_name: str | None = None
    end_time: datetime | None = None
    batch_stats: _Stats = msgspec.field(default_factory=_Stats)


class _Operation(msgspec.Struct):
    name: Id
    metadata: _Batch
    error: _Error | None = None


class _Page(msgspec.Struct, rename="camel"):
    operations: list[_Operation] = []
    next_page_token: str = ""


class _Item(msgspec.Struct, gc=False):
    metadata: dict[str, Any] = {}
    response: msgspec.Raw = NOTHING
    error: _Error | None = None


class _Items(msgspec.Struct, rename="camel"):
    inlined_responses: list[_Item] = []


class _Output(msgspec.Struct, rename="camel"):
    inlined_responses: _Items = msgspec.field(default_factory=_Items)


class _WithOutput(msgspec.Struct):
    output: _Output = msgspec.field(default_factory=_Output)


class _Finished(msgspec.Struct):
    metadata: _WithOutput


class GeminiBatches(BatchApi):
    root = _ROOT
    lists_newest_first = False  # the order is not documented

    def provider(self) -> Provider:
        provider = self.client.provider
        return provider.without("tier") if provider.seat.flex else provider

    def line(self, call_id: bytes, body: bytes) -> bytes:
        return b'{"metadata":{"key":"%b"},"request":%b}' % (call_id, body)

    async def prepare(self, name: str, lines: Sequence[bytes]) -> tuple[str, bytes]:
        model = quote(self.model.removeprefix("models/"), safe="")
        shape = b'{"batch":{"displayName":"%b","inputConfig":{"requests":{"requests":[%b]}}}}'
        body = shape % (name.encode(), b",".join(lines))
        return f"{_ROOT}/models/{model}:batchGenerateContent", body

    def describe(self, document: bytes) -> RemoteBatch:
        return _remote(decoded(document, _Operation))

    async def page(self, cursor: str) -> tuple[list[RemoteBatch], str]:
        page = decoded(await self.request("GET", f"{_ROOT}/batches?pageSize=50{cursor}"), _Page)
        token = quote(page.next_page_token, safe="")
        return list(map(_remote, page.operations)), token and f"&pageToken={token}"

    def read(self, content: bytes) -> Iterator[BatchResult]:
        output = decoded(content, _Finished).metadata.output
        for item in output.inlined_responses.inlined_responses:
            key = str(item.metadata.get("key", ""))
            if item.error:
                body = msgspec.json.encode({"error": {"message": item.error.message}})
                yield BatchResult(key, _STATUSES.get(item.error.code, 500), body)
            else:
                yield BatchResult(key, 200, bytes(item.response))


def _remote(operation: _Operation) -> RemoteBatch:
    batch, target = operation.metadata, f"{_ROOT}/{operation.name}"
    return RemoteBatch(
        operation.name,
        batch.display_name,
        batch.create_time.timestamp(),
        _ENDINGS.get(batch.state),
        batch.end_time.timestamp() if batch.end_time else None,
        batch.batch_stats.request_count,
        batch.batch_stats.successful_request_count,
        outputs=[target],
        to_delete=[target],
        problem=operation.error.message if operation.error else "",
    )
