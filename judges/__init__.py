"""What is asked and how a reply is read: methods, panels and code checks.

A method is a question: `pointwise`, `reference`, `rubric`, `pairwise`, `classify`, `claims` or
one criterion of a `checklist`. `judge` puts it to one seat and `panel` to several. `sidecar`,
`check` and `function_check` are judges as they stand, and `cascade` chains any of them.
"""

from venire.judges.cascades import Stage, cascade
from venire.judges.checks.base import function_check
from venire.judges.methods.base import Method
from venire.judges.methods.checklist import checklist
from venire.judges.methods.claims import claims
from venire.judges.methods.classify import classify
from venire.judges.methods.pairwise import pairwise
from venire.judges.methods.pointwise import pointwise
from venire.judges.methods.reference import reference
from venire.judges.methods.rubric import RUBRICS, Rubric, rubric
from venire.judges.model_judge import judge, panel, sidecar
from venire.judges.protocol import Ask, Ballot, Judge, Slot, Verdict, Vote, eval_ver
from venire.judges.record import Record, Tool, ToolCall, TraceStep, Turn, Unit
from venire.judges.registry import CHECKS, JUDGES, check, default_unit, is_check, suits_tool_steps
from venire.judges.scales import Scale

__all__ = [
    "CHECKS",
    "JUDGES",
    "RUBRICS",
    "Ask",
    "Ballot",
    "Judge",
    "Method",
    "Record",
    "Rubric",
    "Scale",
    "Slot",
    "Stage",
    "Tool",
    "ToolCall",
    "TraceStep",
    "Turn",
    "Unit",
    "Verdict",
    "Vote",
    "cascade",
    "check",
    "checklist",
    "claims",
    "classify",
    "default_unit",
    "eval_ver",
    "function_check",
    "is_check",
    "judge",
    "pairwise",
    "panel",
    "pointwise",
    "reference",
    "rubric",
    "sidecar",
    "suits_tool_steps",
]
