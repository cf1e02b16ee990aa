from pathlib import Path
from typing import Annotated

import typer

from venire.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, StoreOption


def command(
    view: Annotated[bool, typer.Option("--view", help="Then show it in the dashboard.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For --view; any by default.")] = 0,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score sample traffic with scripted judges: no key, no network, no configuration."""
    from dataclasses import replace
    from tempfile import TemporaryDirectory

    from venire import demo
    from venire.cli.output import print_json, say, warn
    from venire.cli.printing.summary import print_summary
    from venire.cli.running import score_items
    from venire.config import load_config
    from venire.outcome import Outcome
    from venire.pipeline import Options
    from venire.sources import read_records

    warn("This is a demo: the verdicts are scripted, nothing leaves this process, nothing is paid.")
    options = Options(transport=demo.scripted_provider().transport(), environ=demo.ENVIRONMENT)
    outcomes: list[Outcome] = []
    with TemporaryDirectory() as folder:
        loaded = load_config(demo.CONFIG, store=store or Path(folder, "demo.db"))
        summary = score_items(loaded.plan, options, read_records([demo.TRAFFIC]), outcomes.extend)
        if not as_json:
            print_summary(summary)
            say("\nWhat the panel failed:")
            for outcome in outcomes:
                if outcome.votes and outcome.passed is False:
                    say(f"  {outcome.req_id}: {outcome.reason}")
            say("\nTo see it in a browser: venire demo --view" * (not view))
            say("For your own log: venire init, then venire score FILE --dry-run")
        elif not view:
            print_json(summary)
        if view:
            from venire.cli.pages import show

            kept_here = replace(loaded, state_dir=Path(folder))
            show(kept_here, "127.0.0.1", port, [demo.TRAFFIC], {}, as_json)
