"""Prints what `calibrate` fitted."""

from venire.cli.output import print_table, say, shown_model, shown_rate
from venire.evidence.reports.calibration import CalibrationStatus
from venire.evidence.stats.calibration import CalibrationMap


def print_calibrations(statuses: dict[str, dict[str, CalibrationStatus]]) -> None:
    if not statuses:
        say("There is no judge to calibrate. Code checks need no calibration.")
    for name, segments in statuses.items():
        if not segments:
            say(f"{name}: no claim: there is no verdict yet.\n")
        for model, status in segments.items():
            state = "calibrated" if status.calibration else f"no claim: {status.why_not}"
            say(f"{name} on {shown_model(model)}: {state}")
            if status.calibration:
                _print_fit(status, status.calibration)
            say()


def _print_fit(status: CalibrationStatus, fit: CalibrationMap) -> None:
    when, why = f"{status.fitted_at:%Y-%m-%d %H:%M} UTC", status.trigger.replace("_", " ")
    say(f"  fitted {when} ({why}) on {status.labels:,} labels; drift is {status.drift}")
    say(f"  held out: Brier {fit.brier:.3f} (raw {fit.raw_brier:.3f}), ECE {fit.ece:.3f}")
    if status.predates_drift:
        say("  It rests on requests from before the last drift. Label newer ones.")
    if fit.keeps_raw:
        say("  The raw score is as good as this fit, so it stands as the probability.")
    rows = [
        (f"{low:.2f}-{high:.2f}", f"{each.rows:,}", shown_rate(p.value, (p.low, p.high)))
        for low, high, each in zip((0, *fit.edges), (*fit.edges, 1), fit.bins, strict=True)
        for p in [each.probability]
    ]
    print_table(["raw score", "labels", f"people pass ({status.confidence * 100:g}% CI)"], rows)
