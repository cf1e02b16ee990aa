"""From decoded messages to the turns that a judge is shown, and the answer among them."""

from collections.abc import Iterable

from venire.judges import ToolCall, Turn
from venire.sources.decoding import (
    Decoded,
    Media,
    Message,
    Reasoning,
    Text,
    ToolResult,
    ToolUse,
)
from venire.sources.decoding.media import placeholder

TextAndCalls = tuple[str | None, tuple[ToolCall, ...]]


def turns_of(messages: Iterable[Message]) -> list[Turn]:
    """What a judge is shown. Reasoning is left out, and each tool result is a turn of its own."""
    turns: list[Turn] = []
    tool_names: dict[str | None, str] = {}
    only_thought = False
    for message in messages:
        if only_thought and message.role == "assistant":  # they are items of one answer
            turns.pop()
        texts: list[str] = []
        calls: list[ToolCall] = []
        for part in message.parts:
            if type(part) is Text:
                texts.append(part.text)
            elif type(part) is Media:
                texts.append(placeholder(part.kind))
            elif type(part) is ToolUse:
                tool_names[part.call_id] = part.name
                calls.append(ToolCall(part.name, part.arguments))
            elif type(part) is ToolResult:
                if texts or calls:
                    turns.append(Turn(message.role, "\n".join(texts), tuple(calls)))
                    texts, calls = [], []
                turns.append(Turn("tool", part.text, (), part.name or tool_names.get(part.call_id)))
        if texts or calls or {Reasoning, ToolResult}.isdisjoint(map(type, message.parts)):
            turns.append(Turn(message.role, "\n".join(filter(None, texts)), tuple(calls)))
        only_thought = (
            texts == [""] and not calls and any(type(part) is Reasoning for part in message.parts)
        )
    return turns


def take_answer(request: Decoded, answer: Decoded, turns: list[Turn]) -> TextAndCalls:
    """Leaves in `turns` all that came before the answer, and nothing else."""
    if not answer.messages:
        return None, ()
    if not answer.is_chat:
        text = turns_of(answer.messages)[0].text
        is_repeated = turns and turns[-1].role == "assistant" and turns[-1].text == text
        return text, turns.pop().tool_calls if is_repeated else ()
    asked = len(turns)
    has_results = any(type(p) is ToolResult for each in answer.messages for p in each.parts)
    if has_results:  # which may be named only by a call in the request
        turns[:] = turns_of(request.messages + answer.messages)
    else:
        turns += turns_of(answer.messages)
    if turns[asked : 2 * asked] == turns[:asked]:  # the output repeats the conversation
        del turns[:asked]
    return take_last_answer(turns, asked, several=True) or ("", ())


def turns_after_the_answer(turns: list[Turn]) -> tuple[Turn, ...]:
    end = max((n + 1 for n, turn in enumerate(turns) if turn.role == "assistant"), default=None)
    return tuple(turns[end:]) if end else ()


def take_last_answer(turns: list[Turn], start: int, *, several: bool) -> TextAndCalls | None:
    """With `several`, one call's output may come as several items."""
    end = len(turns)
    while end > start and turns[end - 1].role != "assistant":
        end -= 1
    if end == start:
        return None
    begin = end - 1
    while several and begin > start and turns[begin - 1].role == "assistant":
        begin -= 1
    answer = turns[begin:end]
    del turns[begin:]
    text = "\n".join(turn.text for turn in answer if turn.text)
    return text, tuple(call for turn in answer for call in turn.tool_calls)
