from pathlib import Path
from typing import Annotated

import typer

from venire.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, StoreOption

command = typer.Typer(invoke_without_command=True)


@command.callback()
def list_(
    context: typer.Context,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the runs, oldest first, or remove one."""
    context.obj = config, store, as_json
    if context.invoked_subcommand:
        return
    from venire.cli.loading import existing_store
    from venire.cli.output import print_json, print_table, say
    from venire.pipeline.scoring.listing import listed_runs

    with existing_store(config, store) as opened, opened.reading() as db:
        runs = listed_runs(db)
    if as_json:
        print_json(runs)
    elif not runs:
        say("No run is stored. `venire score FILE` makes one.")
    else:
        rows = [
            (
                *(run.id, run.name or "-", f"{run.started_at:%Y-%m-%d %H:%M}", f"{run.read:,}"),
                ", ".join([run.state, *run.notes]),
                run.source,
            )
            for run in runs
        ]
        print_table(["run", "name", "started (UTC)", "read", "state", "source"], rows)


@command.command()
def remove(
    context: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN", help="Its id, or its name.")],
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take a run out of every figure. Its votes and labels are kept."""
    from venire.cli.loading import existing_store
    from venire.cli.output import print_json, say
    from venire.pipeline.scoring.listing import remove_named_run

    before: tuple[Path, Path | None, bool] = context.obj  # the options given before `remove`
    config = before[0] if config == DEFAULT_CONFIG else config
    with existing_store(config, store or before[1]) as opened, opened.writing() as db:
        removed, restored = remove_named_run(db, run)
    if as_json or before[2]:
        print_json({"removed": removed, "restored": restored})
    else:
        say(f"Removed run {removed}. Its votes and labels are kept.")
        for name in restored:
            say(f"Run {name}, which it had replaced, counts again.")
