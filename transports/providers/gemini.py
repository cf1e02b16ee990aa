"""Google's generateContent API."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar
from urllib.parse import quote

import msgspec

from venire.transports.providers.base import ModelWire, are_counts, no_reply, parse, usage_of
from venire.transports.providers.options import merged
from venire.transports.types import Reply, Stop, Usage

_FILTERS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII")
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


class GeminiWire(ModelWire):
    vendor_url = "https://generativelanguage.googleapis.com"
    defaults: ClassVar = {
        "least effort": r"thinking|budget",
        "effort": r"thinking|budget",
        "schema": r"schema|mime.?type|json mode",
        "system role": r"(developer|system).?instruction",
    }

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
        if "system role" in self.dropped:
            parts = [{"text": system}, {"text": text}]
            return {"contents": [{"role": "user", "parts": parts}], "generationConfig": config}
        return {
            "systemInstruction": {"parts": [{"text": system}]},
            "contents": [{"role": "user", "parts": [{"text": text}]}],
            "generationConfig": config,
        }

    def decode(self, body: bytes) -> Reply:
        response = parse(_DECODER, body)
        usage, model = _usage(response.usage_metadata), response.model_version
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
        if "gemini-2.5" in self.seat.model and "least effort" not in self.dropped:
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
