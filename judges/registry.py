"""The evaluators that are known by id: built in, or installed as entry points."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from venire.core import SetupError
from venire.judges.checks import agents, structure, text
from venire.judges.checks.base import Check, Params, function_check
from venire.judges.methods.agents import GoalReached, RetrievalRelevance, ToolUse
from venire.judges.methods.base import Method
from venire.judges.methods.pointwise import pointwise
from venire.judges.protocol import Judge
from venire.judges.record import Unit

ENTRY_POINTS = "venire.checks"

# A built-in judge's id, and its question where the configuration gives no other.
JUDGES: Mapping[str, Callable[[], Method]] = {
    "judge-task-completion": pointwise,
    "judge-goal-reached": GoalReached,
    "judge-tool-use": ToolUse,
    "judge-retrieval-relevance": RetrievalRelevance,
}

CHECKS: Mapping[str, type[Params]] = {
    "code-output-nonempty": text.NonEmpty,
    "code-exact-match": text.ExactMatch,
    "code-normalised-match": text.NormalisedMatch,
    "code-acceptable-set": text.AcceptableSet,
    "code-contains": text.Contains,
    "code-regex": text.Regex,
    "code-label": text.HumanLabel,
    "code-valid-json": structure.ValidJson,
    "code-json-schema": structure.JsonSchema,
    "code-tool-calls": structure.ToolCalls,
    "code-final-state": structure.FinalState,
    "code-no-unhandled-tool-error": agents.NoUnhandledToolError,
    "code-no-tool-loop": agents.NoToolLoop,
    "code-max-steps": agents.MaxSteps,
    "code-tool-arguments": agents.ToolArguments,
}


def is_check(name: str) -> bool:
    """Whether a check has this id, built in or installed."""
    return name in CHECKS or (name not in JUDGES and name in _installed())


def default_unit(name: str) -> Unit:
    """What an evaluator with this id judges, unless it names a `unit`."""
    if name in CHECKS:
        return CHECKS[name].unit
    return "trace" if JUDGES.get(name) in (GoalReached, ToolUse) else "call"


def suits_tool_steps(judge: Judge) -> bool:
    """Whether it can grade a call that only asks for tools. A check of the text would fail it."""
    return isinstance(judge, Check) and judge.reads_tool_calls


def check(name: str, params: Mapping[str, Any] | None = None) -> Judge:
    """A code check by id: one of `CHECKS`, or an entry point in the group `venire.checks`."""
    if name not in CHECKS:
        return function_check(_load(name), params)
    try:
        typed = msgspec.convert(params or {}, CHECKS[name], strict=False)
    except msgspec.ValidationError as error:
        known = ", ".join(CHECKS[name].__struct_fields__) or "none"
        raise SetupError(f"Bad `params` for {name}: {error}. It takes: {known}.") from None
    identity = {"check": name, "version": typed.version, "params": typed}
    return Check(
        typed.build(), typed.needs, identity, typed.reads_tool_calls, verbatim=typed.verbatim
    )


def _installed() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=ENTRY_POINTS)}


def _load(name: str) -> Callable[..., object]:
    point = _installed()[name]
    try:
        function: Callable[..., object] = point.load()
    except Exception as error:
        raise SetupError(
            f"The check `{name}` could not be loaded from {point.value} "
            f"({type(error).__name__}: {error}). Repair or reinstall its package."
        ) from None
    return function
