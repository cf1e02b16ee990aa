"""Vertex AI's request-response logs, as exported from their BigQuery table."""

from typing import Any

from venire.sources.decoding import Cut
from venire.sources.decoding.bodies import request_body, response_body
from venire.sources.fragments import Fragment, Schema
from venire.sources.items import NOT_A_CHAT
from venire.sources.literals import structure_in
from venire.sources.parsing import as_text, embedded

_REQUESTS = ("full_request", "request_payload")
_NOT_LOGGED = Cut("The row has no body. Export the columns full_request and full_response.")


def _read(row: dict[str, Any]) -> list[Fragment] | None:
    if "logging_time" not in row and not row.keys() >= {"full_request", "full_response"}:
        return None
    model = as_text(row.get("model") or "").rpartition("/")[2]
    if "embedding" in model:
        return [NOT_A_CHAT]
    answer = _body(row, "response")
    is_streamed = as_text(row.get("api_method")).lower().endswith("streamgeneratecontent")
    if is_streamed and type(answer) is dict and "candidates" in answer:
        answer = [answer]  # as a stream, it is whole only if it says why it finished
    fields = {
        "id": row.get("request_id"),
        "prompt": request_body(_body(row, "request")),
        "response": response_body(answer),
        "model": model or None,
        "ts": row.get("logging_time"),
    }
    return [fields]


def _body(row: dict[str, Any], side: str) -> Any:
    """Partners' models have only the payload: a list of strings, one for each chunk."""
    if full := structure_in(row.get(f"full_{side}")):
        return full
    payload = structure_in(row.get(f"{side}_payload"))
    if type(payload) is list and payload:
        payload = [*map(embedded, payload)]
        return payload[0] if len(payload) == 1 else payload
    return payload or _NOT_LOGGED


SCHEMA = Schema(_REQUESTS, _read)
