"""The Judge page: validation and calibration. Viewing it records nothing."""

from typing import Any

from venire.config import Config
from venire.evidence.reports.calibration import review_calibration
from venire.evidence.reports.evaluators import KnownEvaluator, known_evaluators
from venire.evidence.validation.assessment import assess, validate
from venire.service.dashboard.outcomes import select_evaluator
from venire.service.dashboard.texts import LogIndex, texts_of
from venire.store import Database, Store

MOST_DISPUTES = 100


def _judges(db: Database, config: Config) -> list[KnownEvaluator]:
    return [it for it in known_evaluators(db, config.plan.evaluators) if it.can_be_validated]


def evidence_on(db: Database, config: Config, log: LogIndex | None, name: str) -> dict[str, Any]:
    evals, evaluators = config.settings.evals, _judges(db, config)
    if (evaluator := select_evaluator(evaluators, name)) is None:
        return {"evaluator": None}
    assessment = assess(db, evaluator.judge_version, evals.validation)
    disputed = assessment.result.disputed[:MOST_DISPUTES]
    return {
        "evaluator": evaluator,
        "evaluators": evaluators,
        "assessment": assessment,
        "calibrates": evals.calibration.quality.enabled,
        "review": review_calibration(db, evaluator, evals),
        "disputed": disputed,
        "texts": texts_of(db, log, [row.req_id for row in disputed]),
    }


def validate_named(store: Store, config: Config, name: str) -> None:
    with store.reading() as db:
        evaluator = select_evaluator(_judges(db, config), name)
    if evaluator:
        validate(store, evaluator.judge_version, config.settings.evals.validation)
