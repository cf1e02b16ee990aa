"""Compiles each evaluator: a code check, a judge, a panel, a sidecar or a cascade."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from venire import judges
from venire.budget import to_nanos
from venire.config.compile.egress import EgressAudit
from venire.config.compile.methods import MethodCompiler, method_name
from venire.config.compile.panels import panel_seats
from venire.config.compile.rules import check_unique
from venire.config.compile.seats import SeatCompiler
from venire.config.problems import Abandoned, Findings, KeyPath, compile_each, suggest
from venire.config.schema.evaluators import (
    CascadeBlock,
    EvaluatorBlock,
    Grader,
    JudgeBlock,
    ScorerBlock,
    SidecarJudgeBlock,
    StageBlock,
)
from venire.config.schema.settings import Settings
from venire.judges import Judge, Method, Rubric
from venire.judges.checks.base import Check
from venire.judges.checks.user import load_function
from venire.plan import Evaluator, Where
from venire.transports import Seat

Checks = Mapping[str, Callable[..., Any]]

_KINDS = ("judge", "sidecar", "sidecar_judge", "cascade")
_SETTLING = ("settles", "min_margin", "agrees_with")


def compile_evaluators(
    settings: Settings, folder: Path, checks: Checks, audit: EgressAudit, findings: Findings
) -> list[Evaluator]:
    """Raises `Abandoned` if any could not be compiled."""
    entries, at = settings.evals.evaluators, ("evals", "evaluators")
    used = {block.name for entry in entries for block in entry.graders}
    for name in checks.keys() - used:
        message = f"No evaluator uses the function given as `{name}`. Add one with that id."
        findings.error(at, message)
    rubrics = dict(judges.RUBRICS)
    for own in settings.evals.rubrics:
        rubrics[own.id] = Rubric(own.criteria, own.levels, own.threshold, own.needs or ())

    redact = settings.evals.redact
    methods = MethodCompiler(rubrics, folder, redact.rules if redact else None, findings)

    def compile_one(entry: EvaluatorBlock, at: KeyPath) -> list[Evaluator]:
        seats = SeatCompiler(entry.id, settings, audit, findings)
        return _EvaluatorCompiler(entry, methods, checks, seats, findings).evaluators(at)

    return [each for some in compile_each(entries, at, compile_one) for each in some]


@dataclass(frozen=True)
class _EvaluatorCompiler:
    entry: EvaluatorBlock
    methods: MethodCompiler
    checks: Checks
    seats: SeatCompiler
    findings: Findings

    @property
    def _unit(self) -> judges.Unit:
        entry = self.entry
        is_own = entry.name in self.checks or (entry.judge and not _lacks_a_question(entry))
        return entry.unit if is_own or entry.given("unit") else judges.default_unit(entry.name)

    def evaluators(self, at: KeyPath) -> list[Evaluator]:
        """One, or one for each criterion of a checklist."""
        named = self._grader(self.entry, at)
        return [self._evaluator(name, judge, len(named)) for name, judge in named.items()]

    def _evaluator(self, criterion: str, judge: Judge, sharers: int) -> Evaluator:
        entry, where = self.entry, self.entry.where
        suffix = criterion and f"/{criterion}"
        step = where.step or ("any" if judges.suits_tool_steps(judge) else "answer")
        return Evaluator(
            id=entry.id + suffix,
            metric=(entry.metric or entry.id) + suffix,
            sharers=sharers,
            redaction=self.methods.redaction,
            judge=judge,
            sample_rate=entry.sample_rate,
            cap=None if entry.max_usd_per_day is None else to_nanos(entry.max_usd_per_day),
            prices=self.seats.prices,
            where=Where(
                models=where.model or (),
                tags=where.tags or (),
                names=where.name or (),
                tool_steps=step == "any",
                agents=where.agent or (),
                tools=where.tool or (),
                metadata=tuple((where.metadata or {}).items()),
            ),
            unit=self._unit,
            idle=entry.idle,
            same_family_allowed=self.seats.same_family_allowed,
            user_satisfaction=entry.user_satisfaction,
        )

    def _grader(self, block: Grader, at: KeyPath) -> dict[str, Judge]:
        """A checklist's judges by criterion. Any other block has one, under ""."""
        kinds = list(filter(block.given, _KINDS))
        if not kinds:
            check = self._code_check(block, at)
            if isinstance(check, Check):  # two closures of one function have one version
                check.key = f"{self.entry.id}/{block.name}/{check.key}"
            return {"": check}
        for extra in kinds[1:]:
            self.findings.error((*at, extra), f"Cannot be combined with `{kinds[0]}`. Keep one.")
        self._check_name(block, at, kinds[0])
        inner, at = getattr(block, kinds[0]), (*at, kinds[0])
        if isinstance(inner, CascadeBlock):
            return {"": self._cascade(inner, (*at, "stages"))}
        if isinstance(inner, ScorerBlock):
            return {"": self._scorer(inner, at)}
        name = block.name if block.name in judges.JUDGES else self.entry.name
        return self._judges(inner, at, name)

    def _code_check(self, block: Grader, at: KeyPath) -> Judge:
        name = block.name
        if name in self.checks:
            with self.findings.catching(at):
                return judges.function_check(self.checks[name], block.params)
        if ":" in name:
            with self.findings.catching((*at, "use")):
                function = load_function(name, self.methods.folder.absolute())
                return judges.function_check(function, block.params)
        if judges.is_check(name):
            with self.findings.catching((*at, "params")):
                return judges.check(name, block.params)
        if name in judges.JUDGES:
            raise self.findings.fatal((*at, "judge"), f"{name} needs a model. Add a `judge` block.")
        raise self.findings.fatal(
            (*at, "use" if block.use else "id"),
            "No evaluator is registered under this name; one of your own needs "
            "`use: module:function`, or a "
            f"`judge` with `criteria`. {suggest(name, [*judges.CHECKS, *judges.JUDGES])}",
        )

    def _check_name(self, block: Grader, at: KeyPath, kind: str) -> None:
        error = self.findings.error
        if block.given("params"):
            error((*at, "params"), "Is only for a code check. Remove it.")
        name = block.name
        if name in judges.CHECKS or name in self.checks:
            error((*at, kind), "This evaluator is a code check. Remove this, or choose another id.")
        elif block.use and name not in judges.JUDGES:
            error((*at, "use"), f"No judge has this id. {suggest(name, judges.JUDGES)}")
        elif _lacks_a_question(block) and not {name, self.entry.name} & set(judges.JUDGES):
            error(
                (*at, "id"),
                "No judge is registered under this id, so it needs its own `criteria` inside "
                f"`judge`. Or for a built-in: {suggest(name, judges.JUDGES)}",
            )

    def _judges(
        self, block: JudgeBlock | SidecarJudgeBlock, at: KeyPath, name: str
    ) -> dict[str, Judge]:
        try:
            methods = self.methods.methods(block, at, name, self._unit)
        except Abandoned:
            self._seats(block, at)  # to report their errors too
            raise
        self.seats.answers = max(method.instructions.answers for method in methods.values())
        seats = self._seats(block, at)
        if block.self_consistency_k > 1 and any(
            seat.options.get("temperature") == 0 for seat in seats
        ):
            self.findings.warn(
                (*at, "self_consistency_k"),
                "At `temperature: 0` the samples repeat each other, so their margin says nothing. "
                "Remove one of the two.",
            )
        return {name: self._judge(block, method, seats, at) for name, method in methods.items()}

    def _judge(
        self, block: JudgeBlock | SidecarJudgeBlock, method: Method, seats: list[Seat], at: KeyPath
    ) -> Judge:
        k, max_chars = block.self_consistency_k, _max_chars(block)
        if isinstance(block, JudgeBlock) and block.panel:
            early_stop = block.panel.early_stop
            with self.findings.catching(at):
                return judges.panel(method, seats, k=k, early_stop=early_stop, max_chars=max_chars)
        return judges.judge(method, seats[0], k=k, max_chars=max_chars)

    def _seats(self, block: JudgeBlock | SidecarJudgeBlock, at: KeyPath) -> list[Seat]:
        if isinstance(block, SidecarJudgeBlock):
            return [self.seats.sidecar(block, at, block)]
        if block.given("panel") and block.method != "panel":
            self.findings.error((*at, "panel"), "Needs `method: panel`. Add it, or remove this.")
        if block.panel or block.method == "panel":
            return panel_seats(block, at, self.seats, self.findings)
        return [self.seats.model(block, at, block)]

    def _scorer(self, block: ScorerBlock, at: KeyPath) -> Judge:
        seat = self.seats.sidecar(block, at, block)
        return judges.sidecar(seat, threshold=block.threshold, max_chars=_max_chars(block))

    def _cascade(self, block: CascadeBlock, at: KeyPath) -> Judge:
        check_unique(block.stages, at, self.findings)
        consulted = {stage.agrees_with for stage in block.stages}

        def compile_stage(stage: StageBlock, at: KeyPath) -> judges.Stage:
            defers = stage.id in consulted and not any(map(stage.given, _SETTLING))
            if not defers:
                self._check_settling(stage, at, last=at[-1] == len(block.stages) - 1)
            earlier = [it.id for it in block.stages[: int(at[-1])]]
            if stage.agrees_with and stage.agrees_with not in earlier:
                message = f"No earlier stage has this id. {suggest(stage.agrees_with, earlier)}"
                self.findings.error((*at, "agrees_with"), message)
            if (judge := self._grader(stage, at).get("")) is None:
                message = "A checklist has several verdicts, so it cannot be a stage. Use it alone."
                raise self.findings.fatal((*at, "judge", "method"), message)
            with self.findings.catching((*at, "settles")):
                rule = stage.settles, stage.min_margin, stage.agrees_with, defers
                return judges.Stage(stage.id, judge, *rule)

        stages = compile_each(block.stages, at, compile_stage)
        with self.findings.catching(at):
            return judges.cascade(stages)

    def _check_settling(self, stage: StageBlock, at: KeyPath, *, last: bool) -> None:
        given = list(filter(stage.given, _SETTLING))
        if last:
            for key in given:
                self.findings.error((*at, key), "The last stage decides all the rest. Remove this.")
        elif not given:
            self.findings.error(
                (*at, "settles"),
                "Is required before the last stage, unless `min_margin` or `agrees_with` is given. "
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
    if judge is None or any(map(judge.given, ("criteria", "rubric", "prompt"))):
        return False
    return method_name(judge) == "pointwise-bool"


def _has_margin(judge: JudgeBlock) -> bool:
    return bool(
        judge.panel or judge.self_consistency_k > 1 or (judge.options or {}).get("logprobs")
    )


def _max_chars(block: JudgeBlock | SidecarJudgeBlock | ScorerBlock) -> int | None:
    return block.truncation.max_chars if block.truncation else None
