"""How far a judge can be trusted. Looking at this records nothing."""

from typing import Any

from venire.config import Config
from venire.evidence.reports.calibration import review_calibration
from venire.evidence.reports.tracked import Tracked, tracked_evaluators
from venire.evidence.validation.assessment import assess, validate
from venire.service.dashboard.choosing import can_be_validated, chosen
from venire.service.dashboard.texts import Log, texts_of
from venire.store import Database, Store

MOST_DISPUTES = 100


def _judges(db: Database, config: Config) -> list[Tracked]:
    return list(filter(can_be_validated, tracked_evaluators(db, config.plan.evaluators)))


def evidence_on(db: Database, config: Config, log: Log | None, name: str) -> dict[str, Any]:
    evals, everyone = config.settings.evals, _judges(db, config)
    if (tracked := chosen(everyone, name)) is None:
        return {"tracked": None}
    assessment = assess(db, tracked.subject, evals.validation)
    disputed = assessment.result.disputed[:MOST_DISPUTES]
    return {
        "tracked": tracked,
        "everyone": everyone,
        "assessment": assessment,
        "calibrates": evals.calibration.quality.enabled,
        "review": review_calibration(db, tracked, evals),
        "disputed": disputed,
        "texts": texts_of(db, log, [row.req_id for row in disputed]),
    }


def validate_named(store: Store, config: Config, name: str) -> None:
    with store.reading() as db:
        tracked = chosen(_judges(db, config), name)
    if tracked:
        validate(store, tracked.subject, config.settings.evals.validation)
