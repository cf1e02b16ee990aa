from pathlib import Path
from typing import Annotated

import typer

from venire.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, StoreOption

STDOUT = Path("-")

command = typer.Typer(
    no_args_is_help=True, help="Move votes, outcomes, labels and spend between stores."
)


@command.command()
def export(
    file: Annotated[Path, typer.Argument(help="JSON Lines; gzipped if it ends in .gz.")] = STDOUT,
    reasons: Annotated[bool, typer.Option(help="Reasons can quote the judged text.")] = True,
    bodies: Annotated[bool, typer.Option("--bodies", help="Add the captured text.")] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the store's contents to a file, or to stdout."""
    from venire.cli.exporting import OutputFile
    from venire.cli.loading import open_store
    from venire.cli.output import counted, print_json, warn
    from venire.cli.transferring import EXPORT, write_lines
    from venire.config import load_storage
    from venire.store.admin.exporting import export_lines, unfinished_work

    storage = load_storage(config, store=store)
    out = OutputFile(file, EXPORT, [config, storage.store])
    reasons = reasons and storage.capture.reasons
    with open_store(storage) as opened, opened.reading() as db:
        written = write_lines(out, export_lines(db, reasons=reasons, bodies=bodies))
        if unfinished := unfinished_work(db):
            warn(f"Unfinished work stays in this store: {counted(unfinished)}.")
    if as_json and not out.is_stdout:
        print_json({"exported": dict(written)})
    else:
        warn(f"Exported: {counted(written)}.")


@command.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="From `venire store export`; - is stdin.")],
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add an export to the store. Importing it again changes nothing."""
    from venire.cli.loading import open_store
    from venire.cli.output import counted, print_json, say, warn
    from venire.cli.transferring import LineReader
    from venire.config import load_storage
    from venire.store.admin.importing import Import
    from venire.store.admin.retention import expire_text

    storage = load_storage(config, store=store)
    reader = LineReader(file)
    with open_store(storage, create=True) as opened:
        merge = Import(opened, storage.capture)
        merge.run(reader)
        expire_text(opened, storage.settings.dashboard.capture.stated_ttl)
    if merge.demoted:
        warn(f"{merge.demoted:,} outcomes are `reported` here until `venire validate` has run.")
    if merge.read["body"] and not (storage.capture.request or storage.capture.response):
        warn("The captured text was left out, because `dashboard.capture` is off here.")
    if as_json:
        counts = {"read": dict(merge.read), "added": dict(merge.added)}
        print_json(counts | {"unreadable": reader.unreadable, "whole": reader.is_whole})
    else:
        say(f"Added: {counted(merge.added)}. Not needed: {counted(merge.read - merge.added)}.")
    if reader.unreadable:
        warn(f"Lines that could not be read: {reader.unreadable:,}. Fix them and import again.")
    if not reader.is_whole:
        warn("The file is cut short, or lines were added or removed. Export and import it again.")
    if reader.unreadable or not reader.is_whole:
        raise typer.Exit(1)
