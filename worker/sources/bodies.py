"""Where the messages are in a provider's request or response body."""

from typing import Any

import msgspec

from venire.sources.parsing import embedded
from venire.sources.transcript import Transcript, role_of
from venire.sources.values import first, mapping_of, objects_in

_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")


class Answer(msgspec.Struct):
    messages: Any  # None if the body holds no answer
    body: dict[str, Any] = {}
    failed: bool = False


def add_request(transcript: Transcript, value: Any) -> dict[str, Any] | None:
    """Adds what was asked and returns the request's settings; None if this is no request."""
    value = _http_body(embedded(value))
    if type(value) is dict and (messages := _messages_of(value)) is not None:
        system = first(value, *_SYSTEM_KEYS) or first(
            mapping_of(value.get("config")), *_SYSTEM_KEYS
        )
        if system:
            add_system(transcript, system)
        add_messages(transcript, messages)
        return value
    if role_of(value) or (type(value) is list and _holds_messages(value)):
        transcript.add(value, "user")
        return {}
    return None


def add_messages(transcript: Transcript, messages: Any) -> None:
    inner = embedded(messages)
    transcript.add(inner if type(inner) is not list or objects_in(inner) else messages, "user")


def add_system(transcript: Transcript, system: Any) -> None:
    content = first(system, "parts", "content") if type(system) is dict else system
    transcript.add({"role": "system", "parts": content}, "system")


def _http_body(value: Any) -> Any:
    has_body = type(value) is dict and "body" in value
    return (mapping_of(value["body"]) or value) if has_body else value


def _messages_of(request: dict[str, Any]) -> Any:
    messages = first(request, "messages", "contents")
    if messages is not None:
        return messages
    asked = first(request, "input", "prompt")
    is_request = "model" in request or (type(asked) is list and _holds_messages(asked))
    return asked if is_request or request.keys() <= {"prompt", "system"} else None


def _holds_messages(items: list[Any]) -> bool:
    return any(map(role_of, items)) or (
        len(items) == 1 and type(items[0]) is list and _holds_messages(items[0])
    )


def answer_in(value: Any, *, bare_messages: bool) -> Answer | None:
    """None if the value is itself the answer, as JSON that a model wrote is."""
    if type(value) is list:
        if bare_messages and any(role_of(item) == "assistant" for item in value):
            return Answer(_first_choice(value))
        return None
    if type(value) is not dict:
        return None
    body = _http_body(value)
    status = first(value, "status_code", "statusCode")
    if (body is not value and type(status) is int and status >= 400) or _is_error(body):
        return Answer(None, failed=True) if bare_messages else None
    for find in (_choice, _response_output, _candidate, _generation, _message):
        if (answer := find(body)) is not None:
            return answer
    last = (objects_in(body.get("messages")) or [body])[-1]
    return Answer(last) if bare_messages and role_of(last) == "assistant" else None


def _first_choice(messages: list[Any]) -> list[Any]:
    """OTel lists alternative answers side by side, each with its own finish reason."""
    alternatives = all(
        role_of(each) == "assistant" and "finish_reason" in each for each in messages
    )
    return messages[:1] if alternatives else messages


def _is_error(body: dict[str, Any]) -> bool:
    error = body.get("error")
    if type(error) is not dict or "message" not in error or not first(error, "type", "code"):
        return False
    return body.get("object") == "response" or body.keys() <= {"error", "type", "request_id"}


def _choice(body: dict[str, Any]) -> Answer | None:
    choice = next(iter(objects_in(body.get("choices"))), {})
    if type(choice.get("message")) is dict:
        return Answer({"role": "assistant", **choice["message"]}, body)
    if body.get("object") in ("text_completion", "chat.completion", "chat.completion.chunk"):
        return Answer(choice.get("text"), body)
    return None


def _response_output(body: dict[str, Any]) -> Answer | None:
    output = body.get("output")
    if body.get("object") == "response" or any(map(role_of, objects_in(output))):
        return Answer(output, body)
    if type(output) is dict and role_of(output.get("message")):  # Bedrock
        return Answer(output["message"], body)
    return None


def _candidate(body: dict[str, Any]) -> Answer | None:
    candidate = next(iter(objects_in(body.get("candidates"))), body)
    content = mapping_of(candidate.get("content"))
    finished = candidate is not body and first(candidate, "finishReason", "finish_reason")
    if "parts" in content or finished:
        return Answer({"role": "model", "parts": content.get("parts")}, body)
    return Answer(None, body, failed=True) if "promptFeedback" in body else None


def _generation(body: dict[str, Any]) -> Answer | None:
    generation = body.get("generations")
    while type(generation) is list and generation:
        generation = generation[0]
    if type(generation) is not dict:
        return None
    if role_of(generation.get("message")) or "generation_info" in generation:
        return Answer(first(generation, "message", "text"), body)
    return None


def _message(body: dict[str, Any]) -> Answer | None:
    if body.get("role") == "assistant" and (body.get("type") == "message" or "model" in body):
        return Answer(body, body)
    if role_of(body.get("message")) == "assistant":  # Ollama, Cohere, or one choice
        return Answer(body["message"], body)
    return None
