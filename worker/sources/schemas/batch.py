"""The input and output files of OpenAI's and Anthropic's batch jobs, joined on `custom_id`."""

from typing import Any

from venire.sources.fragments import BatchEntry, Fragment, Schema
from venire.sources.values import as_name, first, mapping_of


def _read(line: dict[str, Any]) -> list[Fragment] | None:
    key = as_name(line["custom_id"])
    if key is None or not line.keys().isdisjoint(("prompt", "messages", "request")):
        return None
    request = mapping_of(first(line, "body", "params"))
    if request and "response" in line:  # already joined
        return [{"id": key, "prompt": request, "response": line["response"]}]
    if request:
        return [BatchEntry(key, False, {"prompt": request})]
    if "type" in (result := mapping_of(line.get("result"))):
        failed = result["type"] != "succeeded"
        return [BatchEntry(key, True, {"response": result.get("message")}, failed)]
    if "body" in mapping_of(line.get("response")) or line.get("error"):
        return [BatchEntry(key, True, {"response": line.get("response")}, bool(line.get("error")))]
    return None


SCHEMA = Schema(("custom_id",), _read)
