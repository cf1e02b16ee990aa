from typing import Annotated

import typer

from venire.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    EvaluatorOption,
    JsonOption,
    StoreOption,
)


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
    from venire.cli.loading import open_evidence
    from venire.cli.output import print_json
    from venire.cli.printing.drift import print_scans
    from venire.config.moments import moment
    from venire.evidence.gate import CANNOT_TELL, TOO_LOW
    from venire.evidence.reports.drift import scan_drift, with_moved_slices

    with open_evidence(config, store, evaluator) as opened, opened.store.reading() as db:
        when = None if at is None else moment(at, db.now, "--at")
        settings = opened.storage.settings.evals.drift
        scans = {
            it.name: with_moved_slices(db, it.scope, scan_drift(db, it.scope, settings, when))
            for it in opened.evaluators
        }
    (print_json if as_json else print_scans)(scans)
    states = {scan.state for scan in scans.values()}
    if fail and states != {"clean"}:
        raise typer.Exit(TOO_LOW if "drifting" in states else CANNOT_TELL)
