from datetime import datetime
from typing import Annotated

import typer

from venire.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, StoreOption, usd_option


def command(
    days: Annotated[int, typer.Option(min=1, max=10_000, help="How many UTC days to show.")] = 30,
    correct: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Set this evaluator's spend for a day to --billed."),
    ] = None,
    billed: Annotated[float | None, usd_option("What the provider really billed.")] = None,
    day: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="To correct; today by default.")
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show spend against the cap by UTC day, or correct it."""
    from venire.budget import to_nanos, to_usd
    from venire.budget.ledger import DAY, day_of
    from venire.cli.loading import open_store
    from venire.cli.output import print_json, print_table, say
    from venire.config import load_storage
    from venire.store.judging.ledger import correct_spend, spend_by_day

    if (correct is None) != (billed is None):
        raise typer.BadParameter("--correct and --billed go together.")
    storage = load_storage(config, store=store)
    caps = {entry.id: entry.max_usd_per_day for entry in storage.settings.evals.evaluators}
    with open_store(storage) as opened:
        if correct is not None and billed is not None:
            with opened.writing() as db:
                when = day.date().isoformat() if day else day_of(db.now)
                correct_spend(db, correct, when, to_nanos(billed))
        with opened.reading() as db:
            spends = spend_by_day(db, day_of(db.now - (days - 1) * DAY), day_of(db.now))
    rows = [
        {
            "day": spend.day,
            "evaluator": spend.evaluator,
            "calls": spend.calls,
            "input_tokens": spend.input_tokens,
            "output_tokens": spend.output_tokens,
            "spent_usd": to_usd(spend.used),
            "forfeited_usd": to_usd(spend.forfeited),
            "reserved_usd": to_usd(spend.held + spend.batched),
            "cap_usd": None if (cap := caps.get(spend.evaluator)) is None else float(cap),
        }
        for spend in spends
        if spend.calls or spend.used or spend.held or spend.batched
    ]
    if as_json:
        print_json(rows)
    elif not rows:
        say(f"Nothing was spent in the last {days} days.")
    else:
        header = ["day", "evaluator", "calls", "tokens in", "tokens out"]
        header += ["spent", "of which forfeited", "reserved", "cap"]
        print_table(header, ([_shown(value) for value in row.values()] for row in rows))


def _shown(value: object) -> str:
    from venire.budget import format_usd

    if isinstance(value, float):
        return format_usd(value)
    return f"{value:,}" if isinstance(value, int) else str(value or "-")
