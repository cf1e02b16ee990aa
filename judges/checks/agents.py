"""Checks on the steps of a trace or a session. A failure names the first step that went wrong."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from venire.core import SetupError, VenireError
from venire.judges.account import Entry, as_text, entries
from venire.judges.checks.base import MissingField, Params, Result
from venire.judges.checks.structure import schema_validator
from venire.judges.record import Record, TraceStep

# Conversations have no mark for a failed tool, so this is how tools and frameworks word one.
_ERROR_TEXT = re.compile(
    r"\s*(?:[\w.]*(?:Error|Exception)[:(]|(?i:error)(?::| executing| invoking| calling)"
    r"|Traceback \(most recent|An error occurred|<tool_use_error>"
    r"""|\{\s*["']error["']\s*:\s*(?:["'][^"']|\{\s*["']|[tT]rue))"""
)


class _OnSteps(Params, frozen=True):
    reads_tool_calls = True
    unit = "trace"

    def verbatim(self, record: Record) -> object:
        return None


def _steps(record: Record) -> list[Entry]:
    return [entry for entry in entries(record) if entry.number]


def _is_error(step: TraceStep) -> bool:
    return step.failed or bool(_ERROR_TEXT.match(step.text))


class NoUnhandledToolError(_OnSteps, frozen=True):
    """An error is handled once a later call of that tool works, or with `any_tool` of any."""

    any_tool: bool = False

    def test(self, record: Record) -> Result:
        unhandled: dict[str | None, int] = {}
        for number, step in _steps(record):
            if step.kind != "tool_result":
                continue
            if _is_error(step):
                unhandled.setdefault(step.name, number)
            elif self.any_tool:
                unhandled.clear()
            else:
                unhandled.pop(step.name, None)
        for name, number in unhandled.items():
            return False, f"Step {number}: {name or 'a tool'} failed, and no later try worked."
        return True


class NoToolLoop(_OnSteps, frozen=True):
    """Counts equal calls since the user last spoke. A new result, as in polling, starts afresh."""

    max_repeats: Annotated[int, Meta(ge=1)] = 2

    def test(self, record: Record) -> Result:
        made: dict[tuple[str | None, str], list[int]] = {}
        results: dict[tuple[str | None, str], str] = {}
        loops = []
        for (number, step), result in _with_results(_steps(record)):
            if step.kind == "user":
                made.clear()
            elif step.kind == "tool_call":
                call = step.name, as_text(step.arguments)
                # Errors often differ only by a time or a request's id.
                given = "" if result is None or _is_error(result) else result.text
                if result is not None and results.get(call, given) != given:
                    made.pop(call, None)
                results[call] = given
                numbers = made.setdefault(call, [])
                numbers.append(number)
                if len(numbers) == self.max_repeats + 1:
                    loops.append((step.name, numbers))
        for name, numbers in loops:
            return False, (
                f"Step {numbers[self.max_repeats]}: {name} was called {len(numbers)} times with "
                f"the same arguments and no new result, first at step {numbers[0]}."
            )
        return True


def _with_results(steps: Sequence[Entry]) -> list[tuple[Entry, TraceStep | None]]:
    """Results come in the order of their calls. One that has no name answers any tool."""
    results: dict[int, TraceStep] = {}
    waiting: list[Entry] = []
    previous = None
    for entry in steps:
        step = entry.step
        if step.kind == "tool_call":
            if previous == "tool_result":
                waiting = [it for it in waiting if it.step.depth < step.depth]
            waiting.append(entry)
        elif step.kind == "tool_result":
            call = next((it for it in waiting if step.name in (None, it.step.name)), None)
            if call:
                waiting.remove(call)
                results[call.number] = step
        previous = step.kind
    return [(entry, results.get(entry.number)) for entry in steps]


class MaxSteps(_OnSteps, frozen=True):
    """Counts the steps as the account numbers them, and the tool calls among them."""

    max_steps: Annotated[int, Meta(ge=1)] = 50
    max_tool_calls: Annotated[int, Meta(ge=0)] | None = None

    def test(self, record: Record) -> Result:
        steps = _steps(record)
        calls = 0
        for number, step in steps:
            calls += step.kind == "tool_call"
            if number > self.max_steps:
                return False, f"Step {number}: it took {len(steps)} steps, over {self.max_steps}."
            if self.max_tool_calls is not None and calls > self.max_tool_calls:
                return False, f"Step {number}: over the limit of {self.max_tool_calls} tool calls."
        return True


class ToolArguments(_OnSteps, frozen=True):
    """`schemas` is for logs that lack the tools' own, and overrides those."""

    schemas: dict[str, dict[str, Any]] = msgspec.field(default_factory=dict)

    def __post_init__(self) -> None:
        for schema in self.schemas.values():
            schema_validator(schema)

    def verbatim(self, record: Record) -> object:
        return [step.arguments for _, step in _calls(record)], record.tools

    def test(self, record: Record) -> Result:
        from jsonschema.exceptions import best_match

        schemas = {tool.name: tool.parameters for tool in record.tools} | self.schemas
        for number, step in _calls(record):
            if not schemas:
                raise MissingField("The log has no tools on offer. Give them in `params.schemas`.")
            if step.name not in schemas:
                # A sub-agent's model calls, and so its tools, may not be in the log.
                if record.tools and not step.depth:
                    return False, f"Step {number}: {step.name} is not among the tools on offer."
            elif isinstance(schema := schemas[step.name], dict):
                arguments = {} if step.arguments in (None, "") else step.arguments
                validator = _logged_validator(step.name, as_text(schema))
                if worst := best_match(validator.iter_errors(arguments)):
                    at = f"{step.name} at {worst.json_path}"
                    return False, f"Step {number}: {at}: {worst.message}"
        return True


def _calls(record: Record) -> list[Entry]:
    return [entry for entry in _steps(record) if entry.step.kind == "tool_call"]


@lru_cache(maxsize=256)
def _logged_validator(name: str, schema: str) -> Any:
    try:
        return schema_validator(_in_lower_case(msgspec.json.decode(schema)))
    except SetupError as error:
        raise VenireError(f"The logged schema of {name} cannot be used. {error}") from None


def _in_lower_case(node: Any) -> Any:
    """Gemini's tools spell their types OBJECT and STRING."""
    if isinstance(node, dict):
        return {
            key: it.lower() if key == "type" and isinstance(it, str) else _in_lower_case(it)
            for key, it in node.items()
        }
    return [_in_lower_case(it) for it in node] if isinstance(node, list) else node
