"""Results go to stdout; progress and logs go to stderr."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from venire.evidence.validation.wording import NO_MODEL

# Logged text must not be able to drive the terminal.
_CONTROLS = dict.fromkeys([*range(9), *range(11, 32), *range(127, 160)], "\ufffd")


def printable(text: str) -> str:
    return text.translate(_CONTROLS)


def say(text: str = "") -> None:
    print(printable(text))


def warn(text: str) -> None:
    try:
        print(printable(text), file=sys.stderr)
    except BrokenPipeError:  # nobody reads the log any more; the work goes on
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def print_json(result: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(result)).decode())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(Text(printable(name)), overflow="fold") for name in header)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def counted(counts: Mapping[str, int], otherwise: str = "nothing") -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items() if count) or otherwise


def shown_rate(rate: float | None, interval: tuple[float, float] | None) -> str:
    if rate is None or interval is None:
        return "-"
    return f"{rate:.1%} ({interval[0]:.1%}-{interval[1]:.1%})"


def shown_bounds(bounds: tuple[float, float]) -> str:
    return f"{bounds[0]:.1%} if every row without a verdict failed, {bounds[1]:.1%} if all passed"


def why_wider(verdicts: int, independent: float) -> str | None:
    """None unless rows that share a case have widened an interval enough to notice."""
    if verdicts <= 1.1 * independent or verdicts == round(independent):
        return None
    return (
        f"{verdicts:,} verdicts tell as much as {independent:,.0f} independent ones, since rows "
        "share a case, id or trace. So the interval is wider."
    )


def shown_model(model: str) -> str:
    return model or NO_MODEL
