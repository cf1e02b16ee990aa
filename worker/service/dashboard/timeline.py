"""A trace or a session, laid out for reading: its steps by turn, and JSON indented."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from venire.judges import Record
from venire.judges.account import NO_OUTPUT, Entry, as_text, entries
from venire.judges.record import TraceStep
from venire.judges.sections import Section, final_state, references
from venire.outcome import Outcome

_LONG_LINES, _LONG_CHARS = 12, 900
_NAMED_STEP = re.compile(r"Step (\d{1,9}): ")


@dataclass(slots=True)
class TimelineTurn:
    """What the user said, and all that followed until they spoke again."""

    entries: list[Entry] = field(default_factory=list)

    @property
    def gist(self) -> str:
        return next((it.step.text[:200] for it in self.entries if it.step.text), "")

    @property
    def tool_calls(self) -> int:
        return sum(it.step.kind == "tool_call" for it in self.entries)

    @property
    def errors(self) -> int:
        return sum(went_wrong(it.step) for it in self.entries)


def laid_out(record: Record) -> tuple[list[Entry], list[TimelineTurn]]:
    """What came before the first step, and the turns. Steps have the numbers that a judge saw."""
    background: list[Entry] = []
    turns: list[TimelineTurn] = []
    for entry in entries(record):
        if not (turns or entry.number):
            background.append(entry)
            continue
        if not turns or (entry.number and entry.step.kind == "user" and not entry.step.depth):
            turns.append(TimelineTurn())
        turns[-1].entries.append(entry)
    return background, turns


def closing(record: Record) -> list[Section]:
    return final_state(record) + [("reference", text) for text in references(record)]


def went_wrong(step: TraceStep) -> bool:
    return step.failed or step.kind in ("error", "no_output")


def text_of(step: TraceStep) -> str:
    """Only what a tool gave is indented: what a model said is shown as it said it."""
    if step.kind == "no_output":
        return step.text or NO_OUTPUT
    return indented(step.text) if step.kind == "tool_result" else step.text


def arguments_of(step: TraceStep) -> list[tuple[str, str]]:
    """By name. Arguments that are no JSON object come whole, under an empty name."""
    given = step.arguments
    named = given.items() if isinstance(given, dict) else [] if given is None else [("", given)]
    return [(name, it if isinstance(it, str) else as_json(it)) for name, it in named]


def as_json(value: Any) -> str:
    text = as_text(value)
    return indented(text) if len(text) > 60 else text


def indented(text: str) -> str:
    """Only white space changes, so no number is rounded and no repeated key is lost."""
    try:
        return msgspec.json.format(text) if text.lstrip()[:1] in ("{", "[") else text
    except (ValueError, RecursionError):
        return text


def is_long(text: str) -> bool:
    return len(text) > _LONG_CHARS or text.count("\n") >= _LONG_LINES


def named_step(outcome: Outcome) -> int | None:
    """The first step that went wrong, if the reason of a fail names one."""
    found = outcome.passed is False and _NAMED_STEP.match(outcome.reason or "")
    return int(found[1]) if found else None


def named_steps(outcomes: Iterable[Outcome]) -> dict[int, list[str]]:
    """The evaluators that name each step."""
    steps: dict[int, list[str]] = {}
    for outcome in outcomes:
        if number := named_step(outcome):
            steps.setdefault(number, []).append(outcome.evaluator)
    return steps
