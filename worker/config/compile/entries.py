"""Compiles `evals.evaluators` to the evaluators of a plan."""

from venire.budget import to_nanos
from venire.config.compile.egress import EgressAudit
from venire.config.compile.graders import Checks, Graders, name_of
from venire.config.compile.methods import compile_rubrics
from venire.config.compile.rules import check_unique
from venire.config.compile.seats import SeatCompiler
from venire.config.problems import Findings, KeyPath
from venire.config.schema.block import attempt, rule
from venire.config.schema.evaluators import EvaluatorBlock, Grader, StageBlock
from venire.config.schema.settings import Settings
from venire.judges import suits_tool_steps
from venire.plan import Evaluator, Where


def compile_evaluators(
    settings: Settings, checks: Checks, exits: EgressAudit, findings: Findings
) -> tuple[Evaluator, ...]:
    rubrics = compile_rubrics(settings.evals, findings)
    tiers = attempt(lambda: settings.tiers) or ()
    entries, at = settings.evals.evaluators, ("evals", "evaluators")
    check_unique(entries, at, findings)
    evaluators = []
    for index, entry in enumerate(entries):
        seating = SeatCompiler(attempt(getattr, entry, "id"), tiers, exits, findings)
        with rule:
            _check_cap(entry, (*at, index), findings)
        with rule:
            graders = Graders(entry, rubrics, checks, seating, findings)
            evaluators.append(_evaluator(entry, (*at, index), graders))
    used = {name_of(block) for entry in entries for block in _graders_of(entry)}
    for name in checks.keys() - used:
        findings.fault(
            at, f"No evaluator uses the function given as `{name}`. Add one with that id."
        )
    return tuple(evaluators)


def _evaluator(entry: EvaluatorBlock, at: KeyPath, graders: Graders) -> Evaluator:
    judge, where = graders.compile(entry, at), entry.where
    step = where.step or ("any" if suits_tool_steps(judge) else "answer")
    return Evaluator(
        id=entry.id,
        metric=entry.metric or entry.id,
        judge=judge,
        sample_rate=entry.sample_rate,
        cap=None if entry.max_usd_per_day is None else to_nanos(entry.max_usd_per_day),
        prices=graders.seating.prices,
        where=Where(where.model or (), where.tags or (), where.name or (), step == "any"),
        same_family_allowed=graders.seating.same_family_allowed,
    )


def _check_cap(entry: EvaluatorBlock, at: KeyPath, findings: Findings) -> None:
    if not entry.given("max_usd_per_day") and any(map(_can_spend, _graders_of(entry))):
        findings.fault(
            (*at, "max_usd_per_day"),
            "Is required with a judge or a priced sidecar. Give the most to spend a day, in USD.",
        )


def _graders_of(entry: EvaluatorBlock) -> list[EvaluatorBlock | StageBlock]:
    return [entry, *(entry.cascade.stages if entry.cascade else ())]


def _can_spend(block: Grader) -> bool:
    sidecar = block.sidecar or block.sidecar_judge
    price = sidecar.price if sidecar else None
    return bool(block.judge or (price and (price.input_per_mtok or price.output_per_mtok)))
