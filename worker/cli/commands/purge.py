from typing import Annotated

import typer

from venire.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, StoreOption


def command(
    ids: Annotated[
        list[str], typer.Option("--id", metavar="ID", help="A request's id. Repeat it for more.")
    ],
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Erase requests from the store: their text, votes, outcomes and labels."""
    from venire.cli.loading import existing_store
    from venire.cli.output import counted, print_json, say, warn
    from venire.progress import task
    from venire.store.admin.purge import purge

    with existing_store(config, store) as opened:
        purged = purge(opened, ids)
        with task("Rewriting the store"):
            opened.scrub()  # even if nothing was found: an earlier purge may have been cut short
    if as_json:
        left = {"not_found": purged.not_found, "being_judged": purged.being_judged}
        print_json({"erased": dict(purged.rows), **left})
    else:
        say(f"Erased: {counted(purged.rows)}.")
    for req_id in purged.not_found:
        warn(f"The store holds nothing under the id {req_id!r}.")
    for req_id in purged.being_judged:
        warn(f"{req_id!r} is still being judged. Purge it again later, or stop the daemon first.")
    if purged.being_judged:
        raise typer.Exit(1)
