"""A call's output as logged: a provider's body, messages, a stream, or just text."""

import re
from typing import Any

from venire.sources.decoding.envelopes import first_whole, holds_a_body, http_body, structure
from venire.sources.decoding.kinds import is_parts, message_in, role_of, unwrapped
from venire.sources.decoding.messages import MessageDecoder
from venire.sources.decoding.parts import Alternatives, Cut, Decoded, Error, Message, Text, Unknown
from venire.sources.decoding.streams import stream_in
from venire.sources.decoding.text import SDK_ERROR, is_prose, is_stream
from venire.sources.parsing import as_text, embedded
from venire.sources.values import as_name, first, mapping_of, objects_in

Body = dict[str, Any]

# A plain completion's key, with a key that only the provider's body would have beside it.
_COMPLETIONS = {
    "completion": "stop_reason",  # Anthropic
    "generation": "stop_reason",  # Llama on Bedrock
    "response": "eval_count",  # Ollama
    "text": "generation_id",  # Cohere
    "outputText": "completionReason",  # Titan
}
_LANGCHAIN_KEYS = frozenset(("generations", "response_metadata", "kwargs", "data"))
_USAGE_KEYS = ("usage", "usageMetadata", "usage_metadata")
# Every body, message, part and event that is decoded here has at least one of these keys.
_BODY_KEYS = frozenset(
    (
        *("type", "role", "content", "parts", "message", "messages", "body", "object", "error"),
        *("choices", "output", "candidates", "promptFeedback", "prompt_feedback", "results"),
        *("tool_calls", "toolCallId", "function", "additional_kwargs", "generated_text", "done"),
        *("thought", "toolUse", "arguments", "completion", "detail", "Error", "__type"),
        *("messageStart", "contentBlockDelta", *_COMPLETIONS.values()),
        *_LANGCHAIN_KEYS,
        *_USAGE_KEYS,
    )
)
_ERROR_KEYS = frozenset(
    (
        *("error", "type", "code", "status", "status_code", "message", "request_id", "user_id"),
        *("id", "object", "model", "created", "provider", "error_type", "param"),
        *("usage", "timestamp", "detail"),
    )
)
_PROVIDER_TROUBLE = re.compile(
    r"rate.?limit|time[d ]*out|overloaded|unavailable|quota|api.?key|internal server|bad gateway",
    re.IGNORECASE,
)
_OF_ERRORS = re.compile("error")
_OF_MESSAGES = re.compile("role|message|tool|function|block|completion")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')

_UNFINISHED = Cut("The response was logged before it was finished. Log it once it has ended.")
_UNKNOWN_RESPONSE = Unknown(
    "The response is an API's body in an unknown form. Name its text with --map response=PATH."
)


def decode_response(value: Any, request: Decoded) -> Decoded:
    """What it answered. The request tells JSON that it was asked for from an envelope."""
    return first_whole(value, lambda copy: _response(copy, request), needs_chat=False)


def response_id_in(value: Any) -> str | None:
    """The provider's id in a response's body, or in what LangChain makes of one."""
    body = mapping_of(value)
    return _response_id(body, is_body=bool(body and _answer_in(body)))


def is_own_json(text: str) -> bool:
    """Whether this is surely data that a model wrote. Like `is_prose`, it is a quick test."""
    is_unmarked = text[:1] in "[{" and is_prose(f"JSON {text}")  # whatever it starts with
    value = embedded(text) if is_unmarked else None
    items = value if type(value) is list else [value]
    is_data = all(type(item) is dict and _BODY_KEYS.isdisjoint(item) for item in items)
    return is_data and not (text.find("{", 1) > 0 and holds_a_body(text))


def _response_id(body: Body, *, is_body: bool) -> str | None:
    if _LANGCHAIN_KEYS.isdisjoint(body):
        return as_name(first(body, "id", "responseId", "response_id")) if is_body else None
    message = unwrapped(mapping_of(_generation(body).get("message")) or body)  # whose id is its own
    holder = mapping_of(message.get("response_metadata")) | mapping_of(body.get("llm_output"))
    return as_name(holder.get("id"))


def _response(value: Any, request: Decoded) -> Decoded:
    if type(value) is str and (is_prose(value) or is_own_json(value)):
        return Decoded([Message("assistant", [Text(value)])])
    decoder = MessageDecoder()
    decoded = decoder.decoded
    outer = structure(value)
    body = _body_in(value, http_body(outer), request)
    may_be_own = type(value) is str and not request.is_chat
    choices: list[Any]
    if _is_failure(outer, body):
        choices = [] if may_be_own and _asks_for_json(request, _OF_ERRORS) else [Error()]
    elif type(body) is dict and (choices := _answer_in(body)):
        decoder.add_tools(body.get("tools"))
        decoded.body = body
    elif type(value) is dict and _says_only_error(value):
        choices = [] if _asks_for_json(request) else [Error()]
    elif choices := _bare_answer(body):
        if may_be_own and (_asks_for_json(request, _OF_MESSAGES) or _is_hand_written(value, body)):
            choices = []
    elif isinstance(body, Cut):
        choices = [body]
    elif _is_unknown_body(body) and not _asks_for_json(request):
        choices = [_UNKNOWN_RESPONSE]
    if not choices:
        decoder.add_content(value, "assistant")
        return decoded
    _add_choices(decoder, choices)
    decoded.is_chat = True
    if type(body) is dict:
        decoded.response_id = _response_id(body, is_body=body is decoded.body)
    return decoded


def _body_in(value: Any, inner: Any, request: Decoded) -> Any:
    """Puts a stream together. One in JSON Lines looks at first like JSON that was cut."""
    if stream := stream_in(value if type(value) is str and isinstance(inner, Cut) else inner):
        return stream
    if type(inner) is not list or not inner:
        return inner
    if request.body.get("stream") and type(value) is list and all(type(x) is str for x in value):
        return {"role": "assistant", "content": "".join(value)}
    is_body = len(inner) == 1 and not role_of(inner[0]) and _answer_in(mapping_of(inner[0]))
    return inner[0] if is_body else inner


def _add_choices(decoder: MessageDecoder, choices: list[Any]) -> None:
    if choices[0] is not None:
        decoder.add(choices[0], "assistant")
        if not decoder.decoded.messages:
            decoder.begin("assistant")
        if len(choices) > 1:
            decoder.decoded.messages[-1].parts.append(Alternatives(choices[1:]))


def _is_hand_written(text: str, message: Any) -> bool:
    """A logger writes a bare message on one line, evenly spaced."""
    layout = _JSON_STRING.sub("", text.strip())
    is_bare = type(message) is dict and message.keys() == {"role", "content"}
    return (
        is_bare
        and text.startswith("{")
        and "'" not in layout
        and ("\n" in layout or "  " in layout)
    )


def _asks_for_json(request: Decoded, about: re.Pattern[str] | None = None) -> bool:
    """If so, the model may itself have written what looks like an envelope."""
    parts = (part for message in request.messages for part in message.parts)
    asked = "\n".join(part.text for part in parts if type(part) is Text).lower()
    return "json" in asked and (about is None or about.search(asked) is not None)


def _is_failure(outer: Any, body: Any) -> bool:
    status = (
        first(outer, "status_code", "statusCode")
        if body is not outer and type(outer) is dict
        else None
    )
    if type(status) is int and status >= 400:
        return True
    if type(body) is list and len(body) == 1:  # as Gemini's streaming endpoint sends it
        body = body[0]
    if type(body) is not dict:
        return type(body) is str and SDK_ERROR.match(body) is not None
    if body.get("object") == "error" or (body.get("object") == "response" and body.get("error")):
        return True
    if as_text(body.get("__type")).endswith("Exception") or "Code" in mapping_of(body.get("Error")):
        return True  # AWS
    if not _says_only_error(body):
        return False
    error = body.get("error") or body["detail"]
    if type(error) is dict and "message" in error and first(error, "type", "code", "status"):
        return True
    return _PROVIDER_TROUBLE.search(str(error)) is not None


def _says_only_error(body: Body) -> bool:
    filled = {key for key in body if body[key]}
    return filled == {"detail"} or ("error" in filled and filled <= _ERROR_KEYS)


def _answer_in(body: Body) -> list[Any]:
    """Each choice in a provider's body, as a message or several. `[None]` if it has none."""
    for find in (_choices, _output, _candidates, _generations, _message, _completion):
        if choices := find(body):
            return choices
    return []


def _choices(body: Body) -> list[Any]:
    choices = objects_in(body.get("choices"))
    choice = choices[0] if choices else {}
    if choice.get("finish_reason") == "error" or (choice.get("error") and "id" in body):
        return [Error()]
    if type(choice.get("message")) is dict:
        return [{"role": "assistant", **mapping_of(each.get("message"))} for each in choices]
    is_body = body.get("object") in ("text_completion", "chat.completion", "chat.completion.chunk")
    if is_body or ("text" in choice and "finish_reason" in choice):
        return [each.get("text") for each in choices] or [None]
    return []


def _output(body: Body) -> list[Any]:
    output = body.get("output")
    if body.get("object") == "response" or any(map(role_of, objects_in(output))):
        if body.get("status") == "failed":
            return [Error()]
        unfinished = body.get("status") in ("in_progress", "queued", "cancelled")
        return [_UNFINISHED if unfinished else output]
    if type(output) is dict and role_of(output.get("message")):  # Bedrock
        return [output["message"]]
    return []


def _candidates(body: Body) -> list[Any]:
    candidates = objects_in(body.get("candidates")) or [body]
    contents = [mapping_of(candidate.get("content")) for candidate in candidates]
    finished = candidates[0] is not body and first(candidates[0], "finishReason", "finish_reason")
    if "parts" in contents[0] or finished:
        return [{"role": "model", "parts": content.get("parts")} for content in contents]
    return [Error()] if first(body, "promptFeedback", "prompt_feedback") else []


def _generation(body: Body) -> Body:
    generation = body.get("generations")
    while type(generation) is list and generation:
        generation = generation[0]
    return generation if type(generation) is dict else {}


def _generations(body: Body) -> list[Any]:
    generation = _generation(body)
    if role_of(generation.get("message")) or "generation_info" in generation:
        return [first(generation, "message", "text")]
    return []


def _message(body: Body) -> list[Any]:
    if body.get("role") == "assistant" and (body.get("type") == "message" or "model" in body):
        return [body]
    if role_of(body.get("message")) == "assistant":  # Ollama, Cohere, or one choice
        return [body["message"]]
    return []


def _completion(body: Body) -> list[Any]:
    holder = (objects_in(body.get("results")) or [body])[0]
    texts = (holder.get(key) for key, other in _COMPLETIONS.items() if other in holder)
    return [text for text in (*texts, body.get("generated_text")) if type(text) is str][:1]


def _bare_answer(value: Any) -> list[Any]:
    """Each choice in an answer that is logged as messages or parts, with no body around them."""
    if type(value) is dict:
        last = (objects_in(value.get("messages")) or [value])[-1]
        if last.keys() == {"completion", "reasoning"}:  # Langfuse
            return [last["completion"]]
        return [last] if role_of(last) == "assistant" or _lacks_only_a_role(last) else []
    if type(value) is not list:
        return []
    if choices := _choices({"choices": value}):
        return choices
    items = [*map(message_in, value)]
    if len(items) > 1 and _are_choices(items):
        return items
    if any(role_of(item) == "assistant" for item in items):
        return [items]
    return [{"content": items}] if is_parts(items) else []


def _lacks_only_a_role(message: Body) -> bool:
    if "role" in message or "type" in message:
        return message.keys() == {"type", "text"} and is_parts([message])
    calls = objects_in(message.get("tool_calls"))
    is_step = all(map(role_of, calls)) if calls else message.keys() >= {"content", "tool_calls"}
    return is_step or "additional_kwargs" in message or is_parts(message.get("content"))


def _are_choices(items: list[Any]) -> bool:
    """As opposed to the items of one answer, which have a type, or the steps of an agent."""
    if not all(role_of(item) == "assistant" for item in items):
        return False
    if all("finish_reason" in item for item in items):
        return True
    has_text = {bool(item.get("content") or item.get("parts")) for item in items}
    return len(has_text) == 1 and all("role" in item and "type" not in item for item in items)


def _is_unknown_body(value: Any) -> bool:
    """Every provider's body counts tokens, and no model's own answer does."""
    if type(value) is str:
        return is_stream(value) and (holds_a_body(value) or value.startswith("0:"))
    usage = mapping_of(first(value, *_USAGE_KEYS)) if type(value) is dict else {}
    return any("token" in key.lower() for key in usage) or holds_a_body(value)
