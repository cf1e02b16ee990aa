"""LiteLLM's standard logging payload, and the rows of its spend log."""

import re
from typing import Any

from venire.sources.decoding import Copies
from venire.sources.decoding.requests import continues
from venire.sources.fragments import Fragment, Schema
from venire.sources.items import FAILED_CALL, NOT_A_CHAT
from venire.sources.parsing import as_text, embedded
from venire.sources.values import first, mapping_of

_CHAT_CALL = re.compile(r"completion|^_?a?responses|anthropic_mess|generate_content|pass_?through")


def _read(payload: dict[str, Any]) -> list[Fragment] | None:
    if "startTime" not in payload:
        return None
    if payload.get("status") == "failure":
        return [FAILED_CALL]
    call_type = as_text(payload["call_type"] or "completion")
    if not _CHAT_CALL.search(call_type):
        return [NOT_A_CHAT]
    asked = [payload.get(key) for key in ("messages", "proxy_server_request")]
    response = payload.get("response")
    settings = mapping_of(payload.get("model_parameters"))
    fields = {
        "id": first(payload, "id", "request_id"),
        "prompt": Copies(each for each in asked if embedded(each)),
        "system": first(settings, "system", "instructions"),
        "response": None if embedded(response) == {} else response,
        "continues": continues(settings),
        "tools": settings.get("tools"),
        "model": payload.get("model"),
        "ts": payload["startTime"],
        "tags": payload.get("request_tags"),
    }
    return [fields]


SCHEMA = Schema(("call_type",), _read)
