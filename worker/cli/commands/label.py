from pathlib import Path
from typing import Annotated

import typer

from venire.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    FromOption,
    JsonOption,
    MapOption,
    SinceOption,
    StoreOption,
    UntilOption,
    parse_map,
)


def command(
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FILE",
            help="Rows with `id` and `label`; - is stdin. With --export, the log to draw from.",
        ),
    ] = None,
    tool: FromOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    annotation: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --from: take annotations of this name.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="For rows that name no metric.")
    ] = None,
    annotator: Annotated[
        str | None, typer.Option(metavar="NAME", help="For rows that name no annotator.")
    ] = None,
    run: Annotated[
        str | None, typer.Option("--run", metavar="RUN", help="The run whose rows the ids name.")
    ] = None,
    export: Annotated[
        int | None,
        typer.Option(min=1, max=100_000, metavar="N", help="Write a sheet of N rows to label."),
    ] = None,
    out: Annotated[Path, typer.Option(help="For the sheet: CSV, .xlsx or .parquet.")] = Path("-"),
    segment: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Export only this model's answers.")
    ] = None,
    mapping: MapOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Import people's labels, or export a sheet to fill in.

    To check a judge against people: `venire label --export 200 LOG --out sheet.csv`, fill in the
    sheet's `label` column, `venire label sheet.csv`, and then `venire validate`.
    """
    from venire.cli.labels import export_sheet, import_files, import_rows
    from venire.config import load_config

    if tool and (files or export or mapping):
        raise typer.BadParameter("--from takes no file, --export or --map. See `venire pull`.")
    if not tool and (since or until or annotation):
        raise typer.BadParameter("--since, --until and --annotation go with --from.")
    if not (files or export or tool):
        raise typer.BadParameter(
            "name a file of labels, or pass --export N for a sheet to fill in."
        )
    if not export and (segment is not None or str(out) != "-"):
        raise typer.BadParameter("--out and --segment go with --export.")
    if export and run:
        raise typer.BadParameter("--run goes with labels to import. For a sheet, name the log.")
    loaded = load_config(config, store=store)
    if export:
        export_sheet(loaded, files or [], parse_map(mapping), metric, export, segment, out, as_json)
    elif tool:
        from venire.cli.tracing_tools import Period

        rows = Period.of(loaded, tool, since or "7d", until).labels(metric, annotation)
        if import_rows(loaded, rows, tool, metric, annotator, run, as_json).refused:
            raise typer.Exit(1)
    elif import_files(
        loaded, files or [], parse_map(mapping), metric, annotator, run, as_json
    ).refused:
        raise typer.Exit(1)
