import json
import signal
from typing import Annotated

import typer

from venire.cli.options import (
    DEFAULT_CONCURRENCY,
    DEFAULT_CONFIG,
    ConcurrencyOption,
    ConfigOption,
    JsonOption,
    StoreOption,
)


def command(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8787,
    concurrency: ConcurrencyOption = DEFAULT_CONCURRENCY,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Judge live traffic, until stopped."""
    import asyncio

    from venire.cli.running import run_async
    from venire.config import load_config
    from venire.pipeline import Options
    from venire.service.app import listen, url_of
    from venire.service.context import Service
    from venire.service.daemon import Daemon
    from venire.service.logs import log_to_stderr

    options = Options(concurrency=concurrency, patient=True)
    loaded = load_config(config, store=store)
    log_to_stderr()
    with listen(host, port) as listener, Service.open(loaded, options) as service:

        async def main() -> None:
            daemon = Daemon(service)
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, daemon.stop)
            url = url_of(listener)
            print(json.dumps({"url": url}) if as_json else f"Listening on {url}", flush=True)
            await daemon.run(listener)

        run_async(main)
