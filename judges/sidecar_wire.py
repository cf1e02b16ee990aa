"""The request that a sidecar is sent: the question, and the record's sections as JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from venire.judges.sections import TURNS, Section

_LISTS = {"reference": "references", "response tool call": "tool_calls"}
_TEXTS = {
    "context": "context",
    "response": "response",
    "final state": "state",
    "response A": "response_a",
    "response B": "response_b",
}


def sidecar_request(terms: Mapping[str, Any], sections: Sequence[Section]) -> str:
    request: dict[str, Any] = {**terms, "messages": []}
    for name, text in sections:
        if name in TURNS:
            request["messages"].append({"role": name.replace(" ", "_"), "content": text})
        elif name in _LISTS:
            request.setdefault(_LISTS[name], []).append(text)
        else:
            request[_TEXTS[name]] = text
    if "tool_calls" in request:
        request.setdefault("response", "")
    return msgspec.json.encode(request).decode()
