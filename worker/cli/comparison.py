"""Scores two files for a comparison, and prints it."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from venire.budget import format_usd
from venire.cli.output import print_table, say
from venire.cli.reading import shown_rate
from venire.cli.running import score_items
from venire.evidence.comparison import Comparer, Comparison, Difference, Side
from venire.evidence.pairing import choose_pairing
from venire.judges import Record
from venire.pipeline import Options
from venire.pipeline.summary import Summary
from venire.plan import Plan
from venire.sources import Item, read_records


def read_both(a: str, b: str, mapping: Mapping[str, str]) -> tuple[Comparer, Iterator[Item]]:
    """Each file is read twice: for its keys, and to be scored."""
    (keys_a, items_a), (keys_b, items_b) = _twice(a, mapping), _twice(b, mapping)
    comparer = Comparer(choose_pairing(_records(keys_a), _records(keys_b)))
    return comparer, comparer.items(items_a, items_b)


def run_comparison(
    plan: Plan, options: Options, comparer: Comparer, items: Iterable[Item], max_drop: float | None
) -> tuple[Comparison, Summary]:
    summary = score_items(plan, options, items, comparer.take)
    versions = {it.id: it.version for it in plan.evaluators if it.sample_rate}
    spent = sum(result.spent_usd for result in summary.evaluators.values())
    return comparer.comparison(versions, max_drop, spent), summary


def _twice(name: str, mapping: Mapping[str, str]) -> tuple[Iterable[Item], Iterable[Item]]:
    if name != "-" and (Path(name).is_file() or Path(name).is_dir()):
        return read_records([name], mapping), read_records([name], mapping)
    piped = list(read_records([name], mapping))
    return piped, piped


def _records(items: Iterable[Item]) -> Iterator[Record]:
    return (item for item in items if isinstance(item, Record))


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
    yield f"B less A: {value} points ({low} to {high})"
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
