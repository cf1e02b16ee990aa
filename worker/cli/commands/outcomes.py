from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

import typer

from venire.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, StoreOption


def command(
    evaluator: Annotated[str | None, typer.Option(metavar="ID", help="Only this one's.")] = None,
    status: Annotated[
        Literal["scored", "abstained", "failed", "refused"] | None,
        typer.Option(help="Only those with this status."),
    ] = None,
    run: Annotated[
        str | None, typer.Option(metavar="RUN", help="This run's own, whether they stand or not.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also earlier versions, trials and what was replaced.")
    ] = False,
    form: Annotated[
        Literal["jsonl", "csv"], typer.Option("--format", help="For stdout.")
    ] = "jsonl",
    out: Annotated[
        Path | None, typer.Option(help="Write them here: JSON Lines, or CSV if it ends so.")
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Export the outcomes that `report` counts."""
    from venire.cli.exporting import OUTCOMES, OutputFile, write_outcomes
    from venire.cli.loading import open_store
    from venire.cli.output import warn
    from venire.config import load_config, load_storage
    from venire.evidence.reports.evaluators import known_evaluators
    from venire.store.judging.outcomes import all_outcomes, current_outcomes, run_outcomes
    from venire.store.judging.runs import find_run

    storage = load_storage(config, store=store)
    file = OutputFile(out or Path("-"), OUTCOMES, [config, storage.store])
    with open_store(storage) as opened:
        if run:
            with opened.reading() as db:
                found = find_run(db, run)
            outcomes = run_outcomes(opened, found, evaluator=evaluator, status=status)
        elif everything:
            outcomes = all_outcomes(opened, "TRUE", evaluator=evaluator, status=status)
        else:
            configured = load_config(config, store=store).plan.evaluators if config.exists() else ()
            with opened.reading() as db:
                versions = {it.judge_version.key for it in known_evaluators(db, configured)}
            outcomes = current_outcomes(opened, versions, evaluator=evaluator, status=status)
        if first := next(outcomes, None):
            outcomes = chain([first], outcomes)
        else:
            warn("No stored outcome matches." + " --all adds other versions." * (not everything))
        as_csv = file.is_stdout and form == "csv" and not as_json
        write_outcomes(file, outcomes, reasons=storage.capture.reasons, as_csv=as_csv)
