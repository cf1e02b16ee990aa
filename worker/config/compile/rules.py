"""Rules that relate one key to another, and need nothing compiled."""

from collections.abc import Sequence

from venire.config.problems import Findings, KeyPath, suggest
from venire.config.schema.evaluators import Grader, RubricBlock
from venire.config.schema.settings import Detector, Settings
from venire.config.schema.tracing_tools import ToolBlock
from venire.plan import means_user_satisfaction

BUILT_IN_DETECTORS = ("robust-seasonal-v1", "psi-window-v1")
_ROUTES = (
    ("outcomes", "api_enabled"),
    ("outcomes", "otel_ingest"),
    ("annotation_queue", "enabled"),
)


def check_settings(settings: Settings, findings: Findings) -> None:
    check_unique(settings.evals.evaluators, ("evals", "evaluators"), findings)
    check_unique(settings.evals.rubrics, ("evals", "rubrics"), findings)
    for check in (_caps, _routes, _gold_sources, _calibration, _drift, _alerts, _capture):
        check(settings, findings)


def check_unique(
    entries: Sequence[Grader | RubricBlock | Detector | ToolBlock], at: KeyPath, findings: Findings
) -> None:
    seen: dict[str, int] = {}
    for index, entry in enumerate(entries):
        if (first := seen.setdefault(entry.id, index)) != index:
            message = f"Repeats the id of {at[-1]}[{first}]. Give each its own."
            findings.error((*at, index, "id"), message)


def _caps(settings: Settings, findings: Findings) -> None:
    for index, entry in enumerate(settings.evals.evaluators):
        if entry.max_usd_per_day is None and any(map(_can_spend, entry.graders)):
            findings.error(
                ("evals", "evaluators", index, "max_usd_per_day"),
                "Is required with a judge or a priced sidecar. "
                "Give the most to spend a day, in USD.",
            )


def _can_spend(block: Grader) -> bool:
    sidecar = block.sidecar or block.sidecar_judge
    price = sidecar.price if sidecar else None
    return bool(block.judge or (price and (price.input_per_mtok or price.output_per_mtok)))


def _routes(settings: Settings, findings: Findings) -> None:
    for block, key in _ROUTES:
        if not settings.dashboard.enabled and getattr(getattr(settings.evals, block), key):
            findings.error(
                ("evals", block, key),
                "`dashboard.enabled: false` leaves nothing to serve this route. Change one.",
            )


def _gold_sources(settings: Settings, findings: Findings) -> None:
    sources = settings.evals.validation.gold_sources
    if len(set(sources)) < len(sources):
        findings.error(("evals", "validation", "gold_sources"), "Repeats a source. List each once.")
    for index, entry in enumerate(settings.evals.evaluators if "feedback" in sources else ()):
        metric = entry.metric or entry.id
        unclear = "satisf" in metric.lower() and not means_user_satisfaction(metric)
        if unclear and entry.user_satisfaction is None:
            findings.warn(
                ("evals", "evaluators", index, "user_satisfaction"),
                "The metric's name alone does not make end users' feedback gold for it. "
                "Set this to true if it asks whether they were satisfied, or else to false.",
            )


def _calibration(settings: Settings, findings: Findings) -> None:
    quality, at = settings.evals.calibration.quality, ("evals", "calibration", "quality")
    if not quality.enabled:
        return
    if not quality.given("confidence"):
        message = "Is required when calibration is enabled. Give a level such as 0.9."
        findings.error((*at, "confidence"), message)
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
            hint = suggest(detector.id, BUILT_IN_DETECTORS)
            findings.warn((*at, index), f"Unknown detector, which will not run. {hint}")


def _alerts(settings: Settings, findings: Findings) -> None:
    alerts = settings.evals.alerts
    ids = [name for entry in settings.evals.evaluators for name in entry.ids]
    for index, floor in enumerate(alerts.pass_rate if alerts else ()):
        if floor.evaluator and floor.evaluator not in ids:
            hint = suggest(floor.evaluator, ids) if ids else "Add one."
            at = ("evals", "alerts", "pass_rate", index, "evaluator")
            findings.error(at, f"No evaluator has this id. {hint}")


def _capture(settings: Settings, findings: Findings) -> None:
    if settings.dashboard.capture.path:
        findings.warn(
            ("dashboard", "capture", "path"),
            "Has no effect: captured text is kept in the store. `state_dir` moves that.",
        )
