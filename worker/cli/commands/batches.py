from typing import Annotated

import typer

from venire.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, StoreOption


def command(
    collect: Annotated[
        bool, typer.Option("--collect", help="First collect those that have ended.")
    ] = False,
    abandon: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Abandon this batch, and count its worst case as spent."),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the batches that `score --batch` has left at providers."""
    from datetime import UTC, datetime

    from venire.budget import format_usd, to_usd
    from venire.cli.loading import existing_store, load_for_judging
    from venire.cli.output import print_json, print_table, say, warn
    from venire.store.judging.batches import abandon_batch, all_batches

    with existing_store(config, store) as opened:
        if abandon:
            with opened.writing() as db:
                forfeited = format_usd(to_usd(abandon_batch(db, abandon)))
            warn(f"Gave up {abandon}, and forfeited {forfeited}. Its rows can be judged again.")
        problems = []
        if collect:
            from venire.cli.running import collect_batches

            problems = collect_batches(load_for_judging(config, store).plan)
        with opened.reading() as db:
            batches = [batch for batch in all_batches(db) if batch.state != "closed"]
    rows = [
        {
            "id": batch.id,
            "evaluator": batch.evaluator,
            "model": batch.model,
            "state": batch.state,
            "sent_at": datetime.fromtimestamp(int(batch.sent_at), UTC).isoformat(),
            "calls": batch.calls,
            "held_usd": to_usd(batch.held),
            "provider_id": batch.remote_id,
        }
        for batch in batches
    ]
    if as_json:
        print_json(rows)
    elif not rows:
        say("No batch is open.")
    else:
        header = ["id", "evaluator", "model", "state", "sent", "calls", "holds", "provider's id"]
        cells = (
            [format_usd(v) if isinstance(v, float) else v or "-" for v in r.values()] for r in rows
        )
        print_table(header, cells)
    for problem in problems:
        warn(problem)
    raise typer.Exit(1 if problems else 0)
