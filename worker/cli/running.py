"""Runs the pipeline in a terminal: the event loop, Ctrl-C and the progress bar."""

import gc
import signal
import sys
from collections.abc import Awaitable, Callable, Iterable
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TypeVar

import anyio

from venire.budget import format_usd, to_nanos, to_usd
from venire.cli.output import warn
from venire.cli.printing.summary import announce_waves
from venire.core import SetupError
from venire.outcome import Outcome
from venire.pipeline import Options, Pipeline
from venire.pipeline.scoring.estimate import Estimate, Estimator
from venire.pipeline.scoring.sampler import Input
from venire.pipeline.scoring.scoring import Scoring
from venire.pipeline.scoring.spool import RunSpool
from venire.pipeline.scoring.summary import Summary
from venire.plan import Plan
from venire.store import Store
from venire.transports.providers import BATCH_APIS

T = TypeVar("T")


def run_async(main: Callable[[], Awaitable[T]]) -> T:
    # What has been imported stays; the collector need not keep walking it.
    gc.freeze()
    gc.set_threshold(20_000)
    return anyio.run(main, backend_options={"use_uvloop": sys.platform != "win32"})


def run_options(concurrency: int, max_usd: float | None, retry_failed: bool) -> Options:
    run_cap = None if max_usd is None else to_nanos(max_usd)
    return Options(concurrency=concurrency, run_cap=run_cap, retry_failed=retry_failed)


def check_batch_apis(plan: Plan) -> None:
    """Whoever asks for half the price must not pay all of it for every call."""
    providers = {s.provider for e in plan.evaluators if e.sample_rate for s in e.judge.seats}
    if providers and providers.isdisjoint(BATCH_APIS):
        raise SetupError(
            f"No seat has a batch API: only these values of `provider` do: {', '.join(BATCH_APIS)}."
            " Leave out --batch to make the calls live, at full price."
        )


def estimate_items(
    plan: Plan, options: Options, items: Iterable[Input], *, batch: bool
) -> Estimate:
    """A dry run makes no store, and connects to none."""
    local = isinstance(plan.store, Path) and plan.store.exists()
    with (
        Store(plan.store) if local else nullcontext() as store,
        closing(RunSpool(keep_outcomes=False)) as spool,
    ):
        return Estimator(plan, store, spool, options, batch=batch).estimate(items)


def score_items(
    plan: Plan,
    options: Options,
    items: Iterable[Input],
    on_outcomes: Callable[[Iterable[Outcome]], object] | None = None,
    *,
    batch: bool = False,
) -> Summary:
    """`on_outcomes` gets this input's outcomes, in its order, once the judging is over."""
    with (
        Store(plan.store, options.clock) as store,
        closing(RunSpool(keep_outcomes=on_outcomes is not None)) as spool,
    ):
        pipeline = Pipeline(plan, store, options)
        scoring = Scoring(pipeline, spool, batch=batch, notify=warn)
        scoring.read(items)
        if batch:
            estimator = Estimator(plan, store, spool, options, batch=True)
            announce_waves(estimator.of_survey(scoring.survey))
        run_async(lambda: _judge(pipeline, scoring))
        summary = scoring.summary()
        if on_outcomes:
            on_outcomes(spool.outcomes())
        return summary


def collect_batches(plan: Plan) -> list[str]:
    """Take in those that have ended. Returns what is wrong with any of the others."""
    from venire.pipeline.batch.tracker import BatchTracker

    async def poll(pipeline: Pipeline) -> list[str]:
        async with pipeline.running():
            tracker = BatchTracker(pipeline, warn)
            await tracker.poll()
            return [why for name in tracker.pending if (why := tracker.problem(name))]

    with Store(plan.store) as store:
        pipeline = Pipeline(plan, store, Options())
        return run_async(lambda: poll(pipeline))


async def _judge(pipeline: Pipeline, scoring: Scoring) -> None:
    async with pipeline.running(), anyio.create_task_group() as tasks:
        if sys.platform != "win32":
            tasks.start_soon(_stop_on_signals, scoring, tasks.cancel_scope)
        if sys.stderr.isatty() and scoring.total:
            tasks.start_soon(_show_progress, scoring)
        await scoring.judge()
        tasks.cancel_scope.cancel()


async def _stop_on_signals(scoring: Scoring, everything: anyio.CancelScope) -> None:
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async for _ in signals:
            if scoring.interrupted:
                everything.cancel()
            else:
                warn("Finishing the calls in flight. Press Ctrl-C again to give them up.")
                scoring.interrupt()


async def _show_progress(scoring: Scoring) -> None:
    await anyio.sleep(0.3)  # the first calls go out before the slow import
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = ("Judging", BarColumn(), MofNCompleteColumn(), "{task.description}")
    with Progress(
        *columns,
        TimeRemainingColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
    ) as progress:
        bar = progress.add_task("", total=scoring.total)
        while True:
            spent = format_usd(to_usd(scoring.spent))
            progress.update(bar, completed=scoring.done, description=spent, refresh=True)
            await anyio.sleep(0.25)
