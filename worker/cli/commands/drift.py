from typing import TYPE_CHECKING, Annotated

import typer

from venire.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    EvaluatorOption,
    JsonOption,
    StoreOption,
)

if TYPE_CHECKING:
    from venire.evidence.drift import Check, Scan


def command(
    evaluator: EvaluatorOption = None,
    at: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Look back from then: 3d, or 2027-01-31T09:00 (UTC)."),
    ] = None,
    fail: Annotated[
        bool, typer.Option("--fail", help="Exit 4 on drift, and 5 if it is unmeasured.")
    ] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say whether the verdicts have moved, for each evaluator and judged model."""
    from venire.cli.output import print_json
    from venire.cli.reading import moment, open_evidence
    from venire.evidence.drift import scan_drift

    with open_evidence(config, store, evaluator) as opened, opened.store.reading() as db:
        when = None if at is None else moment(at, db.now, "--at")
        settings = opened.settings.drift
        scans = {it.name: scan_drift(db, it.scope, settings, when) for it in opened.tracked}
    (print_json if as_json else _print)(scans)
    states = {scan.state for scan in scans.values()}
    if fail and states != {"clean"}:
        raise typer.Exit(4 if "drifting" in states else 5)


def _print(scans: "dict[str, Scan]") -> None:
    from venire.cli.output import print_table, say
    from venire.cli.reading import shown_model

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


def _finding(check: "Check") -> str:
    if check.why_unmeasured:
        return check.why_unmeasured
    text = f"{check.statistic:.3f} against a threshold of {check.threshold:.3f}"
    if check.pass_rate is None or check.usual_pass_rate is None:
        return text
    return f"{text}; pass rate {check.pass_rate:.1%}, usually {check.usual_pass_rate:.1%}"
