"""AWS Bedrock's Converse API, which has one format for every maker's models."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar
from urllib.parse import quote

import msgspec

from venire.transports.providers.anthropic import cache_minimum
from venire.transports.providers.base import (
    SCHEMA_WORDS,
    ModelProvider,
    are_counts,
    parse,
    surely_has_tokens,
    usage_of,
)
from venire.transports.providers.models import families
from venire.transports.providers.options import merged
from venire.transports.types import CallError, CallErrorKind, Reply, Seat, Stop, Usage

_STOPS: dict[str | None, Stop] = {
    "end_turn": "done",
    "stop_sequence": "done",
    "max_tokens": "truncated",
    "model_context_window_exceeded": "truncated",
    "guardrail_intervened": "refused",
    "content_filtered": "refused",
}
_TOP_LEVEL = ("inferenceConfig", "additionalModelRequestFields", "outputConfig", "requestMetadata")
_INFERENCE = {
    "temperature": "temperature",
    **dict.fromkeys(("top_p", "topP"), "topP"),
    **dict.fromkeys(("stop_sequences", "stopSequences"), "stopSequences"),
}
_BAD_MODEL = r"model identifier is invalid|on-demand throughput|end of its life|maximum tokens you"


class _Block(msgspec.Struct, gc=False):
    text: str = ""  # reasoning is under another key


class _Message(msgspec.Struct, gc=False):
    content: list[_Block] = []


class _Output(msgspec.Struct, gc=False):
    message: _Message = msgspec.field(default_factory=_Message)


class _Tier(msgspec.Struct, gc=False):
    type: str = ""


class _Response(msgspec.Struct, gc=False, rename="camel"):
    output: _Output
    stop_reason: str | None = None
    usage: Any = None
    service_tier: _Tier | None = None


_DECODER = msgspec.json.Decoder(_Response)


class BedrockProvider(ModelProvider):
    counts_output_limit = True
    has_flex = True
    defaults: ClassVar = {
        "least effort": r"thinking|effort",
        "effort": r"thinking|effort",
        "cache": r"cache.?(point|control)|caching",
        "schema": SCHEMA_WORDS,
        "output config": r"output.?config",
        "system role": r"system message",
    }

    def __init__(self, seat: Seat, dropped: frozenset[str] = frozenset()) -> None:
        super().__init__(seat, dropped)
        self._is_claude = "anthropic" in families(seat.underlying_model)
        if seat.region:
            self.vendor_url = f"https://bedrock-runtime.{seat.region}.amazonaws.com"

    def path(self, given: str) -> str:
        # A full URL names a model too. The seat's is the one that was priced.
        base = re.sub(r"/model/[^/]+/converse$", "", given.rstrip("/"))
        return f"{base}/model/{quote(self.seat.model, safe=':')}/converse"

    def options(self) -> Mapping[str, Any]:
        """A setting that Converse does not know goes to the model as it is."""
        rest = dict(self.seat.options)
        options = {key: rest.pop(key) for key in _TOP_LEVEL if key in rest}
        inference = {_INFERENCE[key]: rest.pop(key) for key in _INFERENCE if key in rest}
        for key, loose in (("inferenceConfig", inference), ("additionalModelRequestFields", rest)):
            if loose:
                options[key] = loose | (options.get(key) or {})
        return options

    def fields(self, system: str, schema: Mapping[str, Any] | None, text: str) -> dict[str, Any]:
        opening = self.cached_blocks(system) if self.marks_for_cache(system) else [{"text": system}]
        fields: dict[str, Any] = {"inferenceConfig": {"maxTokens": self.seat.max_output_tokens}}
        if "system role" in self.dropped:
            fields["messages"] = [{"role": "user", "content": [*opening, {"text": text}]}]
        else:
            fields["system"] = opening
            fields["messages"] = [{"role": "user", "content": [{"text": text}]}]
        if schema is not None:
            named = {"name": "verdict", "schema": msgspec.json.encode(schema).decode()}
            form = {"type": "json_schema", "structure": {"jsonSchema": named}}
            fields["outputConfig"] = {"textFormat": form}
        if self.seat.flex:
            fields["serviceTier"] = {"type": "flex"}
        return merged(fields, self._least_reasoning())

    def cached_blocks(self, text: str) -> list[dict[str, Any]]:
        return [{"text": text}, {"cachePoint": {"type": "default"}}]

    def marks_for_cache(self, instructions: str) -> bool:
        caches = self._is_claude and "cache" not in self.dropped
        return caches and surely_has_tokens(instructions, cache_minimum(self.seat.underlying_model))

    def decode(self, body: bytes) -> Reply:
        response = parse(_DECODER, body)
        text = "".join([block.text for block in response.output.message.content])
        stop = _STOPS.get(response.stop_reason, "other")
        detail = "" if stop == "done" else response.stop_reason or "no stop reason"
        tier = response.service_tier.type if response.service_tier else None
        return Reply(text, stop, self.at_tier(_usage(response.usage), tier), None, detail)

    def error(self, status: int, headers: Mapping[str, str], body: bytes, now: float) -> CallError:
        # AWS's front end, which checks credentials, capitalises this key.
        error = super().error(status, headers, body.replace(b'"Message"', b'"message"', 1), now)
        if status == 424 and error.kind is CallErrorKind.FATAL:  # the model failed on this call
            error.kind = CallErrorKind.TRANSIENT
        elif headers.get("x-amzn-errortype", "").startswith("ServiceQuotaExceeded"):
            error.kind = CallErrorKind.RATE_LIMITED
        elif status == 400 and re.search(_BAD_MODEL, str(error)):
            error.kind = CallErrorKind.FATAL
        return error

    def _least_reasoning(self) -> dict[str, Any]:
        effort, options = self.effort(), self.options()
        if effort is None:
            return {}
        if not self._is_claude:
            return {"additionalModelRequestFields": {"reasoning_effort": effort}}
        if effort != "none":
            return {} if "output config" in self.dropped else {"outputConfig": {"effort": "low"}}
        if "thinking" in (options.get("additionalModelRequestFields") or ()):
            return {}
        if "effort" in (options.get("outputConfig") or ()):
            return {}
        return {"additionalModelRequestFields": {"thinking": {"type": "disabled"}}}


def _usage(usage: Any) -> Usage | None:
    if not isinstance(usage, dict):
        return None
    fresh: Any = usage.get("inputTokens")  # the cached tokens are not among these
    read, written = usage.get("cacheReadInputTokens") or 0, usage.get("cacheWriteInputTokens") or 0
    if not are_counts(fresh, read, written):
        return None
    return usage_of(fresh + read + written, usage.get("outputTokens"), read, written)
