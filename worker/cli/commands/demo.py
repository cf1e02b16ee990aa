from pathlib import Path
from typing import Annotated

import typer

from venire.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, StoreOption

_PRACTICE_PORT = 8900


def command(
    view: Annotated[bool, typer.Option("--view", help="Then show it in the dashboard.")] = False,
    practice: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER",
            file_okay=False,
            help="Instead, write sample files there and run a stand-in judge, until stopped.",
        ),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="By default any for --view, and 8900 for --practice."),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score sample traffic with scripted judges: no key, no network, no configuration."""
    if practice:
        if view:
            raise typer.BadParameter("--view and --practice do not go together.")
        _practise(practice, _PRACTICE_PORT if port is None else port, as_json)
        return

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
            show(stage(Path(folder), path), "127.0.0.1", port or 0, [], {}, as_json, scripted=True)


def _practise(folder: Path, port: int, as_json: bool) -> None:
    import json
    import os
    import threading
    from contextlib import ExitStack, suppress

    from venire.cli.output import warn
    from venire.cli.progress_line import end_progress
    from venire.core import SetupError
    from venire.demo.practice import serve_stand_in, write_files

    names = write_files(folder)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        try:
            url = stack.enter_context(serve_stand_in(port, lambda text: warn(f"Alert: {text}")))
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            cure = (
                "If no stand-in is running there, pass --port and use the address that it prints."
            )
            raise SetupError(f"Cannot listen on port {port}: {cause}. {cure}") from None
        end_progress()
        text = (
            f"Wrote {', '.join(names)} in {folder}.\n"
            "The stand-in's verdicts are scripted, and cost nothing. Ctrl-C stops it.\n"
            f"Listening on {url}"
        )
        print(json.dumps({"url": url, "files": names}) if as_json else text, flush=True)
        threading.Event().wait()
