"""Prints what `drift` found."""

from venire.cli.output import print_table, say, shown_model
from venire.evidence.reports.drift import Check, Scan


def print_scans(scans: dict[str, Scan]) -> None:
    if not scans:
        say("Drift is unmeasured: the store has no outcomes.")
    for place, (name, scan) in enumerate(scans.items()):
        when = f" as of {scan.as_of:%Y-%m-%d %H:%M} UTC" if scan.as_of else ""
        thin = sum(segment.state == "unmeasured" for segment in scan.segments.values())
        why = scan.why_unmeasured or (thin and f"{thin} of {len(scan.segments)} models unmeasured")
        state = f"{scan.state}{when}; {why}" if why else f"{scan.state}{when}"
        say("\n" * bool(place) + f"{name} (version {scan.eval_ver}): {state}")
        rows = [
            (shown_model(model), detector, check.state, _finding(check))
            for model, segment in scan.segments.items()
            for detector, check in segment.checks.items()
        ]
        if rows:
            print_table(["model", "detector", "state", "finding"], rows)


def _finding(check: Check) -> str:
    if check.why_unmeasured:
        return check.why_unmeasured
    text = f"{check.statistic:.3f} against a threshold of {check.threshold:.3f}"
    if check.pass_rate is None or check.usual_pass_rate is None:
        return text
    return f"{text}; pass rate {check.pass_rate:.1%}, usually {check.usual_pass_rate:.1%}"
