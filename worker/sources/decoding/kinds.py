"""Which kind of message or part a value is, under each vendor's and framework's names."""

from typing import Any

from venire.sources.decoding.media import media_kind
from venire.sources.decoding.parts import Role
from venire.sources.decoding.text import is_prose, is_repr
from venire.sources.literals import python_value, structure_in
from venire.sources.parsing import as_text, embedded, unquoted
from venire.sources.values import first, mapping_of, objects_in

_SPELLINGS: dict[Role, tuple[str, ...]] = {
    "system": ("system", "developer"),
    "user": ("user", "human", "prompter", "customer"),
    "assistant": ("assistant", "ai", "model", "gpt", "chatgpt", "bot", "chatbot", "agent"),
    "tool": ("tool", "function", "observation", "ipython", "function_response"),
}
ROLES = {spelling: role for role, spellings in _SPELLINGS.items() for spelling in spellings}
_MESSAGE_KEYS = frozenset(("content", "parts", "tool_calls", "function_call"))
TEXT_PARTS = frozenset(("", "text", "input_text", "output_text", "refusal"))
REASONING_PARTS = frozenset(("thinking", "redacted_thinking", "reasoning", "redacted-reasoning"))
# These say nothing to the model or the user.
_EMPTY_PARTS = frozenset(("step-start", "source-url", "source-document", "mcp_list_tools"))
_EMPTY_KEYS = frozenset(("cachePoint", "thoughtSignature", "thought_signature"))
_CALL_ENDINGS = (
    *("function_call", "tool_call", "tool-call", "tool_use", "mcp_call", "_search_call"),
    *("code_interpreter_call", "computer_call", "shell_call", "patch_call", "generation_call"),
)
_RESULT_ENDINGS = ("_call_output", "_call_response", "tool_result", "tool-result")
_CALL_KEYS = ("functionCall", "function_call", "toolUse")
_RESULT_KEYS = ("functionResponse", "function_response", "toolResult")


def role_of(message: Any) -> Role | None:
    """None if this is not a message."""
    if type(message) is not dict:
        return None
    message = unwrapped(message)
    if _MESSAGE_KEYS.isdisjoint(message):
        kind = kind_of(message)
        if kind == "reasoning" or _is_call(message):
            return "assistant"
        if kind.endswith(_RESULT_ENDINGS):
            return "tool"
        if "role" not in message or "text" not in message:
            return None
    return stated_role(message)


def plain_message(message: Any) -> tuple[Role, str] | None:
    """The commonest message, quickly: a role and some prose, bare or as its only part."""
    try:
        role, text = ROLES[message["role"]], message.get("content") or message["parts"]
        if type(text) is list and len(text) == 1:
            (part,) = text
            if part["type"] == "text" and len(part) == 2:
                text = part.get("text") or part["content"]
    except (KeyError, TypeError):
        return None
    is_bare = len(message) == 2 + (message.get("finish_reason") == "stop")
    return (
        (role, text)
        if is_bare and role != "tool" and type(text) is str and is_prose(text)
        else None
    )


def message_in(item: Any) -> Any:
    """An item of a list of messages, which may be a pair or an object as Python prints it."""
    if type(item) is list and len(item) == 2 and type(item[0]) is str and item[0] in ROLES:
        return {"role": item[0], "content": item[1]}
    if type(item) is str and (item.startswith("{") or is_repr(item)):
        inner = python_value(item) if is_repr(item) else structure_in(item)
        return inner if role_of(inner) else item
    return item


def is_parts(value: Any) -> bool:
    """Whether this is a list of a message's parts, rather than data that happens to be JSON."""
    if type(value) is not list or not value:
        return False
    # Gemini's and Bedrock's have no type, so a list of their texts alone could be anything.
    untyped = [part for part in objects_in(value) if "type" not in part]
    has_more_than_text = any(
        part.get("thought") is True
        or "reasoningContent" in part
        or (call_in(part) and "role" not in part)
        for part in untyped
    )
    return len(untyped) == len(value) if has_more_than_text else all(map(_is_part, value))


def stated_role(message: dict[str, Any]) -> Role | None:
    stated = message.get("role") or message.get("type")
    if type(stated) is not str:
        return None
    return ROLES.get(stated) or ROLES.get(
        stated.lower().removesuffix("chunk").removesuffix("message")
    )


def unwrapped(message: dict[str, Any]) -> dict[str, Any]:
    """LangChain's two ways of serialising a message, and a call that names no type."""
    if type(message.get("kwargs")) is dict and type(path := message.get("id")) is list and path:
        return {"type": path[-1], **message["kwargs"]}
    if type(message.get("data")) is dict and "content" in message["data"]:
        return {"type": message.get("type"), **message["data"]}
    if "function" in message and "role" not in message and _is_call(message):
        return {**message, "type": "tool_call"}
    return message


def calls_of(message: dict[str, Any]) -> Any:
    for holder in (message, mapping_of(message.get("additional_kwargs"))):
        for key in ("tool_calls", "toolCalls", "function_call"):
            if holder.get(key):
                return holder[key]
    return None


def kind_of(part: dict[str, Any]) -> str:
    kind = part.get("type")
    return kind if type(kind) is str else ""


def _is_part(part: Any) -> bool:
    if type(part) is not dict or not (kind := kind_of(part)):
        return False
    if kind in TEXT_PARTS:
        return "text" in part or "content" in part
    if media_kind(part):
        return not part.keys().isdisjoint((kind, "source", "data", "image_url", "file_data"))
    is_silent = kind in REASONING_PARTS or kind in _EMPTY_PARTS
    return is_silent or kind.endswith(_CALL_ENDINGS + _RESULT_ENDINGS)


def is_empty(part: dict[str, Any]) -> bool:
    if kind_of(part) in _EMPTY_PARTS or kind_of(part).startswith("data-"):
        return True
    given = {key for key, value in part.items() if value is not None}
    return bool(given) and given <= _EMPTY_KEYS


def text_of(part: dict[str, Any]) -> str | None:
    source = mapping_of(part.get("source"))
    if source.get("type") == "text":  # a document that is plain text
        return as_text(source.get("data"))
    if kind_of(part) == "search_result":
        return "\n".join(as_text(each.get("text")) for each in objects_in(part.get("content")))
    text = first(part, "text", "content", "refusal", "value")
    if type(text) is dict and "annotations" in text:  # OpenAI's threads
        text = text.get("value")
    is_text = type(text) is str and kind_of(part) in TEXT_PARTS
    return text if is_text and (kind_of(part) or not media_kind(part)) else None


def _is_call(part: dict[str, Any]) -> bool:
    if kind_of(part).endswith(_CALL_ENDINGS):
        return True
    if "toolCallId" in part and "toolName" in part:
        return not kind_of(part)
    if as_text(part.get("id")).startswith(("call_", "toolu_")) and "name" in part:
        return "arguments" in part and not kind_of(part)
    return "id" in part and "arguments" in mapping_of(part.get("function"))


def call_in(part: dict[str, Any]) -> dict[str, Any]:
    if _is_call(part) and not media_kind(part):
        return part
    if code := first(part, "executableCode", "executable_code"):
        return {"name": "code_execution", "args": code}
    return mapping_of(first(part, *_CALL_KEYS))


def result_in(part: dict[str, Any]) -> dict[str, Any]:
    if kind_of(part).endswith(_RESULT_ENDINGS):
        return part
    if result := mapping_of(first(part, "codeExecutionResult", "code_execution_result")):
        return {"name": "code_execution", "output": result.get("output")}
    return mapping_of(first(part, *_RESULT_KEYS))


def stored_as_json(value: Any) -> Any:
    """A value that a tracer has encoded: its quotes and messages are not the model's own."""
    inner = embedded(value := unquoted(value))
    is_messages = any(map(role_of, inner if type(inner) is list else [inner]))
    return inner if is_messages else value
