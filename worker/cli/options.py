"""The options that every command takes."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_CONFIG = Path("venire.yaml")

ConfigOption = Annotated[Path, typer.Option("--config", "-c", help="The configuration file.")]
StoreOption = Annotated[
    Path | None,
    typer.Option("--store", help="A SQLite store to use instead of the configured one."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
