from pathlib import Path
from typing import Annotated

import typer

from venire.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, SinceOption, UntilOption


def command(
    source: Annotated[str, typer.Argument(metavar="ID", help="One of `evals.sources`.")],
    out: Annotated[Path, typer.Option(help="A new file, for JSON Lines.")],
    since: SinceOption = None,
    until: UntilOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Save a tracing tool's spans as a log, which any other command can read."""
    from venire.cli.exporting import Kind, OutputFile
    from venire.cli.output import print_json, warn
    from venire.cli.tracing_tools import Period
    from venire.config import load_config
    from venire.store.db.text import as_json as dumped

    if str(out) == "-":
        raise typer.BadParameter("name a file: a pipe could not tell that a pull ended early.")
    period = Period.of(load_config(config), source, since or "24h", until)
    file = OutputFile(out, Kind("may be a log that you still need", lambda _: False), [config])
    traces = missing = 0
    with file.open_text() as stream:
        for fetched in period.fetch():
            stream.writelines(dumped(it.row) + "\n" for each in fetched.traces for it in each.spans)
            traces, missing = traces + len(fetched.traces), missing + len(fetched.missing)
    warn(f"Wrote {traces:,} traces of {period} to {out}. Their text is not redacted.")
    if missing:
        warn(f"{missing:,} more are listed, but the tool did not give all their spans.")
    if as_json:
        print_json({"traces": traces, "missing": missing, "out": str(out)})
    raise typer.Exit(1 if missing else 0)
