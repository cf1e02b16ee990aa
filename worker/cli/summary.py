"""Prints what a scoring came to, or would cost."""

from collections.abc import Iterator, Mapping

from venire.budget import format_usd
from venire.cli.output import print_table, say, warn
from venire.pipeline.estimate import Estimate
from venire.pipeline.summary import Summary, Verdicts

_CURES = {
    "budget": "Run the same command after 00:00 UTC, or with a higher cap, to go on.",
    "timeout": "A rerun tries these again.",
    "unreadable_reply": "--retry-failed asks again.",
}


def print_summary(summary: Summary) -> None:
    say(_what_was_read(summary))
    say()
    header = ["evaluator", "sampled", "pass", "fail", "no verdict", "pass rate (95% CI)", "USD"]
    print_table(header, [_row(name, result) for name, result in summary.evaluators.items()])
    for name, result in summary.evaluators.items():
        if notes := list(_notes(result)):
            say(f"\n{name}")
            for note in notes:
                say(f"  {note}")


def print_estimate(estimate: Estimate) -> None:
    say(f"{_what_was_read(estimate)} This is a dry run: nothing was sent.\n")
    header = ["evaluator", "sampled", "calls", "tokens in/out", "likely", "worst", "cap left"]
    rows = [
        (
            name,
            f"{f.sampled:,}",
            f"{f.calls:,}" + (f" to {f.most_calls:,}" if f.most_calls > f.calls else ""),
            f"{f.input_tokens:,}/{f.output_tokens:,}",
            format_usd(f.likely_usd),
            format_usd(f.worst_usd),
            "no cap" if f.cap_left_usd is None else format_usd(f.cap_left_usd),
        )
        for name, f in estimate.evaluators.items()
    ]
    print_table(header, rows)
    for name, f in estimate.evaluators.items():
        if f.judged_earlier:
            say(f"{name}: {f.judged_earlier:,} rows have a verdict already and cost nothing.")
        if f.refused:
            say(f"{name}: {f.refused:,} rows would be refused. --preview shows why.")
        if f.cap_left_usd is not None and f.likely_usd > f.cap_left_usd:
            share = f.cap_left_usd / f.likely_usd
            say(f"{name}: the cap would cover a uniform sample of about {share:.0%} of the rest.")


def warn_of_unreadable(result: Summary | Estimate) -> None:
    for line in result.unreadable_lines:
        warn(f"{line.place}: {line.why}")
    if more := result.unreadable - len(result.unreadable_lines):
        warn(f"... and {more:,} more unreadable rows.")


def warn_of_trouble(summary: Summary) -> None:
    warn_of_unreadable(summary)
    for name, result in summary.evaluators.items():
        if result.stopped:
            warn(f"{name} stopped. {result.stopped}")
        if not result.sampled:
            why = "no row was eligible" if not result.eligible else "no row fell in the sample"
            warn(f"{name} judged NOTHING: {why}.")


def _what_was_read(result: Summary | Estimate) -> str:
    text = f"Read {result.read:,} records"
    if result.skipped:
        text += f"; skipped {_counts(result.skipped)}"
    return f"{text}; {result.unreadable:,} unreadable." if result.unreadable else f"{text}."


def _row(name: str, result: Verdicts) -> list[str]:
    rate = "-"
    if result.pass_rate is not None and result.interval:
        low, high = result.interval
        rate = f"{result.pass_rate:.1%} ({low:.1%}-{high:.1%}) {result.basis}"
    failed = result.scored - result.passed - result.winners.get("tie", 0)
    counts = (result.sampled, result.passed, failed, result.sampled - result.scored)
    return [name, *(f"{count:,}" for count in counts), rate, format_usd(result.spent_usd)]


def _notes(result: Verdicts) -> Iterator[str]:
    for cause, count in result.causes.items():
        parts = (result.examples.get(cause), _CURES.get(cause))
        yield f"{count:,} {cause}. {' '.join(filter(None, parts))}"
    if result.abstained:
        yield f"{result.abstained:,} abstained: the votes did not settle it."
    if result.left:
        yield f"{result.left:,} not reached. Run the same command again to go on."
    if result.rate_n and (result.left or "budget" in result.causes):
        yield (
            f"The pass rate is that of a uniform sample of {result.rate_n:,} rows, "
            f"about {result.covers:.1%} of the {result.eligible:,} eligible."
        )
    if result.winners and result.flip_rate is not None:
        yield f"Winners: {_counts(result.winners)}. {result.flip_rate:.1%} flipped with the order."
    for label, counts in (
        ("Decided by", result.stages),
        ("Marked", result.flags),
        ("Skipped", result.skipped),
    ):
        if counts:
            yield f"{label}: {_counts(counts)}."
    if result.judged_earlier:
        yield f"{result.judged_earlier:,} had a verdict already and cost nothing."
    if result.forfeited_usd:
        yield (
            f"{format_usd(result.forfeited_usd)} of the spend is the worst case of calls "
            "whose real cost is unknown."
        )


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())
