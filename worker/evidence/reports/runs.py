"""What became of each row of the runs that a report covers."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, Self

import msgspec

from venire.store.judging.runs import StoredRun

_MOST_NAMED = 7


class RunRows(msgspec.Struct, frozen=True, kw_only=True):
    """One run's rows under one evaluator. Each row read is in one of the four counts after it."""

    id: str
    name: str | None
    state: Literal["finished", "unfinished"]
    cut_off: bool  # an unknown number of its rows is missing
    unreadable: int
    read: int
    skipped: dict[str, int]
    not_sampled: int
    not_reached: int
    outcomes: int

    @classmethod
    def of(cls, run: StoredRun, evaluator: str) -> Self:
        sample = run.samples[evaluator]
        # A run that was ended while it was reading never learnt how long its input is.
        unread = not sample.complete and (sample.streamed or not (sample.left and sample.covers))
        read, skipped = run.counts.read, dict(run.counts.skipped)
        if sample.details.get("unit", "call") != "call":  # its rows are traces or sessions
            read, skipped = sample.eligible + sum(sample.skipped.values()), {}
        for cause, count in sample.skipped.items():
            skipped[cause] = skipped.get(cause, 0) + count
        return cls(
            id=run.id,
            name=run.name,
            state="finished" if sample.finished and run.ended_at is not None else "unfinished",
            cut_off=bool(run.counts.cut_off) or unread,
            unreadable=run.counts.unreadable,
            read=read,
            skipped=skipped,
            not_sampled=sample.eligible - sample.sampled,
            not_reached=sample.left,
            outcomes=sample.done,
        )


def rows_by_fate(runs: Sequence[RunRows]) -> dict[str, int]:
    """All the rows of these runs, by what became of them, in words."""
    fates: Counter[str] = Counter()
    for run in runs:
        fates["unreadable"] += run.unreadable
        fates.update({f"skipped ({cause})": count for cause, count in run.skipped.items()})
        fates["not sampled"] += run.not_sampled
        fates["not reached"] += run.not_reached
        fates["with an outcome"] += run.outcomes
    return dict(+fates)


def titles(runs: Sequence[RunRows]) -> str:
    """The names of the latest few."""
    shown = ", ".join(run.name or run.id for run in runs[-_MOST_NAMED:])
    return shown if len(runs) <= _MOST_NAMED else f"{shown} and {len(runs) - _MOST_NAMED:,} earlier"
