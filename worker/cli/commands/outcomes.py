from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

import typer

from venire.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    MapOption,
    StoreOption,
    parse_map,
)


def command(
    logs: Annotated[
        list[str] | None, typer.Argument(metavar="LOG", help="The scored logs, for --with-text.")
    ] = None,
    evaluator: Annotated[str | None, typer.Option(metavar="ID", help="Only this one's.")] = None,
    status: Annotated[
        Literal["scored", "abstained", "failed", "refused"] | None,
        typer.Option(help="Only those with this status."),
    ] = None,
    verdict: Annotated[
        Literal["pass", "fail"] | None, typer.Option(help="Only those with this verdict.")
    ] = None,
    with_text: Annotated[
        bool, typer.Option("--with-text", help="Write the judged rows, as a log that score reads.")
    ] = False,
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
        Path | None, typer.Option(help="Write them here: JSON Lines, .csv, .parquet or .xlsx.")
    ] = None,
    mapping: MapOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Export the outcomes that `report` counts."""
    from venire.cli.exporting import OUTCOMES, OutputFile, write_outcomes
    from venire.cli.judged_text import ROWS_WITH_TEXT, write_with_text
    from venire.cli.loading import open_store
    from venire.cli.output import warn
    from venire.config import load_config, load_storage
    from venire.evidence.reports.evaluators import known_evaluators
    from venire.sources import permitted, read_records
    from venire.store.judging.outcomes import all_outcomes, current_outcomes, run_outcomes
    from venire.store.judging.runs import find_run

    if (logs or mapping) and not with_text:
        raise typer.BadParameter("a LOG and --map go with --with-text.")
    if with_text and (form == "csv" or (out and out.suffix.lower() == ".csv")):
        raise typer.BadParameter("--with-text writes JSON Lines, not CSV.")
    storage = load_storage(config, store=store)
    logs = permitted(logs or (), storage.settings.egress.hosts)
    kind = ROWS_WITH_TEXT if with_text else OUTCOMES
    file = OutputFile(out or Path("-"), kind, [config, storage.store, *logs])
    is_current = not (run or everything)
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
        if verdict:
            outcomes = (it for it in outcomes if it.passed is (verdict == "pass"))
        if first := next(outcomes, None):
            outcomes = chain([first], outcomes)
        else:
            warn("No stored outcome matches." + " --all adds other versions." * is_current)
        if with_text:
            log = read_records(logs, parse_map(mapping), units=("trace", "session")) if logs else ()
            is_whole = write_with_text(file, opened, outcomes, log, storage.capture.reasons)
            raise typer.Exit(0 if is_whole else 1)
        as_csv = file.is_stdout and form == "csv" and not as_json
        write_outcomes(file, outcomes, reasons=storage.capture.reasons, as_csv=as_csv)
