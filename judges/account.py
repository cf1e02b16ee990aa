"""A trace or a session as a short, ordered account, for judges and for people."""

from collections.abc import Iterable, Sequence
from itertools import chain, count
from typing import Any, NamedTuple

import msgspec

from venire.judges.record import Record, Tool, ToolCall, TraceStep

Section = tuple[str, str]  # a name, and untrusted text

NO_OUTPUT = "The run ended here, and gave no answer."
_ENDING = 3  # steps
_WORTH_A_REFERENCE = 200  # characters: a longer result that recurs just names its first step

_encode = msgspec.json.Encoder(order="deterministic").encode


class Entry(NamedTuple):
    """A step with its number. System prompts and earlier history have none, which is 0."""

    number: int
    step: TraceStep


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else _encode(value).decode()


def spelled(call: ToolCall) -> str:
    return f"{call.name}({'' if call.arguments is None else as_text(call.arguments)})"


def left_out(what: str) -> str:
    return f"[... {what} left out for grading; the original is whole ...]"


def entries(record: Record) -> list[Entry]:
    """A call has no steps of its own, so its conversation stands in for them."""
    numbers = count(1)
    return [
        Entry(0 if step.earlier or step.kind == "system" else next(numbers), step)
        for step in record.steps or _steps_of_a_call(record)
    ]


def account(record: Record, *, tools: bool = False, most: int | None = None) -> list[Section]:
    """What many records share comes first: the system prompt, and the tools if they are wanted.

    Of more than `most` steps, the request, the errors and the ending are kept before any other.
    """
    listed = entries(record)
    opening = next((n for n, it in enumerate(listed) if it.step.kind != "system"), len(listed))
    sections = [("system", entry.step.text) for entry in listed[:opening]]
    if tools and record.tools:
        sections.append(("tools", "\n".join(map(_described, record.tools))))
    if record.context is not None and all(it.step.text != record.context for it in listed):
        sections.append(("context", record.context))
    return sections + _told(listed[opening:], most)


def _steps_of_a_call(record: Record) -> Iterable[TraceStep]:
    turns = record.turns
    request = max((n for n, turn in enumerate(turns) if turn.role == "user"), default=0)
    for place, turn in enumerate(turns):
        earlier = place < request
        if turn.role == "tool":
            yield TraceStep("tool_result", turn.text, turn.name, earlier=earlier)
        elif turn.text or not turn.tool_calls:
            yield TraceStep(turn.role, turn.text, earlier=earlier)
        yield from _calls(turn.tool_calls, earlier)
    if record.response or not record.tool_calls:
        yield TraceStep("assistant" if record.tool_calls else "output", record.response or "")
    yield from _calls(record.tool_calls, False)


def _calls(calls: Sequence[ToolCall], earlier: bool) -> Iterable[TraceStep]:
    return (TraceStep("tool_call", "", it.name, it.arguments, earlier=earlier) for it in calls)


def _told(listed: Sequence[Entry], most: int | None) -> list[Section]:
    sections: list[Section] = []
    first_said: dict[str, int] = {}
    expected = 0
    for place in _kept(listed, most) if most and len(listed) > most else range(len(listed)):
        if place > expected:
            sections.append(("cut", left_out(f"{place - expected} steps")))
        expected = place + 1
        number, step = listed[place]
        text = _text(step)
        # Only what tools give is referred back to: the rest is what is being judged.
        is_given = step.kind in ("tool_result", "retrieval")
        if is_given and number and len(text) > _WORTH_A_REFERENCE:
            first = first_said.setdefault(text, number)
            text = text if first == number else f"[the same as step {first}]"
        sections.append((_heading(number, step), text))
    return sections


def _kept(listed: Sequence[Entry], most: int) -> list[int]:
    places = range(len(listed))
    asked = [n for n in places if listed[n].number and listed[n].step.kind in ("user", "prompt")]
    errors = [n for n in places if listed[n].step.failed or listed[n].step.kind == "error"]
    with_causes = (m for n in _outside_in(errors) for m in (n, n - 1) if m >= 0)
    by_worth = chain(
        asked[:1], places[-_ENDING:], asked[-1:], with_causes, asked, _outside_in(places)
    )
    return sorted(list(dict.fromkeys(by_worth))[:most])


def _outside_in(places: Sequence[int]) -> Iterable[int]:
    return chain.from_iterable(zip(places, reversed(places), strict=True))


def _heading(number: int, step: TraceStep) -> str:
    """Only our own words: a name from the log could forge a heading, so it goes in the text."""
    kind = f"{'failed ' * (step.failed and step.kind != 'error')}{step.kind.replace('_', ' ')}"
    if step.depth:
        kind += " in a sub-agent" + f" at depth {step.depth}" * (step.depth > 1)
    if number:
        return f"step {number}, {kind}"
    return kind if step.kind == "system" else f"earlier {kind}"


def _text(step: TraceStep) -> str:
    if step.kind == "no_output":
        return step.text or NO_OUTPUT
    label = step.name
    if step.kind == "tool_call" or step.arguments is not None:
        label = spelled(ToolCall(step.name or "", step.arguments))
    if not (label and step.text):
        return label or step.text
    return f"{label}:\n{step.text}" if step.kind == "retrieval" else f"{label}: {step.text}"


def _described(tool: Tool) -> str:
    schema = "" if tool.parameters is None else f" Parameters: {as_text(tool.parameters)}"
    return f"{tool.name}: {tool.description}{schema}"
