"""Compiles what gives a verdict: a code check, a judge, a panel, a sidecar or a cascade."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from venire import judges
from venire.config.compile.methods import Rubrics, compile_method, method_name
from venire.config.compile.panels import panel_seats
from venire.config.compile.rules import check_unique
from venire.config.compile.seats import SeatCompiler
from venire.config.problems import Findings, KeyPath, Reported, offer
from venire.config.schema.block import attempt, rule
from venire.config.schema.evaluators import (
    CascadeBlock,
    EvaluatorBlock,
    Grader,
    JudgeBlock,
    ScorerBlock,
    SidecarJudgeBlock,
    StageBlock,
)
from venire.judges import Judge
from venire.transports import Seat

Checks = Mapping[str, Callable[..., Any]]

_KINDS = ("judge", "sidecar", "sidecar_judge", "cascade")


def name_of(block: EvaluatorBlock | StageBlock) -> str:
    return block.use or block.id


@dataclass(frozen=True)
class Graders:
    """Compiles the graders of one evaluator."""

    entry: EvaluatorBlock
    rubrics: Rubrics
    checks: Checks
    seating: SeatCompiler
    findings: Findings

    def compile(self, block: EvaluatorBlock | StageBlock, at: KeyPath) -> Judge:
        kinds = list(filter(block.given, _KINDS))
        if not kinds:
            return self._check(block, at)
        for extra in kinds[1:]:
            self.findings.fault((*at, extra), f"Cannot stand beside `{kinds[0]}`. Keep one.")
        with rule:
            self._check_name(block, at, kinds[0])
        inner, at = getattr(block, kinds[0]), (*at, kinds[0])
        if isinstance(inner, CascadeBlock):
            return self._cascade(inner, (*at, "stages"))
        return self._scorer(inner, at) if isinstance(inner, ScorerBlock) else self._judge(inner, at)

    def _check(self, block: EvaluatorBlock | StageBlock, at: KeyPath) -> Judge:
        name = name_of(block)
        if name in self.checks:
            with self.findings.catching(at):
                return judges.function_check(self.checks[name], block.params)
        if judges.is_check(name):
            with self.findings.catching((*at, "params")):
                return judges.check(name, block.params)
        if name in judges.JUDGES:
            self.findings.fault((*at, "judge"), f"{name} needs a model. Add a `judge` block.")
        else:
            self.findings.fault(
                (*at, "use" if block.use else "id"),
                "No evaluator is registered under this name; one of your own needs `use`, or a "
                f"`judge` with `criteria`. {offer(name, [*judges.CHECKS, *judges.JUDGES])}",
            )
        raise Reported

    def _check_name(self, block: EvaluatorBlock | StageBlock, at: KeyPath, kind: str) -> None:
        fault = self.findings.fault
        if block.given("params"):
            fault((*at, "params"), "Is only for a code check. Remove it.")
        name = name_of(block)
        if name in judges.CHECKS or name in self.checks:
            fault((*at, kind), "This evaluator is a code check. Remove this, or choose another id.")
        elif block.use and name not in judges.JUDGES:
            fault((*at, "use"), f"No judge has this id. {offer(name, judges.JUDGES)}")
        elif _lacks_a_question(block) and not {name, name_of(self.entry)} & set(judges.JUDGES):
            fault(
                (*at, "id"),
                "No judge is registered under this id, so it needs its own `criteria` inside "
                f"`judge`. Or for a built-in: {offer(name, judges.JUDGES)}",
            )

    def _judge(self, block: JudgeBlock | SidecarJudgeBlock, at: KeyPath) -> Judge:
        method = attempt(compile_method, block, at, self.rubrics, self.findings)
        seats = self._seats(block, at)
        if method is None:
            raise Reported
        k, max_chars = block.self_consistency_k or 1, _max_chars(block)
        if k > 1 and any(seat.options.get("temperature") == 0 for seat in seats):
            self.findings.warn(
                (*at, "self_consistency_k"),
                "At `temperature: 0` the samples repeat each other, so their margin says nothing. "
                "Remove one of the two.",
            )
        if isinstance(block, JudgeBlock) and block.panel:
            early_stop = bool(block.panel.early_stop)
            with self.findings.catching(at):
                return judges.panel(method, seats, k=k, early_stop=early_stop, max_chars=max_chars)
        return judges.judge(method, seats[0], k=k, max_chars=max_chars)

    def _seats(self, block: JudgeBlock | SidecarJudgeBlock, at: KeyPath) -> list[Seat]:
        if isinstance(block, SidecarJudgeBlock):
            return [self.seating.sidecar(block, at, block)]
        with rule:
            if block.given("panel") and block.method != "panel":
                self.findings.fault(
                    (*at, "panel"), "Needs `method: panel`. Add it, or remove this."
                )
        if block.given("panel") or attempt(lambda: block.method) == "panel":
            return panel_seats(block, at, self.seating, self.findings)
        return [self.seating.model(block, at, block)]

    def _scorer(self, block: ScorerBlock, at: KeyPath) -> Judge:
        seat = self.seating.sidecar(block, at, block)
        threshold = 0.5 if block.threshold is None else block.threshold
        with self.findings.catching((*at, "threshold")):
            return judges.sidecar(seat, threshold=threshold, max_chars=_max_chars(block))

    def _cascade(self, block: CascadeBlock, at: KeyPath) -> Judge:
        check_unique(block.stages, at, self.findings)
        stages = {}
        for index, stage in enumerate(block.stages):
            with rule:
                self._check_settling(stage, (*at, index), last=index == len(block.stages) - 1)
            with rule:
                judge = self.compile(stage, (*at, index))
                with self.findings.catching((*at, index, "settles")):
                    margin = stage.min_margin or 0
                    stages[stage.id] = judges.Stage(stage.id, judge, stage.settles, margin)
        if len(stages) < len(block.stages):
            raise Reported
        with self.findings.catching(at):
            return judges.cascade(list(stages.values()))

    def _check_settling(self, stage: StageBlock, at: KeyPath, *, last: bool) -> None:
        given = list(filter(stage.given, ("settles", "min_margin")))
        if last:
            for key in given:
                self.findings.fault((*at, key), "The last stage decides all the rest. Remove this.")
        elif not given:
            self.findings.fault(
                (*at, "settles"),
                "Is required before the last stage, unless `min_margin` is given. "
                "Name the verdicts that are final here, such as `pass`.",
            )
        elif stage.min_margin and stage.judge and not _has_margin(stage.judge):
            self.findings.warn(
                (*at, "min_margin"),
                "One sample has no margin, so this stage will be paid for and settle nothing. "
                "Raise `self_consistency_k`, or ask for `logprobs` in `options`.",
            )


def _lacks_a_question(block: Grader) -> bool:
    judge = block.judge
    if judge is None or judge.given("criteria") or judge.given("rubric"):
        return False
    return method_name(judge) == "pointwise-bool"


def _has_margin(judge: JudgeBlock) -> bool:
    samples = judge.self_consistency_k or 1
    return bool(judge.panel or samples > 1 or (judge.options or {}).get("logprobs"))


def _max_chars(block: JudgeBlock | SidecarJudgeBlock | ScorerBlock) -> int | None:
    return block.truncation.max_chars if block.truncation else None
