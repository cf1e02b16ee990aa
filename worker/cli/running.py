"""Runs the pipeline in a terminal: the event loop, Ctrl-C and progress."""

import gc
import signal
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from threading import current_thread, main_thread
from typing import TypeVar

import anyio

from venire import progress
from venire.budget import format_usd, to_nanos, to_usd
from venire.cli.output import warn
from venire.cli.printing.summary import announce_new_readings, announce_waves
from venire.outcome import Outcome
from venire.pipeline import Options, Pipeline
from venire.pipeline.scoring.estimate import require_batch_api
from venire.pipeline.scoring.recording import RunOptions
from venire.pipeline.scoring.scoring import Scoring, score
from venire.pipeline.scoring.selector import Input
from venire.pipeline.scoring.summary import Summary
from venire.plan import Plan
from venire.store import Store

T = TypeVar("T")


def run_async(main: Callable[[], Awaitable[T]]) -> T:
    # Imported objects live until exit, so the garbage collector can skip them.
    gc.freeze()
    return anyio.run(main, backend_options={"use_uvloop": sys.platform != "win32"})


def run_options(concurrency: int, max_usd: float | None, retry_failed: bool) -> Options:
    run_cap = None if max_usd is None else to_nanos(max_usd)
    return Options(concurrency=concurrency, run_cap=run_cap, retry_failed=retry_failed)


def score_items(
    plan: Plan,
    options: Options,
    items: Iterable[Input],
    export: Callable[[Iterable[Outcome]], object] | None = None,
    *,
    run: RunOptions | None = None,
    batch: bool = False,
) -> Summary:
    """`score`, with progress and Ctrl-C."""

    async def watch(scoring: Scoring) -> None:
        if scoring.replaces_old_readings:
            announce_new_readings(scoring.estimate())
        if batch:
            announce_waves(scoring.estimate())
        async with anyio.create_task_group() as tasks:
            if sys.platform != "win32":
                tasks.start_soon(_stop_on_signals, scoring)
            if sys.stderr.isatty() and scoring.total:
                tasks.start_soon(_report_progress, scoring)

    if batch:
        require_batch_api(plan)
    with Store(plan.store, options.clock) as store:
        pipeline = Pipeline(plan, store, options)
        rows = _interruptible(items)
        return run_async(
            lambda: score(
                pipeline, rows, run=run, batch=batch, export=export, watch=watch, notify=warn
            )
        )


def _interruptible(items: Iterable[Input]) -> Iterator[Input]:
    """Lets Ctrl-C end a blocked read. asyncio's own handler would wait for the next await."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or current_thread() is not main_thread():
        yield from items
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield from items
    finally:
        signal.signal(signal.SIGINT, handler)


def collect_batches(plan: Plan) -> list[str]:
    """Collect the batches that have ended. Returns the problems of those still open."""
    from venire.pipeline.batch.tracker import BatchTracker

    async def poll(pipeline: Pipeline) -> list[str]:
        async with pipeline.running():
            tracker = BatchTracker(pipeline, warn)
            await tracker.poll()
            return [why for name in tracker.pending if (why := tracker.problem(name))]

    with Store(plan.store) as store:
        pipeline = Pipeline(plan, store, Options())
        return run_async(lambda: poll(pipeline))


async def _stop_on_signals(scoring: Scoring) -> None:
    stops = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        stops.append(signal.SIGHUP)
    with anyio.open_signal_receiver(*stops) as signals:
        async for received in signals:
            if received == signal.SIGHUP:  # the terminal has gone, and may say so twice
                scoring.interrupt()
            elif scoring.interrupted:
                scoring.cancel_scope.cancel()
            else:
                warn("Finishing the calls in flight. Press Ctrl-C again to give them up.")
                scoring.interrupt()


async def _report_progress(scoring: Scoring) -> None:
    with progress.task("Judging", scoring.total) as task:
        while True:
            await anyio.sleep(0.25)
            task.done, task.note = scoring.done, format_usd(to_usd(scoring.spent))
