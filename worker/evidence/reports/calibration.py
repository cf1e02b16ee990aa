"""Refits a judge's calibration when it is due, and says whether it can be used."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from typing import Literal

import msgspec

from venire.config.schema.settings import Evals, QualityCalibration
from venire.evidence.labels.gold import GoldRow, GoldSet, blind, gold_set, one_per_label
from venire.evidence.reports.drift import WINDOW, DriftScan, scan_drift
from venire.evidence.reports.evaluators import KnownEvaluator
from venire.evidence.reports.figures import grouped
from venire.evidence.stats.calibration import CalibrationMap, calibrate
from venire.evidence.stats.drift import DriftState
from venire.evidence.stats.estimates import TooFew
from venire.outcome import Outcome
from venire.store import Database, Store
from venire.store.evidence.copies import held_out
from venire.store.evidence.promotions import replace_fits, stored_fits
from venire.store.reporting.counts import count_outcomes

Trigger = Literal["new_version", "config", "drift", "stale", "schedule"]
CalibrationState = Literal["calibrated", "too_few", "contradicted", "drifting"]


class StoredFit(msgspec.Struct, frozen=True):
    """One segment's stored fit, with what is needed to tell when a refit is due."""

    result: CalibrationMap | None
    why_not: str | None
    labels: int
    fitted_at: datetime
    trigger: Trigger
    terms: tuple[float, int]  # the confidence and `min_n`
    gold: str  # a digest of the labelled rows
    drifting: bool
    drifted_at: datetime | None  # the start of the window in which drift last began to fire
    predates_drift: bool  # too few labels follow the drift, so earlier ones are used too


class CalibrationStatus(msgspec.Struct, frozen=True, kw_only=True):
    """One segment's calibration as it is reported: the map, or why there is none."""

    state: CalibrationState
    why_not: str | None
    drift: DriftState
    labels: int
    confidence: float
    calibration: CalibrationMap | None  # only while `calibrated`
    predates_drift: bool
    fitted_at: datetime
    trigger: Trigger
    refitted: bool


@dataclass(frozen=True, slots=True)
class CalibrationReview:
    """An evaluator's fits and their statuses, by judged model."""

    fits: dict[str, StoredFit]
    statuses: dict[str, CalibrationStatus]  # by model; "" for the rows that name none
    changed: bool


def raw_score(outcome: Outcome) -> float | None:
    """A scorer's or rubric's value, else the share of the votes or of the probability for pass."""
    if outcome.status != "scored":
        return None
    if outcome.margin is not None and outcome.score is None and outcome.value in (0, 1):
        return (1 + outcome.margin) / 2 if outcome.passed else (1 - outcome.margin) / 2
    return float(bool(outcome.passed)) if outcome.value is None else outcome.value


def review_calibration(
    db: Database, evaluator: KnownEvaluator, settings: Evals, labels: GoldSet | None = None
) -> CalibrationReview:
    """Refit what is due, in memory only, so that a reader never sees a stale calibration."""
    quality, judge = settings.calibration.quality, evaluator.judge_version
    if not quality.enabled or evaluator.is_check:
        return CalibrationReview({}, {}, False)
    stored = stored_fits(db, *judge.key)
    scan = scan_drift(db, evaluator.scope, settings.drift)
    labels = labels or gold_set(db, judge, settings.validation)
    gold = blind(labels.rows, labels.tuned)
    scored = (row for row in gold if row.outcome.status == "scored")
    labelled = grouped(scored, lambda row: [row.outcome.model or ""])
    models = {c.model for c in count_outcomes(db, evaluator.scope) if c.status == "scored"}
    fits, statuses = {}, {}
    for model in sorted(models):
        last = msgspec.json.decode(stored[model], type=StoredFit) if model in stored else None
        rows = one_per_label(labelled[model])
        fit = fits[model] = _refit_if_due(last, rows, quality, scan, model, db.now)
        statuses[model] = _status(fit, scan.state_of(model), refitted=fit is not last)
    changed = fits.keys() != stored.keys() or any(status.refitted for status in statuses.values())
    return CalibrationReview(fits, statuses, changed)


def refit(store: Store, evaluator: KnownEvaluator, settings: Evals) -> dict[str, CalibrationStatus]:
    """Refit what is due, and store it."""
    with store.reading() as db:
        review = review_calibration(db, evaluator, settings)
    if review.changed:
        fits = {model: msgspec.json.encode(fit).decode() for model, fit in review.fits.items()}
        with store.writing() as db:
            replace_fits(db, *evaluator.judge_version.key, fits)
    return review.statuses


def _refit_if_due(
    last: StoredFit | None,
    rows: Sequence[GoldRow],
    quality: QualityCalibration,
    scan: DriftScan,
    model: str,
    now: float,
) -> StoredFit:
    assert quality.confidence  # the configuration demands it
    terms = quality.confidence, quality.min_n
    gold = sha256(repr([(row.seq, row.passed) for row in rows]).encode()).hexdigest()[:16]
    drifting = scan.state_of(model) == "drifting"
    trigger: Trigger
    if last is None:
        trigger = "new_version"
    elif last.drifting != drifting:
        trigger = "drift"
    elif last.terms != terms:
        trigger = "config"
    elif last.gold != gold:
        trigger = "stale"
    elif 0 < (quality.refit_interval or 0) <= now - last.fitted_at.timestamp():
        trigger = "schedule"
    else:
        return last
    drifted_at = last.drifted_at if last else None
    if drifting and scan.as_of and not (last and last.drifting):
        drifted_at = datetime.fromtimestamp(scan.as_of.timestamp() - WINDOW, UTC)
    # Labels on earlier requests describe a judge, or traffic, that has since changed.
    used = [row for row in rows if drifted_at is None or row.outcome.ts >= drifted_at]
    result = _fit(used, *terms)
    if predates := isinstance(result, TooFew) and len(used) < len(rows):
        used, result = list(rows), _fit(rows, *terms)
    found, why = (None, str(result)) if isinstance(result, TooFew) else (result, None)
    when = datetime.fromtimestamp(now, UTC)
    return StoredFit(
        found, why, len(used), when, trigger, terms, gold, drifting, drifted_at, predates
    )


def _fit(rows: Sequence[GoldRow], confidence: float, min_n: int) -> CalibrationMap | TooFew:
    scores = [raw_score(row.outcome) or 0.0 for row in rows]
    # Split by case, so that tries of one case cannot leak into the holdout.
    holdout = [held_out(row.outcome.case or row.outcome.req_id, "calibration") for row in rows]
    return calibrate(scores, [row.passed for row in rows], holdout, confidence, min_n)


def _status(fit: StoredFit, drift: DriftState, *, refitted: bool) -> CalibrationStatus:
    result, why = fit.result, fit.why_not
    state: CalibrationState = "calibrated"
    if result is None:
        state = "too_few"
    elif drift == "drifting":
        state, why = "drifting", "drift is firing"
    elif not result.calibrated:
        state = "contradicted"
        why = f"the holdout's error, {result.ece:.3f}, is over the limit of {result.ece_limit:.3f}"
    return CalibrationStatus(
        state=state,
        why_not=why,
        drift=drift,
        labels=fit.labels,
        confidence=fit.terms[0],
        calibration=result if state == "calibrated" else None,
        predates_drift=fit.predates_drift,
        fitted_at=fit.fitted_at,
        trigger=fit.trigger,
        refitted=refitted,
    )
