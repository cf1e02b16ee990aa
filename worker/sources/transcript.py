"""Messages in the forms of OpenAI, Anthropic, Gemini, OTel, LangChain and Vercel, as turns."""

from typing import Any, Literal

from venire.judges import ToolCall, Turn
from venire.sources.items import BadInput
from venire.sources.media import media_kind, placeholder, without_blobs, without_data_urls
from venire.sources.parsing import as_text, embedded
from venire.sources.values import as_name, first, mapping_of, objects_in

Role = Literal["system", "user", "assistant", "tool"]

_SPELLINGS: dict[Role, tuple[str, ...]] = {
    "system": ("system", "developer"),
    "user": ("user", "human", "prompter", "customer"),
    "assistant": ("assistant", "ai", "model", "gpt", "chatgpt", "bot", "chatbot", "agent"),
    "tool": ("tool", "function", "observation", "ipython", "function_response"),
}
_ROLES = {spelling: role for role, spellings in _SPELLINGS.items() for spelling in spellings}

_MESSAGE_KEYS = frozenset(("content", "parts", "tool_calls", "function_call"))
_UNSEEN_PARTS = frozenset(
    ("thinking", "redacted_thinking", "reasoning", "redacted-reasoning", "step-start")
)
_TEXT_PARTS = frozenset(("", "text", "input_text", "output_text", "refusal"))
_CALL_ENDINGS = (
    *("function_call", "tool_call", "tool-call", "tool_use", "mcp_call", "_search_call"),
    *("code_interpreter_call", "computer_call", "shell_call", "patch_call", "generation_call"),
)
_RESULT_ENDINGS = ("_call_output", "_call_response", "tool_result", "tool-result")
_CALL_KEYS = ("functionCall", "function_call", "toolUse")
_RESULT_KEYS = ("functionResponse", "function_response", "toolResult")
_CALL_ID_KEYS = ("tool_call_id", "call_id", "tool_use_id", "toolCallId", "toolUseId", "id")


def plain_turn(message: Any) -> Turn | None:
    """The commonest message: a role and some prose, bare or as its only part."""
    try:
        role, text = _ROLES[message["role"]], message.get("content") or message["parts"]
        if type(text) is list and len(text) == 1 and role != "tool":
            (part,) = text
            if part["type"] == "text" and len(part) == 2:
                text = part.get("text") or part["content"]
    except (KeyError, TypeError):
        return None
    is_prose = type(text) is str and text[:1] not in "[{" and without_data_urls(text) is text
    is_bare = len(message) == 2 + ("finish_reason" in message)
    return Turn(role, text) if is_prose and is_bare else None


def role_of(message: Any) -> Role | None:
    """None if this is not a message."""
    if type(message) is not dict:
        return None
    message = _unwrapped(message)
    if _MESSAGE_KEYS.isdisjoint(message):
        kind = message.get("type")
        if type(kind) is str and (kind.endswith(_CALL_ENDINGS) or kind == "reasoning"):
            return "assistant"
        if type(kind) is str and kind.endswith(_RESULT_ENDINGS):
            return "tool"
        if "role" not in message or "text" not in message:
            return None
    return _stated_role(message)


def _stated_role(message: dict[str, Any]) -> Role | None:
    stated = message.get("role") or message.get("type")
    if type(stated) is not str:
        return None
    return _ROLES.get(stated) or _ROLES.get(
        stated.lower().removesuffix("chunk").removesuffix("message")
    )


def _unwrapped(message: dict[str, Any]) -> dict[str, Any]:
    """LangChain's two ways of serialising a message."""
    if type(message.get("kwargs")) is dict and type(path := message.get("id")) is list and path:
        return {"type": path[-1], **message["kwargs"]}
    if type(message.get("data")) is dict and "content" in message["data"]:
        return {"type": message.get("type"), **message["data"]}
    return message


class Transcript:
    def __init__(self) -> None:
        self.turns: list[Turn] = []
        self.has_media = False
        self._tool_names: dict[str | None, str] = {}

    def text(self, value: Any) -> str:
        if type(value) is not str:
            return as_text(self.data(value))
        text = without_data_urls(value)
        if text is not value:
            self.has_media = True
        return text

    def data(self, value: Any) -> Any:
        cleaned = without_blobs(value)
        if cleaned != value:
            self.has_media = True
        return cleaned

    def add(self, message: Any, default: Role) -> None:
        """Adds a message, a list of them, or bare content spoken by `default`."""
        if type(message) is dict:
            if turn := plain_turn(message):
                self.turns.append(turn)
            else:
                self._add_message(_unwrapped(message), default)
        elif type(message) is not list:
            if message is not None:
                self.turns.append(Turn(default, self.text(message)))
        elif len(message) == 2 and type(message[0]) is str and message[0] in _ROLES:
            self.add(message[1], _ROLES[message[0]])
        else:
            for each in message:
                self.add(each, default)

    def calls(self, value: Any) -> list[ToolCall]:
        value = embedded(value)
        listed = value if type(value) is list else [value]
        return [self._call(call if type(call) is dict else {"name": call}) for call in listed]

    def _add_message(self, message: dict[str, Any], default: Role) -> None:
        role = _stated_role(message)
        if role is None and message.get("role"):
            raise BadInput("a message has an unknown role; use system, user, assistant or tool")
        content = first(message, "content", "parts", "text", "refusal")
        if role is None and (message.get("type") not in (None, "message") or content is None):
            self._add_parts(role_of(message) or default, [message], [])
        elif role == "tool":
            self._add_tool_message(message, content)
        else:
            parts = self._parts_of(message, message.get("parts") or content)
            self._add_parts(role or default, parts, self._calls_of(message))

    def _parts_of(self, message: dict[str, Any], content: Any) -> list[Any]:
        if type(content) is str and _is_parts(inner := embedded(content)):
            content = inner
        parts = content if type(content) is list else [content]
        if type(audio := message.get("audio")) is dict:
            return [*parts, {"type": "audio"}, audio.get("transcript")]
        return parts

    def _calls_of(self, message: dict[str, Any]) -> list[ToolCall]:
        for holder in (message, mapping_of(message.get("additional_kwargs"))):
            for key in ("tool_calls", "toolCalls", "function_call"):
                if holder.get(key):
                    return self.calls(holder[key])
        return []

    def _add_tool_message(self, message: dict[str, Any], content: Any) -> None:
        if type(content) is dict and content.get("type") == "function":
            return  # Langfuse lists the tools on offer as messages
        parts = embedded(content)
        if any(_result_in(part) for part in objects_in(parts)):
            self._add_parts("tool", parts, [])
        else:
            self._add_result(message, content)

    def _add_parts(self, role: Role, parts: list[Any], stated_calls: list[ToolCall]) -> None:
        """Tool results among the parts become turns of their own, in order."""
        texts: list[str] = []
        calls: list[ToolCall] = []
        before = len(self.turns)
        shown = [fragment for part in parts for fragment in _shown(part)]
        for part in shown:
            if result := _result_in(part):
                if texts or calls:
                    self.turns.append(Turn(role, "\n".join(texts), tuple(calls)))
                    texts, calls = [], []
                self._add_result(result, first(result, "content", "output", "response", "result"))
            elif call := _call_in(part):
                calls.append(self._call(call))
            else:
                texts.append(self._part_text(part))
        calls = stated_calls or calls  # LangChain gives each call in both places
        only_reasoning = not shown and any(parts)
        if texts or calls or (len(self.turns) == before and not only_reasoning):
            self.turns.append(Turn(role, "\n".join(filter(None, texts)), tuple(calls)))

    def _part_text(self, part: Any) -> str:
        if type(part) is not dict:
            return self.text(part)
        source = mapping_of(part.get("source"))
        if source.get("type") == "text":  # a document that is plain text
            return self.text(source.get("data"))
        if kind := media_kind(part):
            self.has_media = True
            return placeholder(kind)
        text = first(part, "text", "content", "refusal", "value")
        return self.text(text if _kind(part) in _TEXT_PARTS and type(text) is str else part)

    def _call(self, call: dict[str, Any]) -> ToolCall:
        inner = mapping_of(first(call, "function", "custom")) or call
        name = as_name(first(inner, "name", "toolName", "tool", "type")) or ""
        self._tool_names[as_name(first(call, *_CALL_ID_KEYS))] = name
        arguments = first(inner, "arguments", "args", "input", "parameters", "action")
        return ToolCall(name, self.data(embedded(arguments)))

    def _add_result(self, result: dict[str, Any], content: Any) -> None:
        name = as_name(first(result, "name", "toolName"))
        name = name or self._tool_names.get(as_name(first(result, *_CALL_ID_KEYS)))
        if type(content) is dict and content.keys() == {"type", "value"}:
            content = content["value"]
        inner = embedded(content)
        if type(inner) is dict and inner.get("type") == "function_result" and "result" in inner:
            content = inner["result"]  # Microsoft's agents wrap a result once more
            inner = embedded(content)
        if _is_parts(inner):
            text = "\n".join(map(self._part_text, inner))
        elif (cleaned := self.data(inner)) != inner:
            text = as_text(cleaned)
        else:
            text = "" if content is None else as_text(content)
        self.turns.append(Turn("tool", text, name=name))


def _kind(part: dict[str, Any]) -> str:
    kind = part.get("type")
    return kind if type(kind) is str else ""


def _is_parts(value: Any) -> bool:
    """Whether this is a list of a message's parts, rather than data that happens to be JSON."""
    return type(value) is list and bool(value) and all(map(_is_part, value))


def _is_part(part: Any) -> bool:
    if type(part) is not dict or not (kind := _kind(part)):
        return False
    if kind in _TEXT_PARTS:
        return "text" in part or "content" in part
    if media_kind(part):
        return not part.keys().isdisjoint((kind, "source", "data", "image_url", "file_data"))
    return kind in _UNSEEN_PARTS or kind.endswith(_CALL_ENDINGS + _RESULT_ENDINGS)


def _shown(part: Any) -> list[Any]:
    """Drops reasoning, and splits a part of Vercel's that holds both a call and its result."""
    if type(part) is not dict:
        return [] if part is None else [part]
    kind = _kind(part)
    if kind in _UNSEEN_PARTS or part.get("thought") is True:
        return []
    if kind == "tool-invocation":
        part = mapping_of(part.get("toolInvocation"))
    elif not (kind.startswith(("tool-", "dynamic-tool")) and "state" in part):
        return [part]
    call = {"toolName": kind.removeprefix("tool-"), **part, "type": "tool-call"}
    answered = "output" in part or "result" in part
    return [call, {**call, "type": "tool-result"}] if answered else [call]


def _call_in(part: Any) -> dict[str, Any] | None:
    return _tool_part(part, _CALL_ENDINGS, _CALL_KEYS)


def _result_in(part: Any) -> dict[str, Any] | None:
    return _tool_part(part, _RESULT_ENDINGS, _RESULT_KEYS)


def _tool_part(part: Any, endings: tuple[str, ...], keys: tuple[str, ...]) -> dict[str, Any] | None:
    if type(part) is not dict:
        return None
    if _kind(part).endswith(endings) and not media_kind(part):
        return part
    return mapping_of(first(part, *keys))
