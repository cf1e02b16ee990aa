"""The stored runs, as `venire runs` and the Python API show them."""

from datetime import UTC, datetime
from typing import Literal

import msgspec

from venire.store import Database
from venire.store.daemon.tool_sinks import review_scores
from venire.store.judging.reruns import remove_run
from venire.store.judging.runs import StoredRun, find_run, list_runs, runs_where


class ListedSample(msgspec.Struct, frozen=True):
    eval_ver: str
    eligible: int
    sampled: int
    left: int  # of `sampled`: those that were not reached
    covers: float
    replaced_by: str | None  # the id of a later run of the same input


class ListedRun(msgspec.Struct, frozen=True):
    id: str
    name: str | None
    state: Literal["finished", "unfinished"]  # one that is still going is unfinished too
    trial: bool
    source: str
    started_at: datetime
    read: int
    unreadable: int
    cut_off: int
    evaluators: dict[str, ListedSample]
    replacements: list[str]  # the runs in `replaced_by`, by name where they have one

    @property
    def notes(self) -> list[str]:
        replaced = [f"replaced by {run}" for run in self.replacements]
        return ["trial"] * self.trial + ["input cut off"] * bool(self.cut_off) + replaced


def listed_runs(db: Database) -> list[ListedRun]:
    """Oldest first."""
    runs = list_runs(db)
    by_number: dict[int | None, StoredRun] = {run.number: run for run in runs}
    return [_listed(run, by_number) for run in runs]


def _listed(run: StoredRun, by_number: dict[int | None, StoredRun]) -> ListedRun:
    evaluators, replacements = {}, set()
    for name, it in run.samples.items():
        later = by_number.get(it.replaced_by)
        evaluators[name] = ListedSample(
            it.eval_ver, it.eligible, it.sampled, it.left, it.covers, later.id if later else None
        )
        if later:
            replacements.add(later.name or later.id)
    started, counts = datetime.fromtimestamp(run.started_at, UTC), run.counts
    about = run.id, run.name, run.state, run.trial, run.source, started
    read = counts.read, counts.unreadable, counts.cut_off
    return ListedRun(*about, *read, evaluators, sorted(replacements))


def remove_named_run(db: Database, name: str) -> tuple[str, list[str]]:
    """Returns its id, and those of the runs that count again."""
    run = find_run(db, name)
    restored = remove_run(db, run.number)
    review_scores(db, run.number)
    return run.id, [it.id for number in restored for it in runs_where(db, "number = ?", number)]
