"""Compiles what a judge is asked: its method, criteria and rubric."""

from collections.abc import Mapping
from dataclasses import replace

from venire import judges
from venire.config.compile.rules import check_unique
from venire.config.problems import Findings, KeyPath, Reported, offer
from venire.config.schema.block import rule
from venire.config.schema.evaluators import JudgeBlock, RubricBlock, SidecarJudgeBlock
from venire.config.schema.settings import Evals

Rubrics = Mapping[str, judges.Rubric | None]  # None for one that is faulty

_METHODS = {
    "pointwise-bool": judges.pointwise,
    "reference": judges.reference,
    "pairwise": judges.pairwise,
}


def compile_rubrics(evals: Evals, findings: Findings) -> Rubrics:
    """The built-in rubrics, and over them the user's own."""
    rubrics: dict[str, judges.Rubric | None] = dict(judges.RUBRICS)
    with rule:
        check_unique(evals.rubrics, ("evals", "rubrics"), findings)
        for index, block in enumerate(evals.rubrics):
            with rule:
                rubrics[block.id] = None
                rubrics[block.id] = _rubric(block, ("evals", "rubrics", index), findings)
    return rubrics


def _rubric(block: RubricBlock, at: KeyPath, findings: Findings) -> judges.Rubric:
    with findings.catching((*at, "threshold")):
        return judges.Rubric(block.criteria, block.levels, block.threshold, block.needs or ())


def method_name(block: JudgeBlock | SidecarJudgeBlock) -> str:
    if isinstance(block, JudgeBlock) and block.method == "panel":
        return (block.panel and block.panel.method) or "pointwise-bool"
    return block.method or "pointwise-bool"


def compile_method(
    block: JudgeBlock | SidecarJudgeBlock, at: KeyPath, rubrics: Rubrics, findings: Findings
) -> judges.Method:
    name, at = method_name(block), (*at, "rubric")
    if name in _METHODS:
        if block.given("rubric"):
            findings.fault(at, "Is only for `method: pointwise-rubric`. Set that, or remove this.")
        return _METHODS[name](block.criteria)
    if block.rubric is None:
        findings.fault(at, "Is required by `pointwise-rubric`. Add `rubric: {id: helpfulness}`.")
    elif block.rubric.id not in rubrics:
        findings.fault((*at, "id"), f"No rubric has this id. {offer(block.rubric.id, rubrics)}")
    elif rubric := rubrics[block.rubric.id]:
        return judges.rubric(replace(rubric, criteria=block.criteria or rubric.criteria))
    raise Reported
