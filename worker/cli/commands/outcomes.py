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
    """Export the stored outcomes."""
    from venire.cli.exporting import OUTCOMES, OutputFile, write_outcomes
    from venire.cli.loading import open_store
    from venire.cli.output import warn
    from venire.config import load_storage
    from venire.store.judging.outcomes import all_outcomes, page_outcomes

    storage = load_storage(config, store=store)
    file = OutputFile(out or Path("-"), OUTCOMES, [config, storage.store])
    with open_store(storage) as opened:
        with opened.reading() as db:
            if not page_outcomes(db, 0, 1, evaluator=evaluator, status=status):
                warn("No stored outcome matches.")
        outcomes = all_outcomes(opened, evaluator=evaluator, status=status)
        as_csv = file.is_stdout and form == "csv" and not as_json
        write_outcomes(file, outcomes, reasons=storage.capture.reasons, as_csv=as_csv)
