"""The object that users hold."""

import asyncio
import logging
import math
import os
import weakref
from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from venire.api.dispatcher import Dispatcher
from venire.api.frames import DataFrame, as_frame
from venire.api.judging import Caller
from venire.api.reading import File, Row, SingleReader, read_items, snapshot
from venire.api.run import Records, Run, RunTask, Source
from venire.api.runtime import Task, overridden
from venire.budget import Nanos, to_nanos
from venire.config import load_config, parse_config
from venire.config.load import DEFAULT_NAME
from venire.core import SetupError
from venire.evidence.gate import FailUnder, as_floors, require_rated
from venire.evidence.stats.stopping import Precision
from venire.judges import Record
from venire.outcome import Outcome
from venire.pipeline import Options
from venire.pipeline.scoring.estimate import CostEstimate, estimate, require_batch_api
from venire.pipeline.scoring.listing import ListedRun, listed_runs, remove_named_run
from venire.pipeline.scoring.recording import RunOptions
from venire.plan import Evaluator, Postgres
from venire.sources.columns import with_named_columns
from venire.sources.hints import python_hints
from venire.sources.locations import name_of, permitted
from venire.sources.raw_rows import RawRows
from venire.store import Store

if TYPE_CHECKING:
    import httpx

    from venire.api.comparing import Comparer
    from venire.evidence.reports.comparison import Comparison
    from venire.evidence.reports.report import Reports

log = logging.getLogger("venire")

CheckFunction = Callable[..., bool | tuple[bool, str | None]]


class ReportOptions(TypedDict, total=False):
    """Those of `venire report`. `since` and `until` may also be dates or times."""

    evaluator: str | None
    run: str | None
    since: str | date | None
    until: str | date | None
    by: str | Sequence[str] | None
    model: str | None
    tag: str | None
    k: int | None
    eval_ver: str | None


class Venire:
    """Evaluators, under the same store, caps and egress gate as the command line.

    Making one only validates: it reads no key and opens no store. Any thread or event loop may
    use it.

    config: the path of a file, or a dict of what one would hold.
    checks: your own functions of a `Record`, by evaluator id.
    store: a SQLite file in place of the configured store. The daily caps count within a store.
    mapping: where a field is in your dicts, as in `{"response": "data.answer"}`.
    concurrency: the most calls in flight at an endpoint, over all of this object's work.
    retry_failed: ask again even where the same failure is likely.
    environ: where the variables that the configuration names are looked up.
    transport: carries the calls in place of the network.
    """

    def __init__(
        self,
        config: File | Mapping[str, Any] = DEFAULT_NAME,
        *,
        checks: Mapping[str, CheckFunction] | None = None,
        store: File | None = None,
        mapping: Mapping[str, str] | None = None,
        concurrency: int = 32,
        retry_failed: bool = False,
        environ: Mapping[str, str] = os.environ,
        transport: "httpx.AsyncBaseTransport | None" = None,
    ) -> None:
        if not isinstance(concurrency, int) or concurrency < 1:
            raise SetupError("`concurrency` must be a whole number, 1 or more.")
        file = None if store is None else Path(store).absolute()
        if isinstance(config, Mapping):
            here = Path.cwd()
            loaded = parse_config(config, base_dir=here, store=file, environ=environ, checks=checks)
        else:
            loaded = load_config(Path(config), store=file, environ=environ, checks=checks)
        if not loaded.plan.evaluators:
            raise SetupError("The configuration has no `evals.evaluators`. Add one.")
        for warning in loaded.warnings:
            log.warning("%s", warning, extra={"action": "config_warning"})
        self._validation = loaded.settings.evals.validation
        self._plan = plan = loaded.plan
        if isinstance(plan.store, Postgres):
            self._plan = replace(plan, store=replace(plan.store, environ=environ))
        self._options = Options(
            concurrency=concurrency, retry_failed=retry_failed, transport=transport, environ=environ
        )
        self._mapping = with_named_columns(mapping or {}, plan.metadata_keys)
        self._reader = SingleReader(self._mapping, plan.units)
        self._dispatcher = Dispatcher(self._plan, self._options)
        weakref.finalize(self, self._dispatcher.close)

    @property
    def evaluators(self) -> tuple[str, ...]:
        """Their ids, in the order of the configuration."""
        return tuple(evaluator.id for evaluator in self._plan.evaluators)

    def score(
        self,
        records: Records,
        *,
        max_usd: float | None = None,
        batch: bool = False,
        run: str | None = None,
        trial: bool = False,
        precision: float | None = None,
        fail_under: FailUnder = None,
    ) -> Run:
        """Sample and judge dicts, Records, a frame or a log. `max_usd` caps this run alone.

        `batch` uses the providers' batch APIs: half the price, but it can take hours.
        `run` names the run, and a `trial` stays out of reports, drift and alerts.
        With a `precision`, such as 0.02, it stops paying once each rate is known that closely.
        `fail_under` is a floor, or floors by id, for the summary's `exit_status`.
        Nothing happens until you loop over the run or ask for its summary.
        """
        records, floors = self._source(records), as_floors(fail_under)
        require_rated(floors, [it.id for it in self._plan.evaluators if it.gives_pass_rate])
        if batch:
            require_batch_api(self._plan)
        source = name_of(os.fspath(records)) if isinstance(records, str | os.PathLike) else "Python"
        recorded = RunOptions(
            run, source, trial, RawRows(), precision=_precision(precision), floors=floors
        )
        task = RunTask(_run_cap(max_usd), batch, recorded)
        return Run(task, self._start, records, self._mapping, self._plan.units)

    async def compare(
        self,
        a: Records | Run,
        b: Records | Run,
        *,
        max_drop: float | None = None,
        evaluator: str | None = None,
        max_usd: float | None = None,
    ) -> "Comparison":
        """Whether B passes less often than A. A side is records, a `Run`, or a run's id or name.

        Records are judged first, as trials. Cancelling it sends nothing more.
        """
        comparer = self._comparer(max_drop, evaluator, max_usd)
        sides = _side(a), _side(b)
        try:
            return await asyncio.to_thread(comparer.run, *[await _collected(it) for it in sides])
        finally:
            comparer.stop()

    def compare_sync(
        self,
        a: Records | Run,
        b: Records | Run,
        *,
        max_drop: float | None = None,
        evaluator: str | None = None,
        max_usd: float | None = None,
    ) -> "Comparison":
        """`compare` for code that does not await."""
        return self._comparer(max_drop, evaluator, max_usd).run(_side(a), _side(b))

    async def report(self, **options: Unpack[ReportOptions]) -> "Reports":
        """Each evaluator's figures over the stored traffic, or over one `run`. Nothing is sent."""
        return await asyncio.to_thread(self.report_sync, **options)

    def report_sync(self, **options: Unpack[ReportOptions]) -> "Reports":
        """`report` for code that does not await."""
        from venire.evidence.reports.evaluators import chosen_evaluators
        from venire.evidence.reports.report import build_report, report_query

        if unknown := options.keys() - ReportOptions.__optional_keys__:
            raise TypeError(f"`report` has no argument `{min(unknown)}`.")
        since, until = _as_text(options.get("since")), _as_text(options.get("until"))
        by = [kind] if isinstance(kind := options.get("by"), str) else kind
        filters = since, until, options.get("model"), options.get("tag"), by, options.get("k")
        chosen = options.get("evaluator"), options.get("eval_ver"), options.get("run")
        with self._store() as store, store.reading() as db:
            query = report_query(db.now, *filters)
            evaluators = chosen_evaluators(db, self._plan.evaluators, *chosen)
            return build_report(db, evaluators, query, self._validation)

    def _comparer(
        self, max_drop: float | None, evaluator: str | None, max_usd: float | None
    ) -> "Comparer":
        from venire.api.comparing import Comparer
        from venire.pipeline.scoring.comparing import narrowed_plan

        plan, options = overridden(self._plan, replace(self._options, run_cap=_run_cap(max_usd)))
        plan = narrowed_plan(plan, evaluator)
        return Comparer(plan, options, self._mapping, max_drop, self._start)

    def runs(self) -> list[ListedRun]:
        """The stored runs, oldest first."""
        with self._store() as store, store.reading() as db:
            return listed_runs(db)

    def remove_run(self, run: str) -> None:
        """Take the run with this id or name out of every figure. Its votes and labels are kept."""
        with self._store() as store, store.writing() as db:
            remove_named_run(db, run)

    def _store(self) -> Store:
        plan, options = overridden(self._plan, self._options)
        return Store(plan.store, options.clock)

    def estimate(
        self,
        records: Iterable[Row] | File | DataFrame,
        *,
        max_usd: float | None = None,
        batch: bool = False,
        precision: float | None = None,
    ) -> CostEstimate:
        """A dry run: what `score` would cost. It needs no key, and sends nothing."""
        source = self._source(records)
        if not isinstance(source, Iterable | os.PathLike):
            raise SetupError("`estimate` takes no async iterable. Collect the records in a list.")
        plan, options = overridden(self._plan, replace(self._options, run_cap=_run_cap(max_usd)))
        with python_hints():
            items = read_items(source, self._mapping, plan.units)
            return estimate(plan, options, items, batch=batch, precision=_precision(precision))

    async def judge(self, record: Row, evaluator: str | None = None) -> Outcome:
        """Judge this record, sampled or not. Name the evaluator if there are several."""
        caller: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._submit(record, evaluator, caller)
        return await caller

    def judge_sync(self, record: Row, evaluator: str | None = None) -> Outcome:
        """`judge` for code that does not await. It works inside a running loop too."""
        caller: Future[Outcome] = Future()
        self._submit(record, evaluator, caller)
        return caller.result()

    def close(self) -> None:
        """Close the connections and the store. Runs under way go on; later calls open them anew."""
        for ended in self._dispatcher.close():
            ended.wait_sync()

    async def aclose(self) -> None:
        for ended in self._dispatcher.close():
            await ended.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _source(self, records: Records) -> Source:
        source = _checked(records)
        return permitted([source], self._plan.hosts)[0] if isinstance(source, str) else source

    def _start(self, task: Task) -> None:
        """A method of this object, so that a `Run` keeps it alive."""
        self._dispatcher.start(task)

    def _submit(self, row: Row, name: str | None, caller: Caller) -> None:
        evaluator = self._choose(name)
        self._dispatcher.submit(evaluator.id, self._reader.read(row, evaluator.unit), caller)

    def _choose(self, name: str | None) -> Evaluator:
        active = [evaluator for evaluator in self._plan.evaluators if evaluator.sample_rate]
        chosen = [evaluator for evaluator in active if name in (None, evaluator.id)]
        if len(chosen) == 1:
            return chosen[0]
        if not active or name in self.evaluators:
            raise SetupError(f"{name or 'Every evaluator'} has `sample_rate: 0`. Raise that.")
        fault = f"No evaluator has the id `{name}`" if name else "There are several evaluators"
        raise SetupError(f"{fault}. Name one of {', '.join(e.id for e in active)}.")


def _checked(given: Records) -> Source:
    records: Source = as_frame(given)
    if isinstance(records, Mapping | Record):
        raise SetupError("This takes many records. Put this one in a list, or use `judge`.")
    if not isinstance(records, Iterable | AsyncIterable | os.PathLike):
        raise SetupError("This takes an iterable or async iterable of records, or a path.")
    return records


def _side(given: Records | Run) -> Source | Run:
    return given if isinstance(given, Run) else _checked(given)


async def _collected(side: Source | Run) -> object:
    """What a thread can read."""
    if isinstance(side, Run):
        return (await side.summary()).run.id
    return [snapshot(row) async for row in side] if isinstance(side, AsyncIterable) else side


def _as_text(when: str | date | None) -> str | None:
    return when.isoformat() if isinstance(when, date) else when


def _precision(within: float | None) -> Precision | None:
    return None if within is None else Precision(within)


def _run_cap(max_usd: float | None) -> Nanos | None:
    if max_usd is not None and not 0 <= max_usd < math.inf:
        raise SetupError("`max_usd` must be a finite amount, 0 or more.")
    return None if max_usd is None else to_nanos(max_usd)
