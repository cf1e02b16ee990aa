"""Prints what `calibrate` fitted."""

from venire.cli.output import print_table, say, shown_model, shown_rate
from venire.evidence.reports.calibration import Claim
from venire.evidence.stats.calibration import Calibration


def print_claims(claims: dict[str, dict[str, Claim]]) -> None:
    if not claims:
        say("There is no judge to calibrate. Code checks need no calibration.")
    for name, segments in claims.items():
        if not segments:
            say(f"{name}: no claim: there is no verdict yet.\n")
        for model, claim in segments.items():
            state = "calibrated" if claim.calibration else f"no claim: {claim.why_not}"
            say(f"{name} on {shown_model(model)}: {state}")
            if claim.calibration:
                _print_fit(claim, claim.calibration)
            say()


def _print_fit(claim: Claim, fit: Calibration) -> None:
    when, why = f"{claim.fitted_at:%Y-%m-%d %H:%M} UTC", claim.trigger.replace("_", " ")
    say(f"  fitted {when} ({why}) on {claim.labels:,} labels; drift is {claim.drift}")
    say(f"  held out: Brier {fit.brier:.3f} (raw {fit.raw_brier:.3f}), ECE {fit.ece:.3f}")
    if claim.predates_drift:
        say("  It rests on requests from before the last drift. Label newer ones.")
    if fit.keeps_raw:
        say("  The raw score is as good as this fit, so it stands as the probability.")
    rows = [
        (f"{low:.2f}-{high:.2f}", f"{each.rows:,}", shown_rate(p.value, (p.low, p.high)))
        for low, high, each in zip((0, *fit.edges), (*fit.edges, 1), fit.bins, strict=True)
        for p in [each.probability]
    ]
    print_table(["raw score", "labels", f"people pass ({claim.confidence * 100:g}% CI)"], rows)
