"""When the daemon validates a judge by itself."""

from venire.config.schema.settings import Validation
from venire.evidence.judge_version import JudgeVersion
from venire.store import Database
from venire.store.evidence.labels import gold_revision
from venire.store.evidence.promotions import validations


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
