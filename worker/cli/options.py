"""The options that commands share."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

DEFAULT_CONFIG = Path("venire.yaml")

ConfigOption = Annotated[Path, typer.Option("--config", "-c", help="The configuration file.")]
StoreOption = Annotated[
    Path | None,
    typer.Option("--store", help="A SQLite store to use instead of the configured one."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
EvaluatorOption = Annotated[str | None, typer.Option(metavar="ID", help="Only this evaluator.")]
MapOption = Annotated[
    list[str] | None,
    typer.Option("--map", metavar="FIELD=PATH", help="Where a field is, as in prompt=input.text."),
]
ConcurrencyOption = Annotated[
    int, typer.Option(min=1, max=10_000, help="The most calls in flight at one endpoint.")
]
DEFAULT_CONCURRENCY = 32
RetryFailedOption = Annotated[
    bool, typer.Option("--retry-failed", help="Ask again where the same failure is likely.")
]


def _finite(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter("must be a finite number.")
    return value


def rate_option(help: str) -> Any:
    return typer.Option(min=0, max=1, metavar="RATE", callback=_finite, help=help)


def usd_option(help: str) -> Any:
    return typer.Option(min=0, max=1e9, metavar="USD", callback=_finite, help=help)


MaxUsdOption = Annotated[float | None, usd_option("One more cap, on this run alone.")]


def parse_map(pairs: list[str] | None) -> dict[str, str]:
    if any("=" not in pair for pair in pairs or ()):
        raise typer.BadParameter("write FIELD=PATH, as in prompt=input.text.", param_hint="--map")
    return dict(pair.split("=", 1) for pair in pairs or ())
