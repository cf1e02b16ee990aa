"""Anthropic's Messages API."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec

from venire.transports.providers.base import (
    ModelWire,
    are_counts,
    parse,
    surely_has_tokens,
    usage_of,
)
from venire.transports.types import Reply, Stop, Usage

_STOPS: dict[str | None, Stop] = {
    "end_turn": "done",
    "stop_sequence": "done",
    "max_tokens": "truncated",
    "model_context_window_exceeded": "truncated",
    "refusal": "refused",
}
# The fewest tokens that a model caches. The first match holds.
_CACHE_MINIMUM = {
    r"claude-(haiku-5|opus-5|sonnet-5[-.]5|fable|mythos)": 512,
    r"claude-(sonnet|opus-4[-.]8)": 1024,
    r"claude-opus-4[-.]7": 2048,
    r"": 4096,
}


class _Block(msgspec.Struct, gc=False):
    type: str
    text: str = ""


class _StopDetails(msgspec.Struct, gc=False):
    category: str | None = None


class _Message(msgspec.Struct, gc=False):
    content: list[_Block]
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None
    model: str | None = None
    usage: Any = None


_DECODER = msgspec.json.Decoder(_Message)


class AnthropicWire(ModelWire):
    vendor_url = "https://api.anthropic.com"
    defaults: ClassVar = {
        "least effort": r"thinking|effort",
        "effort": r"thinking|effort|output_config(?!\.format)",
        "cache": r"cache_control",
        "schema": r"output_config|output.format|schema|structured output",
    }

    def path(self, given: str) -> str:
        base = given.rstrip("/")
        return base if base.endswith("/messages") else f"{base.removesuffix('/v1')}/v1/messages"

    def headers(self, key: str | None) -> dict[str, str]:
        # The newer version refuses sampling settings on every model.
        samples = any(
            self.seat.options.get(n) is not None for n in ("temperature", "top_p", "top_k")
        )
        version = {"anthropic-version": "2023-06-01" if samples else "2026-10-21"}
        return version | ({"x-api-key": key} if key else {})

    def fields(self, system: str, schema: Mapping[str, Any] | None, text: str) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "model": self.seat.model,
            "max_tokens": self.seat.max_output_tokens,
            "system": system,
            "messages": [{"role": "user", "content": text}],
        }
        if "cache" not in self.dropped and surely_has_tokens(system, self._cache_minimum()):
            cached = {"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}
            fields["system"] = [cached]
        output: dict[str, Any] = {}
        if schema is not None:
            output["format"] = {"type": "json_schema", "schema": schema}
        effort, options = self.effort(), self.seat.options
        steered = "thinking" in options or "effort" in (options.get("output_config") or ())
        if effort == "none" and not steered:
            fields["thinking"] = {"type": "disabled"}
        elif effort not in (None, "none"):
            output["effort"] = "low"
        return fields | ({"output_config": output} if output else {})

    def decode(self, body: bytes) -> Reply:
        message = parse(_DECODER, body)
        text = "".join([block.text for block in message.content if block.type == "text"])
        stop = _STOPS.get(message.stop_reason, "other")
        detail = "" if stop == "done" else message.stop_reason or "no stop reason"
        if message.stop_details and message.stop_details.category:
            detail += f": {message.stop_details.category}"
        return Reply(text, stop, _usage(message.usage), message.model, detail)

    def _cache_minimum(self) -> int:
        model = self.seat.model.lower()
        return next(tokens for ids, tokens in _CACHE_MINIMUM.items() if re.search(ids, model))


def _usage(usage: Any) -> Usage | None:
    if not isinstance(usage, dict):
        return None
    fresh: Any = usage.get("input_tokens")
    read = usage.get("cache_read_input_tokens") or 0
    written = usage.get("cache_creation_input_tokens") or 0
    if not are_counts(fresh, read, written):
        return None
    total = fresh + read + written
    return usage_of(total, usage.get("output_tokens"), read, written, usage.get("cost"))
