"""The judge version under validation, the labels that it accepts, and when a validation is due."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import msgspec

from venire.config.schema.settings import Validation
from venire.core import SetupError
from venire.judges import RUBRICS, Judge, Record, Unit
from venire.judges.cascades import parts_of
from venire.judges.model_judge import ModelJudge
from venire.judges.scales import PASS_FAIL, Scale
from venire.outcome import Outcome
from venire.plan import Evaluator, Plan, means_user_satisfaction
from venire.store import Database
from venire.store.evidence.labels import external_judges, gold_revision
from venire.store.evidence.promotions import validations
from venire.store.judging.identity import hash_prompt


@dataclass(frozen=True, slots=True)
class JudgeVersion:
    """One version of a judge. One that is no longer configured has only the first three fields."""

    evaluator: str
    version: str
    metric: str
    scale: Scale = PASS_FAIL
    criteria: str | None = None
    definition: Judge | None = None  # None unless it is configured
    same_family_allowed: bool = False
    user_satisfaction: bool | None = None
    examples: frozenset[str | tuple[int, int]] = frozenset()  # see `_marks`

    @classmethod
    def of(cls, evaluator: Evaluator) -> Self:
        judge = evaluator.judge
        stages = parts_of(judge)
        asked = [it for it in stages if isinstance(it, ModelJudge)]
        return cls(
            evaluator.id,
            evaluator.version,
            evaluator.metric,
            judge.scale,
            asked[-1].method.terms.get("criteria") if stages[-1] in asked else None,
            judge,
            evaluator.same_family_allowed,
            evaluator.user_satisfaction,
            frozenset(
                mark
                for it in asked
                for example in it.method.examples
                for mark in _marks(example, evaluator.unit)
            ),
        )

    @property
    def key(self) -> tuple[str, str]:
        return self.evaluator, self.version

    def was_shown(self, outcome: Outcome, prompt_hash: int) -> bool:
        """Whether this row is one of the examples in its prompt."""
        return not self.examples.isdisjoint([outcome.content_hash, (prompt_hash, outcome.length)])

    def fingerprint(self, settings: Validation) -> str:
        """The settings, apart from the judge's version, that can change a validation's result."""
        keys = settings.model_dump(mode="json", exclude={"auto_validate"}, exclude_unset=True)
        more = {"metric": self.metric, "same_family": self.same_family_allowed}
        if self.user_satisfaction is not None:
            more["user_satisfaction"] = self.user_satisfaction
        return msgspec.json.encode(keys | more, order="sorted").decode()

    @property
    def asks_satisfaction(self) -> bool:
        if self.user_satisfaction is not None:
            return self.user_satisfaction
        built_in = self.criteria == RUBRICS["user-satisfaction"].criteria
        return built_in or means_user_satisfaction(self.metric)

    def gold_sources(self, settings: Validation) -> tuple[str, ...]:
        """End users' feedback says only whether they were satisfied."""
        asks_that = self.asks_satisfaction
        return tuple(it for it in settings.gold_sources if it != "feedback" or asks_that)


def _marks(example: Record, unit: Unit) -> Iterator[str | tuple[int, int]]:
    """Its content hash. Also its prompt's hash and response's length, since an example leaves out
    what the judge is not shown, such as a reference.
    """
    from venire.sources.units import alone

    record = example if unit == "call" else alone(unit, example)
    yield record.content_hash()
    if example.turns and example.context is None:  # else many rows may share its prompt
        yield hash_prompt(record), len(record.response or "")


def judges_of(plan: Plan) -> list[JudgeVersion]:
    """The configured model judges. Code checks are left out: they need no validation."""
    return [JudgeVersion.of(evaluator) for evaluator in plan.evaluators if evaluator.judge.seats]


def find_judge(db: Database, plan: Plan, name: str) -> JudgeVersion:
    """The configured or external judge with this id, or else with this metric."""
    judges = judges_of(plan)
    if any(it.id == name and not it.judge.seats for it in plan.evaluators):
        judges = [it for it in judges if it.metric == name]
        if not judges:
            raise SetupError(f"{name} is a code check. Its outcomes are measured without labels.")
    if criteria := [it.evaluator for it in judges if it.evaluator.startswith(f"{name}/")]:
        raise SetupError(f"{name} is a checklist. Name one criterion: {', '.join(criteria)}.")
    named = [it for it in judges if it.evaluator == name]
    named = named or [it for it in judges if it.metric == name]
    if found := named or [JudgeVersion(*row) for row in external_judges(db, name)]:
        return found[0]
    known = ", ".join(dict.fromkeys(n for it in judges for n in (it.evaluator, it.metric)))
    raise SetupError(f"No judge or metric is called {name[:80]!r}. There are: {known or 'none'}.")


def why_due(db: Database, judge: JudgeVersion, settings: Validation) -> str | None:
    """Why a validation is due, or None. It goes by the store, so no process repeats one."""
    auto = settings.auto_validate
    latest = validations(db, judge.key)
    if not latest or latest[0].settings != judge.fingerprint(settings):
        return "config"
    new_labels = gold_revision(db, judge.metric) - latest[0].revision
    if new_labels >= auto.new_labels_threshold:
        return "new_labels"
    return "interval" if db.now - latest[0].validated_at >= auto.interval else None
