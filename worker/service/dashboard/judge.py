"""The Judge page: validation and calibration. Viewing it records nothing."""

from typing import TYPE_CHECKING, Any

from venire.config import Config
from venire.evidence.reports.evaluators import KnownEvaluator, known_evaluators
from venire.service.dashboard.outcomes import select_evaluator
from venire.service.dashboard.texts import LogIndex, texts_of
from venire.store import Database, Store

if TYPE_CHECKING:
    from venire.evidence.validation.assessment import Assessment

MOST_DISPUTES = 100


def validated_judges(db: Database, config: Config) -> list[KnownEvaluator]:
    return [it for it in known_evaluators(db, config.plan.evaluators) if it.can_be_validated]


def assessed(db: Database, config: Config, evaluator: KnownEvaluator) -> "Assessment":
    from venire.evidence.validation.assessment import assess  # loads numpy

    return assess(db, evaluator.judge_version, config.settings.evals.validation)


def judge_page(db: Database, config: Config, log: LogIndex | None, name: str) -> dict[str, Any]:
    from venire.evidence.reports.calibration import review_calibration  # loads numpy

    evals, evaluators = config.settings.evals, validated_judges(db, config)
    if (evaluator := select_evaluator(evaluators, name)) is None:
        return {"evaluator": None}
    assessment = assessed(db, config, evaluator)
    disputed = assessment.result.disputed[:MOST_DISPUTES]
    calibrates = evals.calibration.quality.enabled
    return {
        "evaluator": evaluator,
        "evaluators": evaluators,
        "assessment": assessment,
        "review": review_calibration(db, evaluator, evals, assessment.gold) if calibrates else None,
        "disputed": disputed,
        "texts": texts_of(db, log, [row.req_id for row in disputed]),
    }


def validate_named(store: Store, config: Config, name: str) -> None:
    from venire.evidence.validation.assessment import validate  # loads numpy

    with store.reading() as db:
        evaluator = select_evaluator(validated_judges(db, config), name)
    if evaluator:
        validate(store, evaluator.judge_version, config.settings.evals.validation)
