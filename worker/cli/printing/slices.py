"""Prints slices: where fails gather, and which got worse."""

from collections.abc import Sequence

from venire.cli.output import print_table, say, shown_rate
from venire.evidence.reports.slices import FailRate, MovedSlice, Slice


def print_slices(slices: Sequence[Slice], looked_at: int) -> None:
    among = f"of the {looked_at:,} that were looked at"
    if not slices:
        say(f"No slice, such as a model or a tag, is shown to fail more than the rest, {among}.")
        return
    say(f"Slices that fail more often than the rest, {among}:")
    header = ["slice", "verdicts", "fail rate (95% CI)", "the rest", "of traffic", "of fails"]
    rows = [
        (
            *(it.name, f"{it.n:,}", _rate(it), f"{it.rest_fail_rate:.1%}"),
            *(f"{it.share_of_traffic:.1%}", f"{it.share_of_fails:.1%}", it.explained_by or "-"),
        )
        for it in slices
    ]
    width = None if any(it.explained_by for it in slices) else -1
    print_table([*header, "may be due to"][:width], [row[:width] for row in rows])


def print_moved(moved: Sequence[MovedSlice], before: str, after: str) -> None:
    if not moved:
        say("No slice, such as a model or a tag, is shown to have got worse by more than the rest.")
        return
    say("Slices that moved:")
    header = ["slice", "change", f"fail rate {before}", after, "of traffic", f"of fails {after}"]
    rows = [
        (
            *(it.name, it.change, _rate(it.before), _rate(it.after)),
            *("{:.1%} to {:.1%}".format(*it.shares_of_traffic), f"{it.share_of_fails:.1%}"),
        )
        for it in moved
    ]
    print_table(header, rows)


def _rate(it: FailRate) -> str:
    return shown_rate(it.fail_rate, it.interval)
