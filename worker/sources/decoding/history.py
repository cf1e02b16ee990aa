"""The earlier turns of a chat, as applications keep them beside the new question."""

import re
from typing import Any

from venire.sources.decoding.kinds import ROLES, message_in, role_of
from venire.sources.decoding.parts import Decoded, Message, Text, Unknown
from venire.sources.decoding.requests import decode_request
from venire.sources.literals import structure_in

_ROLES = ROLES | {"question": "user", "query": "user", "input": "user", "prompt": "user"}
_ROLES |= {"answer": "assistant", "response": "assistant", "output": "assistant"}
_SPEAKER = re.compile(r"^(system|user|human|assistant|ai|bot): ?", re.IGNORECASE | re.MULTILINE)
_UNKNOWN = Unknown(
    "The history is in an unknown form. Log it as messages with a `role` and `content`, or leave "
    "it out with --map history="
)


def add_history(request: Decoded, history: Any, response: Any) -> None:
    """Puts the earlier turns between the request's system prompt and its question."""
    earlier = _decode(history)
    request.has_media |= earlier.has_media
    system = request.messages[: request.has_system]
    turns = _followed_by(earlier.messages, request.messages[len(system) :], response)
    request.messages = turns if earlier.has_system else system + turns


def _followed_by(history: list[Message], new: list[Message], response: Any) -> list[Message]:
    """The history may have been saved after the question, or the answer too, was added to it."""
    answered = [*new, Message("assistant", [Text(response)])]
    if history[-len(answered) :] == answered:
        return history[:-1]
    if new[: len(history)] == history:
        return new
    return history if history[-len(new) :] == new else history + new


def _decode(value: Any) -> Decoded:
    value = structure_in(value)
    if type(value) is dict and "messages" in value:
        value = value["messages"]
    items = value if type(value) is list else [value]
    messages = [message for item in items for message in _messages(message_in(item))]
    return decode_request(messages or None, as_messages=True)


def _messages(item: Any) -> list[Any]:
    """One message, a question with its answer, or a transcript with the speakers' names."""
    if type(item) is str:
        before, *pieces = _SPEAKER.split(item)
        said = zip(pieces[::2], pieces[1::2], strict=True)
        named = [{"role": role, "content": text.strip()} for role, text in said]
        return [item] if before.strip() else named
    if type(item) is list and len(item) == 2:
        item = {"user": item[0], "assistant": item[1]}
    if type(item) is not dict:
        return [_UNKNOWN]
    if role_of(item) or ("role" in item and "content" in item):
        return [item]
    if speaker := item.get("role") or item.get("from"):  # Cohere, ShareGPT
        text = item.get("message", item.get("value"))
        return [_UNKNOWN if text is None else {"role": speaker, "content": text}]
    exchange = [{"role": _ROLES[key], "content": item[key]} for key in item if key in _ROLES]
    exchange.sort(key=lambda message: message["role"] == "assistant")
    return [each for each in exchange if each["content"] is not None] or [_UNKNOWN]
