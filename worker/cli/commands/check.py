from typing import Annotated

import typer

from venire.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, StoreOption, store_flags


def command(
    live: Annotated[
        bool, typer.Option("--live", help="Also call each model, under the cap, and each tool.")
    ] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Validate the configuration, and list every way that data can leave."""
    from venire.cli.output import print_json, say, warn
    from venire.cli.printing.check import (
        describe,
        print_description,
        print_probes,
        print_tool_probes,
    )
    from venire.config import ConfigError, load_config

    try:
        loaded = load_config(config, store=store)
    except ConfigError as error:
        if as_json:
            print_json({"ok": False, "faults": error.problems})
        raise
    result = describe(loaded)
    for warning in result["warnings"]:
        warn(f"warning: {warning}")
    if not as_json:
        print_description(str(config), result)
    if live:
        from venire.cli.running import run_async
        from venire.pipeline.probe import probe_seats

        result["live"] = probes = run_async(lambda: probe_seats(loaded.plan))
        result["ok"] = all(probe.ok for probe in probes)
        if not as_json:
            print_probes(probes)
        if loaded.settings.evals.sources or loaded.settings.evals.sinks:
            from venire.cli.tracing_tools import probe_tools

            result["live_tools"] = tools = [it._asdict() for it in probe_tools(loaded)]
            result["ok"] = result["ok"] and all(it["ok"] for it in tools)
            if not as_json:
                print_tool_probes(tools)
    if as_json:
        print_json(result)
    elif result["evaluators"] and not live:
        flags = store_flags(config, store)
        say(f"\nTo see what a log would cost: venire score FILE --dry-run{flags}")
    raise typer.Exit(0 if result["ok"] else 1)
