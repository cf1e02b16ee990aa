"""Amazon Bedrock's model invocation logs, from S3, CloudWatch or Athena."""

import re
from collections.abc import Iterator
from typing import Any

from venire.sources.decoding import Cut
from venire.sources.decoding.bodies import request_body, response_body
from venire.sources.fragments import Fragment, Schema
from venire.sources.items import FAILED_CALL, NOT_A_CHAT, BadInput
from venire.sources.literals import structure_in
from venire.sources.parsing import as_text
from venire.sources.values import ABSENT, first, lookup, object_in, objects_in

_TYPE = "ModelInvocationLog"
_EVENT_LISTS = ("events", "logEvents")
_MESSAGES = ("message", "@message")
_OTHER_MODELS = re.compile(r"embed|rerank|image|canvas|reel|stability\.")
_ARN = re.compile(r"arn:.*:(?:foundation-model|inference-profile)/")
_IN_S3 = Cut(
    "Bedrock wrote this large body to an S3 object of its own. Copy that object's JSON into the "
    "log as inputBodyJson or outputBodyJson."
)
_NOT_LOGGED = Cut("Bedrock logged no body. Turn on text delivery in its logging settings.")


def _read(document: dict[str, Any]) -> list[Fragment | BadInput] | None:
    if first(document, "schemaType", "schematype") == _TYPE:
        return [_invocation(document)]
    events = objects_in(structure_in(first(document, *_EVENT_LISTS))) or [document]
    messages = [as_text(first(event, *_MESSAGES)) for event in events]
    return [*_invocations(messages)] if any(f'"{_TYPE}"' in it for it in messages) else None


def _invocations(messages: list[str]) -> Iterator[Fragment | BadInput]:
    for message in messages:
        if (entry := object_in(message)).get("schemaType") == _TYPE:
            yield _invocation(entry)
        elif message.startswith("{"):  # Bedrock also logs a sentence to test its rights
            yield BadInput("a CloudWatch event is no whole invocation; export it again as JSON")


def _invocation(entry: dict[str, Any]) -> Fragment:
    model = as_text(_get(entry, "modelId") or "")
    if _get(entry, "errorCode"):
        return FAILED_CALL
    if _OTHER_MODELS.search(model):
        return NOT_A_CHAT
    return {
        "id": _get(entry, "requestId"),
        "prompt": request_body(_body(entry, "input")),
        "response": response_body(_body(entry, "output")),
        "model": _ARN.sub("", model) or None,
        "ts": entry.get("timestamp"),
        "tags": object_in(_get(entry, "requestMetadata")),
    }


def _body(entry: dict[str, Any], side: str) -> Any:
    holder = object_in(entry.get(side))
    if body := _get(holder, f"{side}BodyJson") or _get(entry, f"{side}.{side}BodyJson"):
        return body
    return _IN_S3 if _get(holder, f"{side}BodyS3Path") else _NOT_LOGGED


def _get(holder: dict[str, Any], path: str) -> Any:
    """In any case, as Athena lowers it."""
    return None if (value := lookup(holder, path)) is ABSENT else value


SCHEMA = Schema(("schemaType", "schematype", *_EVENT_LISTS, *_MESSAGES), _read)
