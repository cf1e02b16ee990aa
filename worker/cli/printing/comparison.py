"""Prints a comparison."""

from collections.abc import Iterator

from venire.budget import format_usd
from venire.cli.output import counted, print_table, say, shown_bounds, shown_rate
from venire.cli.printing.slices import print_moved
from venire.evidence.reports.comparison import Comparison, Difference, ShareChange, Side
from venire.evidence.stats.estimates import Interval


def what_was_read(comparison: Comparison) -> Iterator[str]:
    on, read = comparison.paired_on, comparison.read
    how = f"paired on {on}" if on else "not paired, as they share too few cases, ids or prompts"
    yield f"Read {read['a']:,} records of A and {read['b']:,} of B, {how}."
    if any(lost := comparison.unreadable.values()):
        yield "Unreadable: {:,} rows of A and {:,} of B.".format(*lost)
    yield f"This run cost {format_usd(comparison.spent_usd)}."


def print_comparison(comparison: Comparison) -> None:
    on = comparison.paired_on
    say("\n".join(what_was_read(comparison)))
    for name, result in comparison.evaluators.items():
        say(f"\n{name} (version {result.eval_ver}, {result.basis})")
        header = ["", "sampled", "pass", "fail", "pass rate (95% CI)", "no verdict", "unpaired"]
        rows = [_row("A", result.a), _row("B", result.b)]
        width = None if on else -1
        table = [row[:width] for row in (header, *rows)]
        if result.has_no_pass:
            table = [row[:2] + row[5:] for row in table]
        print_table(table[0], table[1:])
        if result.categories:
            shares = [_share_row(*it) for it in result.categories.items()]
            print_table(["category", "A", "B", "B minus A (95% CI)"], shares)
        for line in _findings(result, comparison.max_drop or 0):
            say(line)
        if result.conclusion == "worse":
            print_moved(result.moved, "in A", "in B")


def _share_row(name: str, it: ShareChange) -> list[str]:
    change = (
        "-"
        if it.difference is None or not it.interval
        else shown_points(it.difference, it.interval)
    )
    return [name, f"{it.a:.1%}", f"{it.b:.1%}", change]


def shown_points(difference: float, interval: Interval) -> str:
    value, low, high = (f"{100 * x:+.1f}" for x in (difference, *interval))
    return f"{value} points ({low} to {high})"


def without_verdict(side: Side) -> str:
    causes = side.causes | {
        "abstained": side.abstained,
        "not reached": side.not_reached,
        "missing": side.missing,
    }
    return ", ".join(f"{count:,} {cause}" for cause, count in causes.items() if count) or "0"


def _row(name: str, side: Side) -> list[str]:
    counts = (f"{count:,}" for count in (side.rows, side.passed, side.scored - side.passed))
    return [
        name,
        *counts,
        shown_rate(side.pass_rate, side.interval),
        without_verdict(side),
        f"{side.unpaired:,}",
    ]


def _findings(result: Difference, max_drop: float) -> Iterator[str]:
    for name, side in (("A", result.a), ("B", result.b)):
        if others := counted(side.skipped | {"not sampled": side.not_sampled}, ""):
            yield f"Left out of {name}: {others}."
        if side.bounds:
            yield f"{name}'s pass rate would be {shown_bounds(side.bounds)}."
    if result.has_no_pass:
        yield "No category is said to pass, so neither side is worse, and --max-drop leaves it out."
        return
    if result.difference is None or result.interval is None:
        yield result.in_words()
        return
    yield f"B minus A: {shown_points(result.difference, result.interval)}"
    if result.bounds:
        least, most = (f"{100 * x:+.1f}" for x in result.bounds)
        yield f"With the rows that have no verdict, it could be from {least} to {most}."
    if result.pairs:
        chance = "" if result.p_value is None else f" (McNemar's p = {result.p_value:.3g})"
        moved = f"better on {result.better:,} and worse on {result.worse:,}"
        yield f"Of {result.pairs:,} pairs, B is {moved}{chance}."
    if result.regressions:
        more = ", ..." if len(result.regressions) < (result.worse or 0) else ""
        yield f"Worse in B: {', '.join(result.regressions)}{more}"
    yield result.in_words(max_drop)
