"""Prints what `failures` found."""

from collections.abc import Iterable

from venire.budget import format_usd
from venire.cli.output import counted, say, shown_rate
from venire.cli.printing.fails import one_line
from venire.cli.printing.slices import print_slices
from venire.evidence.reports.failures import Example, Failures, Themes


def print_failures(it: Failures) -> None:
    say(f"{it.evaluator} (version {it.eval_ver})")
    if not it.n:
        say("No verdict of pass or fail matches.")
        return
    of = f"{'the latest ' * it.latest_only}{it.n:,}"
    say(f"{it.fails:,} of {of} verdicts are fails: {shown_rate(it.fail_rate, it.interval)}.")
    if it.no_verdict:
        say(f"{it.no_verdict:,} more rows have no verdict. `venire report` says why.")
    if not it.fails:
        return
    say()
    print_slices(it.slices, it.looked_at)
    if it.themes:
        _print_themes(it.themes)
    else:
        say("\nSome fails:")
        _print_examples(it.examples)


def _print_themes(found: Themes) -> None:
    say(f"\nThemes in the reasons of {found.sampled:,} fails, for {format_usd(found.spent_usd)}:")
    if found.unsorted:
        say(f"Not sorted, and in no share: {counted(found.unsorted)}.")
    for it in found.themes:
        say(f"\n{it.name}: {shown_rate(it.share, it.interval)}. {it.description}")
        _print_examples(it.examples)


def _print_examples(examples: Iterable[Example]) -> None:
    for it in examples:
        say(f"  {one_line(it.req_id)}: {one_line(it.reason or '(no reason was kept)')}")
        for name, text in ("prompt", it.prompt), ("response", it.response):
            if text is not None:
                say(f"    {name}: {one_line(text)}")
