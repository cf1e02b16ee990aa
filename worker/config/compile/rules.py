"""Rules that tie keys outside the evaluators to one another."""

from collections.abc import Sequence

from venire.config.problems import Findings, KeyPath, offer
from venire.config.schema.block import rule
from venire.config.schema.evaluators import EvaluatorBlock, RubricBlock, StageBlock
from venire.config.schema.settings import Detector, Settings

BUILT_IN_DETECTORS = ("robust-seasonal-v1", "psi-window-v1")
_ROUTES = (
    ("outcomes", "api_enabled"),
    ("outcomes", "otel_ingest"),
    ("annotation_queue", "enabled"),
)


def check_settings(settings: Settings, findings: Findings) -> None:
    for check in (_routes, _gold_sources, _calibration, _drift, _alerts, _capture):
        with rule:
            check(settings, findings)


def check_unique(
    entries: Sequence[EvaluatorBlock | RubricBlock | StageBlock | Detector],
    at: KeyPath,
    findings: Findings,
) -> None:
    seen: dict[str, int] = {}
    for index, entry in enumerate(entries):
        with rule:
            if (first := seen.setdefault(entry.id, index)) != index:
                message = f"Repeats the id of {at[-1]}[{first}]. Give each its own."
                findings.fault((*at, index, "id"), message)


def _routes(settings: Settings, findings: Findings) -> None:
    for block, key in _ROUTES:
        with rule:
            if settings.dashboard.enabled is False and getattr(getattr(settings.evals, block), key):
                findings.fault(
                    ("evals", block, key),
                    "`dashboard.enabled: false` leaves nothing to serve this route. Change one.",
                )


def _gold_sources(settings: Settings, findings: Findings) -> None:
    sources = settings.evals.validation.gold_sources or ()
    if len(set(sources)) < len(sources):
        findings.fault(("evals", "validation", "gold_sources"), "Repeats a source. List each once.")


def _calibration(settings: Settings, findings: Findings) -> None:
    quality, at = settings.evals.calibration.quality, ("evals", "calibration", "quality")
    if not quality.enabled:
        return
    if not quality.given("confidence"):
        message = "Is required when calibration is enabled. Give a level such as 0.9."
        findings.fault((*at, "confidence"), message)
    if not settings.evals.drift.detectors:
        findings.warn(
            (*at, "enabled"),
            "Drift is unmeasured, and calibrated claims will say so. Add `evals.drift.detectors`.",
        )


def _drift(settings: Settings, findings: Findings) -> None:
    detectors, at = settings.evals.drift.detectors, ("evals", "drift", "detectors")
    check_unique(detectors, at, findings)
    for index, detector in enumerate(detectors):
        if detector.id not in BUILT_IN_DETECTORS:
            cure = offer(detector.id, BUILT_IN_DETECTORS)
            findings.warn((*at, index), f"Unknown detector, which will not run. {cure}")


def _alerts(settings: Settings, findings: Findings) -> None:
    alerts = settings.evals.alerts
    ids = [entry.id for entry in settings.evals.evaluators]
    for index, floor in enumerate(alerts.pass_rate if alerts else ()):
        with rule:
            if floor.evaluator and floor.evaluator not in ids:
                cure = offer(floor.evaluator, ids) if ids else "Add one."
                at = ("evals", "alerts", "pass_rate", index, "evaluator")
                findings.fault(at, f"No evaluator has this id. {cure}")


def _capture(settings: Settings, findings: Findings) -> None:
    if settings.dashboard.capture.path:
        findings.warn(
            ("dashboard", "capture", "path"),
            "Has no effect: captured text is kept in the store. `state_dir` moves that.",
        )
