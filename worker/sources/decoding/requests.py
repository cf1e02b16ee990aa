"""A call's input as logged: a provider's body, messages, or just text."""

from typing import Any

from venire.sources.decoding.envelopes import first_whole, holds_a_body, http_body, structure
from venire.sources.decoding.kinds import is_parts, message_in, role_of
from venire.sources.decoding.messages import MessageDecoder
from venire.sources.decoding.parts import Cut, Decoded, Unknown
from venire.sources.decoding.text import TRUNCATED
from venire.sources.values import first, mapping_of, objects_in

_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")
_SETTINGS = ("max_tokens", "max_gen_len", "max_tokens_to_sample", "textGenerationConfig")
_UNKNOWN_REQUEST = Unknown(
    "The prompt is an API's body in an unknown form. Name its text with --map prompt=PATH."
)
_UNKNOWN_ROLE = Unknown(
    "The prompt's messages have an unknown role. Log them as system, user, assistant or tool."
)

# A refusal. It is no part of a message, since other calls in the log may hold those turns.
LACKS_HISTORY = (
    "incomplete",
    "The call continues a conversation whose earlier turns it does not hold, as with "
    "previous_response_id. Send them with each call, or judge with `unit: session`.",
)


def continues(body: dict[str, Any]) -> bool:
    """Whether a body of the Responses API leaves the earlier turns with the provider."""
    if body.get("previous_response_id"):
        return True
    conversation = body.get("conversation")
    name = conversation.get("id") if type(conversation) is dict else conversation
    return type(name) is str and name.startswith("conv_")


def decode_request(value: Any, *, system: Any = None, as_messages: bool = False) -> Decoded:
    """What a model was sent. `as_messages` says that the value is a conversation in any case."""
    decoded = first_whole(value, lambda copy: _request(copy, as_messages), needs_chat=True)
    if system and not decoded.has_system:
        decoder = MessageDecoder()
        _add_system(decoder, system)
        decoded.messages[:0] = decoder.decoded.messages
        decoded.has_media |= decoder.decoded.has_media
    return decoded


def _request(value: Any, as_messages: bool) -> Decoded:
    decoder = MessageDecoder()
    inner = _arguments(http_body(structure(value)))
    decoder.decoded.is_chat = True
    if type(inner) is dict and (messages := _messages_of(inner)) is not None:
        config = mapping_of(inner.get("config"))
        if system := first(inner, *_SYSTEM_KEYS) or first(config, *_SYSTEM_KEYS):
            _add_system(decoder, system)
        listed = structure(messages)
        decoder.add(listed if type(listed) is not list or _is_chat(listed) else messages, "user")
        decoder.add_tools(first(inner, "tools", "functions", "toolConfig") or config.get("tools"))
        decoder.decoded.body = inner
    elif type(inner) is list and is_parts(inner) and not _holds_messages(inner):
        decoder.add({"content": inner}, "user")
    elif role_of(inner) or (type(inner) is list and _holds_messages(inner)):
        decoder.add(inner, "user")
    elif isinstance(inner, Cut):
        decoder.begin("user", inner)
    elif not as_messages and type(inner) is list and inner and all(map(_has_a_speaker, inner)):
        decoder.begin("user", _UNKNOWN_ROLE)
    elif not as_messages and _is_unknown_body(inner):
        decoder.begin("user", _UNKNOWN_REQUEST)
    elif as_messages and type(inner) is str and inner.startswith(('[{"', "[{'")):
        decoder.begin("user", TRUNCATED)
    elif as_messages:
        decoder.add(inner if type(inner) is not list or _is_chat(inner) else value, "user")
    else:
        decoder.decoded.is_chat = False
        decoder.add_content(value, "user")
    return decoder.decoded


def _is_unknown_body(value: Any) -> bool:
    if type(value) is dict and "model" in value and not value.keys().isdisjoint(_SETTINGS):
        return True
    return type(value) in (dict, list) and holds_a_body(value)


def _has_a_speaker(item: Any) -> bool:
    return type(item) is dict and "role" in item and ("parts" in item or "content" in item)


def _add_system(decoder: MessageDecoder, system: Any) -> None:
    content = first(system, "parts", "content") if type(system) is dict else system
    decoder.add({"role": "system", "parts": content}, "system")


def _arguments(value: Any) -> Any:
    """A tracing decorator logs the arguments of the function that made the call."""
    if type(value) is not dict or value.keys() != {"args", "kwargs"}:
        return value
    if _messages_of(named := mapping_of(value["kwargs"])) is not None:
        return named
    only = value["args"][0] if type(value["args"]) is list and len(value["args"]) == 1 else None
    return {"messages": only} if type(only) in (str, list) and not named else value


def _messages_of(request: dict[str, Any]) -> Any:
    if (messages := first(request, "messages", "contents")) is not None:
        return messages
    asked = first(request, "input", "prompt", "inputText")
    is_request = (
        "model" in request
        or not request.keys().isdisjoint(_SETTINGS)
        or request.keys() <= {"prompt", "system"}
        or (type(asked) is list and _holds_messages(asked))
    )
    return asked if is_request else None


def _is_chat(items: list[Any]) -> bool:
    return bool(objects_in(items)) or _holds_messages(items)


def _holds_messages(items: list[Any]) -> bool:
    return any(role_of(message_in(item)) for item in items) or (
        len(items) == 1 and type(items[0]) is list and _holds_messages(items[0])
    )
