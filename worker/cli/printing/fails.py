"""Prints a few of a run's fails, after its summary."""

from venire.cli.output import say
from venire.pipeline.scoring.summary import Summary
from venire.plan import Plan
from venire.store import Store
from venire.store.judging.runs import find_run
from venire.store.reporting.verdict_rows import first_fails

SHOWN = 3
_READ = 50  # among which to find different reasons


def print_some_fails(plan: Plan, summary: Summary, flags: str) -> None:
    """`flags` lead the suggested commands to the same store."""
    counts = {
        name: it.scored - it.passed
        for name, it in summary.evaluators.items()
        if it.scored > it.passed and it.pass_rate is not None and not it.winners
    }
    if not counts:
        return
    with Store(plan.store) as store, store.reading() as db:
        samples = find_run(db, summary.run.id).samples
        found = {name: first_fails(db, samples[name], _READ) for name in counts}
    for name, fails in found.items():
        different = {it.reason: it.req_id for it in fails}.values()
        shown = sorted(fails, key=lambda it: it.req_id not in different)[:SHOWN]
        say(f"\n{name} failed {counts[name]:,}{', such as' * (len(shown) < counts[name])}:")
        for it in shown:
            say(f"  {one_line(it.req_id)}{f': {one_line(it.reason)}' if it.reason else ''}")
    name, run = max(counts, key=counts.__getitem__), summary.run.id
    say(f"\nWhat the fails have in common: venire failures {name} --run {run}{flags}")
    say(f"All of them: venire outcomes --verdict fail --run {run}{flags}")


def one_line(text: str, most: int = 200) -> str:
    line = " ".join(text[: 10 * most].split())
    return line if len(line) <= most else f"{line[: most - 1]}…"
