"""Streamed replies of OpenAI, Anthropic, Gemini, Bedrock, Ollama and LangChain, put together."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from venire.sources.decoding.parts import Cut, Error, Unknown
from venire.sources.decoding.text import SSE
from venire.sources.parsing import as_text, embedded
from venire.sources.values import first, mapping_of, objects_in

Event = dict[str, Any]

_UNFINISHED = Cut(
    "The logged stream stops before its last event. Log the stream to its end, or log the whole "
    "reply."
)
_UNKNOWN = Unknown(
    "The response is a stream of events in an unknown form. Log the whole reply, or name its text "
    "with --map response=PATH."
)
_DELTA_KEYS = frozenset(("content", "tool_calls"))
_DONE = "[DONE]"
_ANTHROPIC_EVENTS = ("message_start", "content_block_start", "content_block_delta")


def stream_in(value: Any) -> dict[str, Any] | None:
    """The body that the call would have given unstreamed; None if this is no stream."""
    if type(value) is list and value and all(type(line) is str for line in value):
        value = "\n".join(value)
    if type(value) is str:
        return _from_text(value)
    if type(value) is dict:  # one chunk is all that some loggers keep
        kind, choices = as_text(value.get("type")), _choices(value)
        is_event = kind in _ANTHROPIC_EVENTS or (
            kind.startswith("response.") and "response" in value
        )
        return _joined([value]) if is_event or (choices and "delta" in choices[0]) else None
    return _joined(value) if type(value) is list else None


def _from_text(text: str) -> dict[str, Any] | None:
    lines = text.split("\n")
    if not SSE.match(text):
        is_json_lines = text.startswith('{"') and len(lines) > 1
        return (
            _joined([embedded(line) for line in lines if line.strip()]) if is_json_lines else None
        )
    events = [embedded(line[5:].strip()) for line in map(str.lstrip, lines) if line[:5] == "data:"]
    return _joined(events) or (_body([_UNKNOWN]) if len(events) > 1 else None)


def _joined(events: list[Any]) -> dict[str, Any] | None:
    objects = objects_in(events)
    if objects and "role" in objects[0] and "type" not in objects[0]:
        # Messages, unless only the first has a role: then they are OpenAI's deltas.
        are_deltas = len(objects) > 1 and all(each.keys() <= _DELTA_KEYS for each in objects[1:])
        chunks = ({"choices": [{"delta": each}]} for each in objects)
        return _joined([*chunks, _DONE]) if are_deltas else None
    read = next(filter(None, map(_reader_of, objects[:5])), None)
    if read is None:
        return None
    reply = _Reply()
    for event in objects:
        if event.get("error") or event.get("type") == "error" or _is_exception(event):
            return _body([Error()])
        read(reply, event)
    if reply.whole:
        return reply.whole
    has_gaps = any(type(event) is not dict and event != _DONE for event in events)
    is_whole = (reply.finished or _DONE in events) and not has_gaps
    return reply.names | _body(reply.parts() + ([] if is_whole else [_UNFINISHED]))


def _body(parts: list[Any]) -> dict[str, Any]:
    return {"type": "message", "role": "assistant", "content": parts}


def _is_exception(event: Event) -> bool:
    return len(event) == 1 and next(iter(event)).endswith("Exception")  # Bedrock


def _reader_of(event: Event) -> Callable[["_Reply", Event], None] | None:
    kind = as_text(event.get("type"))
    if any("delta" in choice or "finish_reason" in choice for choice in _choices(event)):
        return None if any(choice.get("message") for choice in _choices(event)) else _openai
    if kind.startswith("response."):
        return _responses
    if kind in _ANTHROPIC_EVENTS:
        return _anthropic
    if any("parts" in mapping_of(each.get("content")) for each in _candidates(event)):
        return _gemini
    if "messageStart" in event or "contentBlockDelta" in event:
        return _bedrock
    if "done" in event and "model" in event:
        return _ollama
    return _langchain if kind == "AIMessageChunk" else None


class _Reply:
    """Blocks of content, in the order in which they began. Each grows by pieces of text."""

    def __init__(self) -> None:
        self.names: dict[str, Any] = {}
        self.finished = False
        self.whole: dict[str, Any] = {}
        self._blocks: dict[str, dict[str, Any]] = {}
        self._pieces: dict[str, list[str]] = defaultdict(list)

    def name(self, response_id: Any, model: Any, created: Any = None) -> None:
        given = {"id": response_id, "model": model, "created": created}
        self.names = {key: value for key, value in given.items() if value} | self.names

    def begin(self, key: Any, block: dict[str, Any]) -> None:
        self._blocks.setdefault(as_text(key), block)

    def add(self, key: Any, piece: Any, kind: str = "text") -> None:
        if type(piece) is str and piece:
            self.begin(key, {"type": kind})
            self._pieces[as_text(key)].append(piece)

    def add_whole(self, block: dict[str, Any]) -> None:
        self.begin(("whole", len(self._blocks)), block)

    def add_call(self, key: Any, call_id: Any, name: Any, arguments: Any) -> None:
        self.begin(("call", key), {"type": "tool_use", "id": call_id, "name": name})
        self.add(("call", key), arguments)

    def add_content(self, content: Any) -> None:
        """Text, or parts of which only the text is kept."""
        self.add("text", content)
        for part in objects_in(content):
            self.add("text", part.get("text"))

    def parts(self) -> list[Any]:
        for key, pieces in self._pieces.items():
            block = self._blocks[key]
            block["input" if "name" in block else "text"] = "".join(pieces)
        return list(self._blocks.values())


def _choices(event: Event) -> list[Event]:
    return objects_in(event.get("choices"))


def _candidates(event: Event) -> list[Event]:
    return objects_in(event.get("candidates"))


def _openai(reply: _Reply, event: Event) -> None:
    reply.name(event.get("id"), event.get("model"), event.get("created"))
    for choice in (choice for choice in _choices(event) if not choice.get("index")):
        delta = mapping_of(choice.get("delta"))
        reply.add("reasoning", first(delta, "reasoning_content", "reasoning"), "reasoning")
        reply.add_content(delta.get("content") or delta.get("refusal") or choice.get("text"))
        legacy = [{"function": delta["function_call"]}] if delta.get("function_call") else []
        for call in objects_in(delta.get("tool_calls")) or legacy:
            function = mapping_of(call.get("function"))
            key = first(call, "index", "id")
            reply.add_call(key, call.get("id"), function.get("name"), function.get("arguments"))
        if choice.get("error") or choice.get("finish_reason") == "error":
            reply.whole = _body([Error()])
        reply.finished |= bool(choice.get("finish_reason"))


def _responses(reply: _Reply, event: Event) -> None:
    """The last event repeats the whole response."""
    response = mapping_of(event.get("response"))
    reply.name(response.get("id"), response.get("model"))
    if event.get("type") in ("response.completed", "response.incomplete", "response.failed"):
        reply.whole = {"object": "response", **response}
        if not response.get("output"):
            reply.whole["output"] = reply.parts()
    elif event.get("type") == "response.output_item.done":
        reply.add_whole(mapping_of(event.get("item")))


def _anthropic(reply: _Reply, event: Event) -> None:
    kind, key, delta = event.get("type"), event.get("index"), mapping_of(event.get("delta"))
    if kind == "message_start":
        message = mapping_of(event.get("message"))
        reply.name(message.get("id"), message.get("model"))
    elif kind == "content_block_start":
        block = mapping_of(event.get("content_block"))
        reply.begin(key, dict(block))
        reply.add(key, block.get("text"))
    elif kind == "content_block_delta":
        reply.add(key, first(delta, "text", "partial_json"))
        reply.add(key, delta.get("thinking"), "reasoning")
    reply.finished |= kind == "message_stop" or bool(delta.get("stop_reason"))


def _gemini(reply: _Reply, event: Event) -> None:
    reply.name(
        first(event, "responseId", "response_id"), first(event, "modelVersion", "model_version")
    )
    for candidate in (each for each in _candidates(event) if not each.get("index")):
        for part in objects_in(mapping_of(candidate.get("content")).get("parts")):
            kind = "reasoning" if part.get("thought") else "text"
            if part.get("text") is None:
                reply.add_whole(part)
            reply.add(kind, part.get("text"), kind)
        reply.finished |= bool(first(candidate, "finishReason", "finish_reason"))


def _bedrock(reply: _Reply, event: Event) -> None:
    block = mapping_of(first(event, "contentBlockStart", "contentBlockDelta"))
    key, change = block.get("contentBlockIndex"), mapping_of(first(block, "start", "delta"))
    if call := mapping_of(change.get("toolUse")):
        reply.add_call(key, call.get("toolUseId"), call.get("name"), call.get("input"))
    reply.add(key, change.get("text"))
    reply.add(key, mapping_of(change.get("reasoningContent")).get("text"), "reasoning")
    reply.finished |= "messageStop" in event


def _ollama(reply: _Reply, event: Event) -> None:
    reply.name(None, event.get("model"), event.get("created_at"))
    message = mapping_of(event.get("message"))
    reply.add("text", message.get("content") or event.get("response"))
    for call in objects_in(message.get("tool_calls")):
        reply.add_whole({**call, "type": "tool_call"})
    reply.finished |= event.get("done") is True


def _langchain(reply: _Reply, event: Event) -> None:
    """Its chunks need not say which is the last."""
    reply.add_content(event.get("content"))
    for call in objects_in(event.get("tool_call_chunks")):
        reply.add_call(call.get("index"), call.get("id"), call.get("name"), call.get("args"))
    reply.finished = True
