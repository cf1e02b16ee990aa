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
    from venire.pipeline.scoring.recording import RunOptions
    from venire.plan import Capture
    from venire.sources import read_records

    warn("This is a demo: the verdicts are scripted, nothing leaves this process, nothing is paid.")
    options = Options(transport=demo.scripted_provider().transport(), environ=demo.ENVIRONMENT)
    outcomes: list[Outcome] = []
    with TemporaryDirectory() as folder:
        path = store or Path(folder, "demo.db")
        plan = replace(load_config(demo.CONFIG, store=path).plan, capture=Capture(view, view))
        # These rows take no labels. Pooled with those of --view, they would stop any correction.
        run = RunOptions(name="demo", source="scripted traffic", trial=view)
        summary = score_items(plan, options, read_records([demo.TRAFFIC]), outcomes.extend, run=run)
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
            from venire.cli.showcase import stage

            warn("Adding three weeks of scripted traffic, for the pages.")
            show(stage(Path(folder), path), "127.0.0.1", port, [], {}, as_json, scripted=True)
