"""Inspect's JSON logs, or their samples one by one."""

from typing import Any

from venire.sources.decoding.text import TRUNCATED
from venire.sources.fragments import Fragment, Schema
from venire.sources.items import FAILED_CALL, BadInput, EndsEarly, UnknownSchema
from venire.sources.literals import structure_in
from venire.sources.parsing import as_text
from venire.sources.values import as_id, object_in, objects_in

_ATTACHMENT = "attachment://"
_UNFINISHED = "the evaluation stopped before its last sample; finish it with `inspect eval-retry`"
_NO_SAMPLES = "an Inspect log without samples; run the evaluation without --no-log-samples"


def _read(log: dict[str, Any]) -> list[Fragment | BadInput] | None:
    samples = objects_in(log.get("samples"))
    if not samples and log.keys() >= {"eval", "plan", "stats"}:
        raise UnknownSchema(_NO_SAMPLES)
    samples = samples or [log]
    if not all(map(_is_sample, samples)):
        return None
    is_unfinished = "eval" in log and log.get("status") in ("started", "cancelled", "error")
    return [*map(_sample, samples), *([EndsEarly(_UNFINISHED)] if is_unfinished else [])]


def _is_sample(row: dict[str, Any]) -> bool:
    return row.keys() >= {"epoch", "messages"} and "choices" in object_in(row.get("output"))


def _sample(sample: dict[str, Any]) -> Fragment:
    output = object_in(sample["output"])
    choices = objects_in(output["choices"])
    # Beside an answer, the sample's error may be a scorer's.
    if output.get("error") or (sample.get("error") and not choices):
        return FAILED_CALL
    attachments = object_in(sample.get("attachments"))
    logged = objects_in(structure_in(sample["messages"]))
    answer = None
    if choices:
        said = object_in(choices[0].get("message"))
        logged = logged[: _position(said, logged)]
        # An agent's submitted answer is only in `completion`.
        content = output.get("completion") or said.get("content")
        answer = _message(said | {"content": content}, attachments)
    return {
        "id": sample.get("uuid") or f"{as_id(sample.get('id'))}_epoch_{as_id(sample['epoch'])}",
        "prompt": [_message(each, attachments) for each in logged] or sample.get("input"),
        "response": answer,
        "reference": structure_in(sample.get("target")) or None,
        "model": output.get("model") or None,
        "ts": sample.get("started_at"),
        "case": sample.get("id"),
    }


def _position(answer: dict[str, Any], messages: list[dict[str, Any]]) -> int:
    """Where the answer is in the conversation; the end if it was not added to it."""
    for index in reversed(range(len(messages))):
        message = messages[index]
        key = "id" if answer.get("id") else "content"
        if message.get("role") == "assistant" and message.get(key) == answer.get(key):
            return index
    ends_with_one = messages and messages[-1].get("role") == "assistant"
    return len(messages) - 1 if ends_with_one else len(messages)


def _message(message: dict[str, Any], attachments: dict[str, Any]) -> dict[str, Any]:
    content = _resolved(message.get("content"), attachments)
    if message.get("role") == "tool":
        failure = object_in(message.get("error")).get("message")
        return {
            "role": "tool",
            "content": f"Error: {as_text(failure)}" if failure else content,
            "name": message.get("function"),
            "tool_call_id": message.get("tool_call_id"),
        }
    calls = [
        {"id": call.get("id"), "name": call.get("function"), "arguments": call.get("arguments")}
        for call in objects_in(_resolved(message.get("tool_calls"), attachments))
    ]
    return {"role": message.get("role") or "assistant", "content": content, "tool_calls": calls}


def _resolved(value: Any, attachments: dict[str, Any]) -> Any:
    """Inspect keeps long texts and images once, and refers to them."""
    if type(value) is list:
        return [_resolved(item, attachments) for item in value]
    if type(value) is dict:
        return {key: _resolved(item, attachments) for key, item in value.items()}
    if type(value) is str and value.startswith(_ATTACHMENT):
        return attachments.get(value.removeprefix(_ATTACHMENT), TRUNCATED)
    return value


SCHEMA = Schema(("samples", "epoch", "eval"), _read)
