"""The options that commands share."""

import math
import shlex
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
FromOption = Annotated[
    str | None, typer.Option("--from", metavar="ID", help="Read this one of `evals.sources`.")
]
SinceOption = Annotated[
    str | None,
    typer.Option(metavar="WHEN", help="The source's traces from then on: 24h, 7d or 2027-01-31."),
]
UntilOption = Annotated[str | None, typer.Option(metavar="WHEN", help="Its traces before then.")]
RunOption = Annotated[
    str | None, typer.Option("--run", metavar="RUN", help="Only this run, by id or name.")
]
RequestsSinceOption = Annotated[
    str | None,
    typer.Option(metavar="WHEN", help="Requests from then on: 24h, 7d or 2027-01-31 (UTC)."),
]
RequestsUntilOption = Annotated[
    str | None, typer.Option(metavar="WHEN", help="Requests before then.")
]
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


FailUnderOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[ID=]RATE",
        help="Exit 4 if a pass rate is lower, and 1 if it is missing. Repeatable.",
    ),
]
JunitOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write the result as JUnit XML.")
]
MarkdownOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write it as Markdown, for a pull request.")
]


def parse_floors(given: list[str] | None) -> dict[str, float]:
    from venire.evidence.gate import EVERY, as_floors

    try:
        parts = (it.rpartition("=") for it in given or ())
        floors = {name.strip() if named else EVERY: float(rate) for name, named, rate in parts}
    except ValueError:
        hint = "write RATE or ID=RATE, as in 0.9 or judge-faithfulness=0.9."
        raise typer.BadParameter(hint, param_hint="--fail-under") from None
    return as_floors(floors)


def store_flags(config: Path, store: Path | None) -> str:
    """What another command needs, in a hint, to find the same store."""
    flags = f" --config {shlex.quote(str(config))}" if config != DEFAULT_CONFIG else ""
    return f"{flags} --store {shlex.quote(str(store))}" if store else flags


def parse_map(pairs: list[str] | None) -> dict[str, str]:
    if any("=" not in pair for pair in pairs or ()):
        raise typer.BadParameter("write FIELD=PATH, as in prompt=input.text.", param_hint="--map")
    return dict(pair.split("=", 1) for pair in pairs or ())
