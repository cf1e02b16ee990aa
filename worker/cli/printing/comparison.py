"""Prints a comparison."""

from collections.abc import Iterator

from venire.budget import format_usd
from venire.cli.output import print_table, say, shown_rate
from venire.evidence.reports.comparison import Comparison, Difference, Side


def print_comparison(comparison: Comparison) -> None:
    on, read = comparison.paired_on, comparison.read
    how = f"paired on {on}" if on else "not paired, as they share too few cases, ids or prompts"
    say(f"Read {read['a']:,} records of A and {read['b']:,} of B, {how}.")
    if any(lost := comparison.unreadable.values()):
        say("Unreadable: {:,} rows of A and {:,} of B.".format(*lost))
    say(f"This run cost {format_usd(comparison.spent_usd)}.")
    for name, result in comparison.evaluators.items():
        say(f"\n{name} (version {result.eval_ver}, {result.basis})")
        header = ["", "sampled", "pass", "fail", "pass rate (95% CI)", "no verdict", "unpaired"]
        rows = [_row("A", result.a), _row("B", result.b)]
        width = None if on else -1
        print_table(header[:width], [row[:width] for row in rows])
        for line in _findings(result, comparison.max_drop or 0):
            say(line)


def _row(name: str, side: Side) -> list[str]:
    counts = (f"{count:,}" for count in (side.sampled, side.passed, side.scored - side.passed))
    causes = side.causes | ({"abstained": side.abstained} if side.abstained else {})
    unscored = ", ".join(f"{count:,} {cause}" for cause, count in causes.items()) or "0"
    return [
        name,
        *counts,
        shown_rate(side.pass_rate, side.interval),
        unscored,
        f"{side.unpaired:,}",
    ]


def _findings(result: Difference, max_drop: float) -> Iterator[str]:
    if result.difference is None or result.interval is None:
        yield f"The data cannot tell: {result.why_not}."
        return
    value, low, high = (f"{100 * x:+.1f}" for x in (result.difference, *result.interval))
    yield f"B minus A: {value} points ({low} to {high})"
    if result.pairs:
        chance = "" if result.p_value is None else f" (McNemar's p = {result.p_value:.2g})"
        moved = f"better on {result.better:,} and worse on {result.worse:,}"
        yield f"Of {result.pairs:,} pairs, B is {moved}{chance}."
    if result.regressions:
        more = ", ..." if len(result.regressions) < (result.worse or 0) else ""
        yield f"Worse in B: {', '.join(result.regressions)}{more}"
    margin = f" by more than {100 * max_drop:g} points" if max_drop else ""
    yield {
        "worse": f"B is WORSE than A{margin}.",
        "not_worse": f"B is not worse than A{margin}.",
        "cannot_tell": f"The data cannot tell whether B is worse than A{margin}.",
    }[result.conclusion]
