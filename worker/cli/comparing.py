"""Turns the two sides of a comparison into runs, and compares those."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from venire.budget import to_nanos
from venire.cli.output import warn
from venire.cli.running import score_items
from venire.core import SetupError
from venire.evidence.reports.comparison import Comparison, compare_runs, stored_pairing
from venire.evidence.reports.pairing import (
    PairedOn,
    RowKeys,
    aligned,
    are_row_numbers,
    choose_pairing,
    keys_of,
)
from venire.judges import Record, Unit
from venire.pipeline import Options
from venire.pipeline.scoring.estimate import estimate
from venire.pipeline.scoring.recording import RunOptions
from venire.pipeline.scoring.summary import Summary
from venire.plan import Plan
from venire.sources import Item, read_records
from venire.sources.columns import with_named_columns
from venire.store import Store
from venire.store.judging.runs import StoredRun, find_run, list_runs
from venire.store.store import store_exists

_NOT_PAIRED = (
    "A and B have other prompts under the same ids, so the ids are taken for row numbers. If they "
    "do name the same cases, pass --map case=id."
)
_PAIRED_IN_DOUBT = (
    "warning: A and B have other prompts or system prompts under the same ids. If the ids are only "
    "row numbers, the pairs mean nothing: compare the files instead."
)


class _Log:
    """A side that is yet to be judged. It is read more than once, so a pipe is kept in memory."""

    def __init__(self, name: str, mapping: Mapping[str, str], units: frozenset[Unit]) -> None:
        self.name = name
        self.paired_on: PairedOn | None = None
        self._units = units
        self._read = partial(read_records, [name], mapping, units=units)
        is_stored = name != "-" and (Path(name).is_file() or Path(name).is_dir())
        self._piped = None if is_stored else list(self._read())

    def __iter__(self) -> Iterator[Item]:
        items = self._read() if self._piped is None else self._piped
        return (aligned(it, self.paired_on) if isinstance(it, Record) else it for it in items)

    def row_keys(self) -> Iterator[RowKeys]:
        return (
            keys_of(item) for item in self if isinstance(item, Record) and item.unit in self._units
        )


def compare_sides(
    plan: Plan,
    options: Options,
    sides: Mapping[str, str],
    mapping: Mapping[str, str],
    max_drop: float | None,
) -> tuple[Comparison | None, list[Summary]]:
    """`sides` name a file or a run for "a" and "b". There is no comparison after Ctrl-C."""
    runs = _stored_runs(plan, sides)
    names = _shared_evaluators(plan, list(runs.values()))
    plan = replace(plan, evaluators=tuple(it for it in plan.evaluators if it.id in names))
    mapping = with_named_columns(mapping, plan.metadata_keys)
    logs = {side: _Log(it, mapping, plan.units) for side, it in sides.items() if side not in runs}
    paired_on = None
    if not runs:
        a, b = (set(log.row_keys()) for log in logs.values())
        if not (paired_on := choose_pairing(a, b)) and are_row_numbers(a, b):
            warn(_NOT_PAIRED)
        logs["a"].paired_on = logs["b"].paired_on = paired_on
    summaries = _judge(plan, options, list(logs.values()))
    if any(summary.interrupted for summary in summaries):
        return None, summaries
    with Store(plan.store) as store, store.reading() as db:
        trials = zip(reversed(logs), reversed(summaries), strict=False)
        both = runs | {side: find_run(db, summary.run.id) for side, summary in trials}
        both = dict(sorted(both.items()))
        if runs:
            paired_on, is_in_doubt = stored_pairing(db, list(both.values()), names)
            if is_in_doubt:
                warn(_PAIRED_IN_DOUBT)
        comparison = compare_runs(
            db,
            both,
            names,
            paired_on,
            is_aligned=not runs,
            max_drop=max_drop,
            spent_usd=sum(map(_spent, summaries)),
        )
    return comparison, summaries


def _stored_runs(plan: Plan, sides: Mapping[str, str]) -> dict[str, StoredRun]:
    """A file comes before a run of the same name."""
    wanted = {side: it for side, it in sides.items() if it != "-" and not Path(it).exists()}
    if not (wanted and store_exists(plan.store)):
        return {}
    with Store(plan.store) as store, store.reading() as db:
        known = {name for run in list_runs(db) for name in (run.id, run.name)}
        return {side: find_run(db, name) for side, name in wanted.items() if name in known}


def _shared_evaluators(plan: Plan, runs: Sequence[StoredRun]) -> list[str]:
    """Those that judged, or will judge, both sides at one version."""
    configured = {it.id: it.version for it in plan.evaluators if it.sample_rate}
    versions = [{name: it.eval_ver for name, it in run.samples.items() if it.rate} for run in runs]
    a, b, *_ = *versions, configured, configured
    names = [name for name in configured if name in a and name in b]
    if changed := [name for name in names if a[name] != b[name]]:
        raise SetupError(
            f"The two sides are not judged by one version of {', '.join(changed)}. Compare the "
            "files instead, or choose another --evaluator."
        )
    if runs and not names:
        raise SetupError("No evaluator has judged both sides. Compare the files instead.")
    return names


def _judge(plan: Plan, options: Options, logs: Sequence[_Log]) -> list[Summary]:
    """One trial for each log, after one of both together if a cap might stop the judging.

    Otherwise A could use the cap up. Together they stop at the same case, and each side's own
    trial then reuses those verdicts.
    """
    summaries: list[Summary] = []
    if len(logs) > 1 and _may_reach_a_cap(plan, options, chain(*logs)):
        both = score_items(plan, options, chain(*logs), run=RunOptions(trial=True, listed=False))
        summaries.append(both)
        options = replace(_with_what_is_left(options, both), retry_failed=False)
        if any(both.evaluators[it.id].covers < it.sample_rate for it in plan.evaluators):
            options = replace(options, run_cap=0)
    for log in logs:
        if not any(summary.interrupted for summary in summaries):
            run = RunOptions(source=log.name, trial=True)
            summaries.append(score_items(plan, options, log, run=run))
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
