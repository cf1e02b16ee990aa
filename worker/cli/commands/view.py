from pathlib import Path
from typing import Annotated

import typer

from venire.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    MapOption,
    StoreOption,
    parse_map,
)


def command(
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE]...", help="The scored log, for text that was not captured."),
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="A free one by default.")] = 0,
    mapping: MapOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Look at a store in the browser, and label its rows. Nothing is judged."""
    from venire.cli.pages import show
    from venire.config import Config, load_config, parse_config
    from venire.service.dashboard.following import FollowedConfig

    if not host.strip():
        raise typer.BadParameter("name an address; 0.0.0.0 is all of them.", param_hint="--host")

    def load() -> Config:
        if store and config == DEFAULT_CONFIG and not config.exists():
            return parse_config({}, base_dir=Path(), store=store)
        return load_config(config, store=store)

    show(load(), host, port, files or [], parse_map(mapping), as_json, FollowedConfig(config, load))
