"""Turns the two sides of a comparison into runs, and compares those."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from venire.budget import to_nanos
from venire.core import SetupError
from venire.evidence.reports.compared_runs import (
    compare_runs,
    compare_stored,
    shared_evaluators,
)
from venire.evidence.reports.comparison import Comparison
from venire.evidence.reports.pairing import PairedOn, RowKeys, aligned, keys_of, pairing_of
from venire.judges import Record, Unit
from venire.pipeline import Options
from venire.pipeline.scoring.estimate import estimate
from venire.pipeline.scoring.recording import RunOptions
from venire.pipeline.scoring.summary import Summary
from venire.plan import Plan
from venire.sources import Item, read_records
from venire.sources.columns import with_named_columns
from venire.sources.hints import map_hint
from venire.sources.locations import is_stored, permitted
from venire.store import Store
from venire.store.judging.runs import StoredRun, find_run, list_runs
from venire.store.store import store_exists

ROW_NUMBERS = (
    "A and B have other prompts under the same ids, so the ids are taken for row numbers. If they "
    "do name the same cases, {hint} pairs them. A stored run must have been scored with that."
)

Scorer = Callable[[Plan, Options, Iterable[Item], RunOptions], Summary]


class Rows(NamedTuple):
    """A side that the caller has read."""

    name: str
    items: Sequence[Item]


class Compared(NamedTuple):
    comparison: Comparison | None  # None after an interruption
    summaries: list[Summary]  # of the trials
    runs: Sequence[StoredRun] = ()  # A and B
    keyed_on: PairedOn | None = None  # for `regressed_rows`: None if `case` holds the pairing


class _Log:
    """A side that is yet to be judged. It is read more than once, so a pipe is kept in memory."""

    def __init__(self, source: str | Rows, mapping: Mapping[str, str], units: frozenset[Unit]):
        self.paired_on: PairedOn | None = None
        self._units = units
        self._kept: Sequence[Item] | None = None
        if isinstance(source, Rows):
            self.name, self._kept = source
            return
        self.name = source
        self._read = partial(read_records, [source], mapping, units=units)
        if not is_stored(source):
            self._kept = list(self._read())

    def __iter__(self) -> Iterator[Item]:
        items = self._read() if self._kept is None else self._kept
        return (aligned(it, self.paired_on) if isinstance(it, Record) else it for it in items)

    def row_keys(self) -> set[RowKeys]:
        return {keys_of(it) for it in self if isinstance(it, Record) and it.unit in self._units}


def narrowed_plan(plan: Plan, evaluator: str | None) -> Plan:
    """With only this evaluator, or this checklist's criteria."""
    chosen = tuple(it for it in plan.evaluators if evaluator in (None, it.id, it.account))
    if not chosen:
        known = ", ".join(it.id for it in plan.evaluators)
        raise SetupError(f"No evaluator has the id `{evaluator}`; choose one of {known}.")
    return replace(plan, evaluators=chosen)


def compare_sides(
    plan: Plan,
    options: Options,
    sides: Mapping[str, str | Rows],
    mapping: Mapping[str, str],
    max_drop: float | None,
    score: Scorer,
    warn: Callable[[str], None],
) -> Compared:
    """`sides` give "a" and "b", each as rows, or the name of a file or a run."""
    sides = {
        side: permitted([it], plan.hosts)[0] if isinstance(it, str) else it
        for side, it in sides.items()
    }
    runs = _stored_runs(plan, sides)
    configured = {it.id: it.version for it in plan.evaluators if it.sample_rate}
    names = shared_evaluators(list(runs.values()), configured)
    plan = replace(plan, evaluators=tuple(it for it in plan.evaluators if it.id in names))
    mapping = with_named_columns(mapping, plan.metadata_keys)
    logs = {side: _Log(it, mapping, plan.units) for side, it in sides.items() if side not in runs}
    row_numbers = ROW_NUMBERS.format(hint=map_hint(case="id"))
    pairing = None if runs else pairing_of(logs["a"].row_keys(), logs["b"].row_keys())
    if pairing:
        logs["a"].paired_on = logs["b"].paired_on = pairing.on
        if pairing.row_numbers:
            warn(row_numbers)
    summaries = _judge(plan, options, list(logs.values()), score)
    if any(summary.interrupted for summary in summaries):
        return Compared(None, summaries)
    with Store(plan.store) as store, store.reading() as db:
        trials = zip(reversed(logs), reversed(summaries), strict=False)
        both = runs | {side: find_run(db, summary.run.id) for side, summary in trials}
        a, b = both["a"], both["b"]
        if pairing:
            both = {"a": a, "b": b}
            found = compare_runs(db, both, names, pairing, is_aligned=True, max_drop=max_drop)
        elif (found := compare_stored(db, a, b, max_drop, names)).row_numbers:
            warn(row_numbers)
    results = [each for summary in summaries for each in summary.evaluators.items()]
    found = structs.replace(
        found,
        spent_usd=sum(map(_spent, summaries)),
        capped=any("budget" in it.causes for _, it in results),
        stopped={name: it.stopped for name, it in results if it.stopped},
    )
    return Compared(found, summaries, (a, b), None if pairing else found.paired_on)


def _stored_runs(plan: Plan, sides: Mapping[str, str | Rows]) -> dict[str, StoredRun]:
    """A file comes before a run of the same name."""
    named = {side: it for side, it in sides.items() if isinstance(it, str)}
    wanted = {side: it for side, it in named.items() if it != "-" and not Path(it).exists()}
    if not (wanted and store_exists(plan.store)):
        return {}
    with Store(plan.store) as store, store.reading() as db:
        known = {name for run in list_runs(db) for name in (run.id, run.name)}
        return {side: find_run(db, name) for side, name in wanted.items() if name in known}


def _judge(plan: Plan, options: Options, logs: Sequence[_Log], score: Scorer) -> list[Summary]:
    """One trial for each log, after one of both together if a cap might stop the judging.

    Otherwise A could use the cap up. Together they stop at the same case, and each side's own
    trial then reuses those verdicts.
    """
    summaries: list[Summary] = []
    if len(logs) > 1 and _may_reach_a_cap(plan, options, chain(*logs)):
        both = score(plan, options, chain(*logs), RunOptions(trial=True, listed=False))
        summaries.append(both)
        options = replace(_with_what_is_left(options, both), retry_failed=False)
        if any(both.evaluators[it.id].covers < it.sample_rate for it in plan.evaluators):
            options = replace(options, run_cap=0)
    for log in logs:
        if not any(summary.interrupted for summary in summaries):
            run = RunOptions(source=log.name, trial=True)
            summaries.append(score(plan, options, log, run))
            options = _with_what_is_left(options, summaries[-1])
    return summaries


def _may_reach_a_cap(plan: Plan, options: Options, items: Iterable[Item]) -> bool:
    if not any(it.judge.seats for it in plan.evaluators):
        return False
    forecasts = estimate(plan, options, items).evaluators.values()
    worst = sum(it.worst_usd for it in forecasts)
    return any(it.cap_left_usd is not None and it.cap_left_usd < worst for it in forecasts)


def _with_what_is_left(options: Options, summary: Summary) -> Options:
    if options.run_cap is None:
        return options
    return replace(options, run_cap=max(0, options.run_cap - to_nanos(_spent(summary))))


def _spent(summary: Summary) -> float:
    return sum(result.spent_usd for result in summary.evaluators.values())
