"""Messages of OpenAI, Anthropic, Gemini, Bedrock, OTel, LangChain and Vercel, as typed parts."""

from typing import Any

from venire.judges import Tool
from venire.sources.decoding.kinds import (
    REASONING_PARTS,
    TEXT_PARTS,
    call_in,
    calls_of,
    is_empty,
    is_parts,
    kind_of,
    message_in,
    plain_message,
    result_in,
    role_of,
    stated_role,
    text_of,
    unwrapped,
)
from venire.sources.decoding.media import media_kind, placeholder, without_blobs, without_data_urls
from venire.sources.decoding.parts import (
    Cut,
    Decoded,
    Error,
    Media,
    Message,
    Part,
    Reasoning,
    Role,
    Text,
    ToolResult,
    ToolUse,
    Unknown,
)
from venire.sources.decoding.text import REDACTED, is_prose, loss_in, split_reasoning
from venire.sources.items import BadInput
from venire.sources.literals import structure_in
from venire.sources.parsing import as_text, embedded
from venire.sources.values import as_name, first, listing, mapping_of, objects_in

_CALL_ID_KEYS = ("tool_call_id", "call_id", "tool_use_id", "toolCallId", "toolUseId", "id")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")


class MessageDecoder:
    """Adds what it is given to `decoded`."""

    def __init__(self, decoded: Decoded | None = None) -> None:
        self.decoded = decoded or Decoded()
        self._parts: list[Part] = []  # of the last message

    def begin(self, role: Role, *parts: Part) -> None:
        self._parts = [*parts]
        self.decoded.messages.append(Message(role, self._parts))

    def add(self, value: Any, default: Role) -> None:
        """A message, a list of them, or bare content spoken by `default`."""
        if type(value) is dict:
            if plain := plain_message(value):
                self.begin(plain[0], Text(plain[1]))
            else:
                self._add_message(unwrapped(value), default)
        elif type(value) is not list:
            if value is not None:
                self.add_content(value, default)
        elif (pair := message_in(value)) is not value:
            self.add(pair, default)
        else:
            for each in value:
                self.add(message_in(each), default)

    def add_content(self, value: Any, role: Role) -> None:
        """Text or data as it stands, whatever it looks like."""
        self.begin(role)
        self._add_text(value, role)

    def add_tools(self, value: Any) -> None:
        if not value:
            return
        value = structure_in(value)
        for item in filter(None, value if type(value) is list else [value]):
            each = mapping_of(item) or ({"name": item} if as_text(item)[:1].isalpha() else {})
            if inner := first(each, "functionDeclarations", "function_declarations", "tools"):
                self.add_tools(inner)
                continue
            tool = mapping_of(first(each, "function", "custom", "toolSpec")) or each
            if name := as_name(first(tool, "name", "type") or next(iter(tool), None)):
                about = as_text(tool.get("description") or "")
                self.decoded.tools.append(Tool(name, about, embedded(first(tool, *_SCHEMA_KEYS))))

    def add_calls(self, value: Any) -> None:
        value = structure_in(value)
        for call in value if type(value) is list else [value]:
            self._add_call(call if type(call) is dict else {"name": call})

    def text(self, value: Any) -> str:
        """With placeholders for media. A mark of loss is noted in the last message."""
        if type(value) is not str:
            return as_text(self.data(value))
        if is_prose(value):
            return value
        if cut := loss_in(value):
            self._parts.append(cut)
        text = without_data_urls(value)
        self.decoded.has_media |= text is not value
        return text

    def data(self, value: Any) -> Any:
        cleaned = without_blobs(value)
        self.decoded.has_media |= cleaned != value
        if cut := loss_in(as_text(cleaned)):
            self._parts.append(cut)
        return cleaned

    def _add_message(self, message: dict[str, Any], default: Role) -> None:
        role = stated_role(message) or self._role_of_a_tool(message)
        content = first(message, "content", "parts", "text", "refusal")
        if role == "tool":
            self._add_tool_message(message, content)
        elif role is None and (message.get("type") not in (None, "message") or content is None):
            if message.get("tool_calls"):
                self._add_message({**message, "role": "assistant"}, default)
                return
            role = role_of(message) or default
            self.begin(role)
            self._add_part(message, role, in_a_list=True)
        else:
            self._add_spoken(message, message.get("parts") or content, role or default)

    def _role_of_a_tool(self, message: dict[str, Any]) -> Role | None:
        """Langfuse's LangChain handler gives a tool's result the tool's name as its role."""
        if not (stated := message.get("role")):
            return None
        parts = (part for earlier in reversed(self.decoded.messages) for part in earlier.parts)
        if "tool_call_id" in message or any(type(p) is ToolUse and p.name == stated for p in parts):
            return "tool"
        raise BadInput("a message has an unknown role; use system, user, assistant or tool")

    def _add_spoken(self, message: dict[str, Any], content: Any, role: Role) -> None:
        self.begin(role)
        calls = calls_of(message)
        if type(thought := first(message, "reasoning_content", "reasoning")) is str and content:
            self._parts.append(Reasoning(thought))
        if (
            type(content) is str
            and content[:1] in '["'
            and is_parts(inner := structure_in(content))
        ):
            content = inner
        if type(content) is list:
            for part in content:
                self._add_part(part, role, in_a_list=True)
        elif not (calls and content == "None"):  # as Python prints no content
            self._add_part(content, role, in_a_list=False)
        if type(audio := message.get("audio")) is dict:
            self._add_part({"type": "audio"}, role, in_a_list=True)
            self._add_part(audio.get("transcript"), role, in_a_list=True)
        if calls:  # LangChain gives each call among the parts too
            self._parts[:] = [part for part in self._parts if type(part) is not ToolUse]
            self.add_calls(calls)
        if message.get("finish_reason") == "error":
            self._parts.append(Error())

    def _add_tool_message(self, message: dict[str, Any], content: Any) -> None:
        if type(content) is dict and (
            content.get("type") == "function" or content.keys() >= {"name", "input_schema"}
        ):
            self.add_tools(content)  # Langfuse lists the tools on offer as messages
            return
        self.begin("tool")
        parts = embedded(content)
        if any(result_in(part) for part in objects_in(parts)):
            for part in parts:
                self._add_part(part, "tool", in_a_list=True)
        elif stated_role(message):
            self._add_result(message, content)
        else:
            self._add_result({"name": message["role"], **message}, content)

    def _add_part(self, part: Any, role: Role, *, in_a_list: bool) -> None:
        if type(part) is not dict:
            if part is not None:
                self._add_text(part, role)
            return
        kind = kind_of(part)
        if kind in REASONING_PARTS or part.get("thought") is True or "reasoningContent" in part:
            text = first(part, "thinking", "text", "content")
            self._parts.append(Reasoning(text if type(text) is str else ""))
        elif is_empty(part):
            self._parts.append(Reasoning(""))
        elif kind == "tool-invocation" or (
            kind.startswith(("tool-", "dynamic-tool")) and "state" in part
        ):  # Vercel's hold both a call and its result
            call = {"toolName": kind.removeprefix("tool-")}
            call |= mapping_of(part.get("toolInvocation")) or part
            self._add_call(call)
            if "output" in call or "result" in call:
                self._add_result(call, first(call, "output", "result"))
        elif result := result_in(part):
            self._add_result(result, first(result, "content", "output", "response", "result"))
        elif call := call_in(part):
            self._add_call(call)
        elif (text := text_of(part)) is not None:
            self._add_text(text, role)
        elif media := media_kind(part):
            self.decoded.has_media = True
            self._parts.append(Media(media))
        elif in_a_list and kind and kind in TEXT_PARTS:  # without text if content capture is off
            self._add_text(first(part, "text", "content") or REDACTED, role)
        elif in_a_list and kind:
            self._parts.append(_unknown_part(kind))
        else:
            self._add_text(part, role)

    def _add_text(self, value: Any, role: Role) -> None:
        if isinstance(value, Cut | Unknown | Error):
            self._parts.append(value)
            return
        if role == "assistant" and type(value) is str and not is_prose(value):
            reasoning, answer = split_reasoning(value)
            if reasoning is not None:
                self._parts.append(Reasoning(reasoning))
            if cut := loss_in(answer or value, is_answer=True):
                self._parts.append(cut)
            value = answer
        self._parts.append(Text(self.text(value)))

    def _add_call(self, call: dict[str, Any]) -> None:
        inner = mapping_of(first(call, "function", "custom")) or call
        name = as_name(first(inner, "name", "toolName", "tool", "type")) or ""
        arguments = first(inner, "arguments", "args", "input", "parameters", "action")
        call_id = as_name(first(call, *_CALL_ID_KEYS))
        self._parts.append(ToolUse(name, self.data(embedded(arguments)), call_id))

    def _add_result(self, result: dict[str, Any], content: Any) -> None:
        if type(content) is dict and content.keys() == {"type", "value"}:
            content = content["value"]
        inner = embedded(content)
        if type(inner) is dict and inner.get("type") == "function_result" and "result" in inner:
            content = inner["result"]  # Microsoft's agents wrap a result once more
            inner = embedded(content)
        if "toolUseId" in result and objects_in(inner):  # Bedrock's parts have no type
            text = "\n".join(
                self._result_text(part.get("json", part)) for part in objects_in(inner)
            )
        elif is_parts(inner):
            text = "\n".join(map(self._result_text, inner))
        elif (cleaned := self.data(inner)) != inner:
            text = as_text(cleaned)
        else:
            text = "" if content is None else as_text(content)
        name, call_id = first(result, "name", "toolName"), first(result, *_CALL_ID_KEYS)
        self._parts.append(ToolResult(text, as_name(name), as_name(call_id)))

    def _result_text(self, part: Any) -> str:
        if type(part) is not dict:
            return self.text(part)
        if (text := text_of(part)) is None and (media := media_kind(part)):
            self.decoded.has_media = True
            return placeholder(media)
        return self.text(part if text is None else text)


def _unknown_part(kind: str) -> Cut | Unknown:
    if kind == "item_reference":
        return Cut("A message is only a reference to one at the provider. Log the messages whole.")
    return Unknown(
        f"A message has a part of the unknown type {listing([kind])}. Name the text to judge with "
        "--map prompt=PATH and --map response=PATH."
    )
