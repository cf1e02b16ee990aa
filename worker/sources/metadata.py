"""A record's metadata: its own object, mapped columns, or a span's attributes."""

import re
from typing import Any

from venire.sources.literals import structure_in
from venire.sources.values import MAX_NAME, as_group_id, first, mapping_of

MAX_KEYS = 100

SESSION_KEYS = ("session_id", "sessionId", "thread_id", "conversation_id")

_USERS_OWN = re.compile(
    r"(?:metadata|langfuse\.(?:trace|observation)\.metadata|ai\.telemetry\.metadata"
    r"|traceloop\.association\.properties|langsmith\.metadata)\."
)
# What tracers and OpenTelemetry's conventions write. It holds text, addresses and counts.
_STANDARD = re.compile(
    r"(?:gen_ai|llm|ai|langfuse|langsmith|gcp|openinference|traceloop|logfire|mlflow|pydantic_ai"
    r"|openai|input|output|retrieval|embedding|tool|tag|session|tokentriage|http|url|net|network"
    r"|server|client|user_agent|db|rpc|messaging|code|thread|exception|error|otel|span)\."
    r"|(?:metadata|events|error|final_result|all_messages_events|model_request_parameters"
    r"|tool_arguments|tool_response)$"
)


class Attributes:
    """A span's attributes as a `metadata` field. They are sorted through only if it is read."""

    __slots__ = ("values",)

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values

    def metadata(self) -> dict[str, Any]:
        found = dict(mapping_of(self.values.get("metadata")))
        for key, value in self.values.items():
            if own := _USERS_OWN.match(key):
                found[key[own.end() :]] = value
            elif not _STANDARD.match(key) and _is_short(value):
                found.setdefault(key, value)
        return found


def as_metadata(value: Any) -> dict[str, Any]:
    """Flat, with the first `MAX_KEYS` keys that have a value."""
    if type(value) is not dict:
        value = value.metadata() if type(value) is Attributes else structure_in(value)
    flat: dict[str, Any] = {}
    if type(value) is dict:
        _flatten(value, "", flat)
    return flat


def session_in(metadata: dict[str, Any]) -> str | None:
    return as_group_id(first(metadata, *SESSION_KEYS)) if metadata else None


def _flatten(values: dict[str, Any], prefix: str, flat: dict[str, Any]) -> None:
    for key, value in values.items():
        if type(value) is dict:
            _flatten(value, f"{prefix}{key}.", flat)
        elif value is not None and len(flat) < MAX_KEYS:
            flat[f"{prefix}{key}"] = value


def _is_short(value: Any) -> bool:
    return len(value) <= MAX_NAME if type(value) is str else type(value) in (int, float, bool)
