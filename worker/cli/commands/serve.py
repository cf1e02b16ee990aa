import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from venire.cli.options import (
    DEFAULT_CONCURRENCY,
    DEFAULT_CONFIG,
    ConcurrencyOption,
    ConfigOption,
    JsonOption,
    MapOption,
    StoreOption,
    parse_map,
)
from venire.transports import RetryPolicy

# A fleet's commits take turns, and one for many judgments takes little longer than one for a few.
_FLEET_LINGER = 0.25


def command(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8787,
    grpc_port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="Take OTLP over gRPC too. Exporters expect 4317."),
    ] = None,
    follow: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH", help="A log or a folder to read as it grows. May be repeated."
        ),
    ] = None,
    mapping: MapOption = None,
    concurrency: ConcurrencyOption = DEFAULT_CONCURRENCY,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Judge live traffic, until stopped."""
    from venire.cli.progress_line import end_progress
    from venire.cli.running import run_async
    from venire.config import load_config
    from venire.pipeline import Options
    from venire.plan import Postgres
    from venire.service.daemon import Daemon, run_with_signals
    from venire.service.logs import log_to_stderr
    from venire.service.server import listen, url_of
    from venire.service.starting import open_when_up
    from venire.transports.variables import Variables

    if not host.strip():
        raise typer.BadParameter("name an address; 0.0.0.0 is all of them.", param_hint="--host")
    paths = parse_map(mapping)
    load = partial(load_config, config, store=store)
    environ = Variables()
    loaded = load(environ=environ)
    log_to_stderr()
    options = Options(concurrency=concurrency, retry=RetryPolicy.UNTIL_RECOVERED, environ=environ)
    if isinstance(loaded.plan.store, Postgres):
        options = replace(options, linger=_FLEET_LINGER)
    with listen(host, port) as listener, open_when_up(loaded, options, listener) as service:
        end_progress()

        def announce(grpc_url: str | None) -> None:
            url, token_file = url_of(listener), service.tokens.file
            if as_json:
                file = token_file and str(token_file)
                text = json.dumps({"url": url, "grpc_url": grpc_url, "token_file": file})
            else:
                kept = f"\nThe admin token is in {token_file}" if token_file else ""
                grpc = f", and for gRPC on {grpc_url}" if grpc_url else ""
                text = (
                    f"Listening on {url}{grpc}{kept}\n"
                    "Send traffic to /v1/requests or by OpenTelemetry, with the header "
                    "`Authorization: Bearer TOKEN`."
                )
                if loaded.settings.dashboard.enabled:
                    how = "open that address in a browser"
                    if not service.tokens.opens_dashboard:
                        how = "set VENIRE_ADMIN_TOKEN too, and start again"
                    text += f"\nFor the dashboard, {how}."
            print(text, flush=True)

        async def main() -> None:
            daemon = Daemon(service, list(dict.fromkeys(follow or ())), paths)
            grpc_url = None if grpc_port is None else daemon.listen_for_grpc(host, grpc_port)
            await run_with_signals(daemon, listener, load, partial(announce, grpc_url))

        run_async(main)
