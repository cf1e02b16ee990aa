"""Prints what `drift` found."""

from venire.cli.output import print_table, say, shown_model
from venire.cli.printing.slices import print_moved
from venire.evidence.reports.drift import DetectorResult, DriftScan


def print_scans(scans: dict[str, DriftScan]) -> None:
    if not scans:
        say("Drift is unmeasured: the store has no outcomes.")
    for place, (name, scan) in enumerate(scans.items()):
        when = f" as of {scan.as_of:%Y-%m-%d %H:%M} UTC" if scan.as_of else ""
        missing = sum(segment.state == "unmeasured" for segment in scan.segments.values())
        partly = missing and f"{missing} of {len(scan.segments)} models unmeasured"
        why = scan.why_unmeasured or partly
        state = f"{scan.state}{when}; {why}" if why else f"{scan.state}{when}"
        say("\n" * bool(place) + f"{name} (version {scan.eval_ver}): {state}")
        rows = [
            (shown_model(model), detector, result.state, _finding(result))
            for model, segment in scan.segments.items()
            for detector, result in segment.checks.items()
        ]
        if rows:
            print_table(["model", "detector", "state", "finding"], rows)
        if scan.state == "drifting":
            print_moved(scan.moved, "before", "now")


def _finding(result: DetectorResult) -> str:
    if result.why_unmeasured:
        return result.why_unmeasured
    text = f"{result.statistic:.3f} against a threshold of {result.threshold:.3f}"
    if result.category:
        text += f"; {result.category} {result.share:.1%}, usually {result.usual_share:.1%}"
    if result.pass_rate is None or result.usual_pass_rate is None:
        return text
    return f"{text}; pass rate {result.pass_rate:.1%}, usually {result.usual_pass_rate:.1%}"
