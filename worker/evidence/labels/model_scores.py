"""Tells a person's label from a model's score in another tool's export."""

import re
from typing import Any

from venire.sources.literals import structure_in
from venire.sources.values import ABSENT, as_name, folded, lookup, object_in

_MODEL = "it is a model's or a program's score, and only people's labels are gold"
_UNSURE = (
    "its export does not say whether a person or a model gave it; if a person did, "
    "set `source` to human in this row"
)
_PEOPLE = frozenset(("human", "annotation", "app"))
_MACHINES = frozenset(("llm", "code", "model", "autoeval", "llmjudge", "aijudge", "eval"))
# The keys that mark a result of promptfoo, deepeval or Inspect, and the keys of its scores.
_RESULT_MARKS = frozenset(
    ("gradingresult", "testidx", "namedscores", "graderreason", "metricsdata", "epoch", "testcase")
)
_SCORES = re.compile(
    r"success|status|pass|score.*|gradingresult|namedscores|metricsdata|classifications"
)
# Columns of evaluators' results in the data frames of Phoenix and MLflow.
_EVALUATORS_COLUMN = re.compile(
    r"(?:trace_|session_)?eval\..+\.(?:label|score)|.+/(?:value|rating)"
)
_AVERAGE = re.compile(r"feedback_?stats\..+", re.IGNORECASE)  # LangSmith's, over every source


def why_not_gold(row: dict[str, Any], label_path: str) -> str | None:
    """None unless the export says, or leaves open, that a model gave the label at this path."""
    is_vouched_for = _word(row, "source") == "human"
    steps = label_path.split(".")
    is_result = False
    for depth in reversed(range(len(steps))):  # the object nearest to the label knows best
        holder = object_in(lookup(row, ".".join(steps[:depth]))) if depth else row
        if author := _author(holder):
            if author in _MACHINES:
                return _MODEL
            return None if author in _PEOPLE or is_vouched_for else _UNSURE
        is_marked = not _RESULT_MARKS.isdisjoint(map(folded, holder))
        is_result = is_result or (is_marked and bool(_SCORES.fullmatch(folded(steps[depth]))))
    if is_vouched_for:
        return None
    if is_result:
        return _MODEL
    is_experiment = label_path.startswith("feedback.") and "execution_time" in row  # LangSmith's
    is_unsure = _EVALUATORS_COLUMN.fullmatch(label_path) or _AVERAGE.fullmatch(label_path)
    return _UNSURE if is_unsure or is_experiment else None


def _author(score: dict[str, Any]) -> str:
    """Who gave a score, in its tool's own word. Empty if this is no tool's score."""
    stated = (
        _word(score, "annotator_kind")  # Phoenix
        or _word(score, "feedback_source.type")  # LangSmith
        or _word(score, "source.source_type")  # MLflow
    )
    if stated:
        return stated
    if _word(score, "assertion.type") == "human":  # a rating in promptfoo's viewer
        return "human"
    is_langfuse = _word(score, "data_type") or score.get("source") == "EVAL"
    return _word(score, "source") if is_langfuse else ""


def _word(holder: dict[str, Any], path: str) -> str:
    """Also from a cell in which pandas printed an object."""
    head, _, rest = path.partition(".")
    if (value := lookup(holder, path)) is ABSENT and rest:
        value = lookup(structure_in(lookup(holder, head)), rest)
    return "" if value is ABSENT else folded(as_name(value) or "")
