"""One input being scored, as its caller sees it."""

import asyncio
import sqlite3
from collections import deque
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sized,
)
from contextvars import copy_context
from dataclasses import replace
from os import PathLike
from threading import Thread
from typing import Any

from venire.api.frames import DataFrame, Frame
from venire.api.reading import File, Row, read_all, snapshot
from venire.api.runtime import Runtime, Stopped, Task
from venire.budget import Nanos
from venire.core import SetupError
from venire.judges import Unit
from venire.outcome import Outcome
from venire.pipeline.bulk_queue import QUEUED, BulkQueue
from venire.pipeline.scoring.recording import RunOptions
from venire.pipeline.scoring.scoring import Scoring, score
from venire.pipeline.scoring.selector import Input
from venire.pipeline.scoring.summary import Summary
from venire.plan import Plan
from venire.store import Store
from venire.store.judging.runs import find_run

Records = Iterable[Row] | AsyncIterable[Row] | File | DataFrame
Source = Iterable[Row] | AsyncIterable[Row] | File  # with a frame as its rows

_THREAD_BOUND = (
    "Venire reads an iterator on another thread while you loop over outcomes. Open the "
    "connection inside your generator, pass a list, or call `summary_sync()` without looping."
)


class RunTask(Task):
    """The runtime's side of a `Run`: items come in by one queue, and outcomes go out by another."""

    plan: Plan  # once it has begun

    def __init__(self, run_cap: Nanos | None, batch: bool, recorded: RunOptions) -> None:
        self.recorded = recorded
        super().__init__()
        self.inbox: BulkQueue[Input] = BulkQueue(QUEUED)
        self.outbox: BulkQueue[Outcome] = BulkQueue(QUEUED)
        self.batch = batch
        self.streaming = False
        self.only: set[str] | None = None  # the ids of the evaluators to run, if not all
        self.retry_failed = True  # where the runtime's options ask for that
        self.summary: Summary | None = None
        self.error: BaseException | None = None
        self._run_cap = run_cap

    async def run(self, runtime: Runtime) -> None:
        plan, retry_failed = runtime.plan, runtime.options.retry_failed and self.retry_failed
        if (only := self.only) is not None:
            plan = replace(plan, evaluators=tuple(it for it in plan.evaluators if it.id in only))
        options = replace(runtime.options, run_cap=self._run_cap, retry_failed=retry_failed)
        self.plan = plan
        with runtime.pipeline(plan, options) as pipeline:
            self.summary = summary = await score(
                pipeline,
                self.inbox,
                run=self.recorded,
                batch=self.batch,
                streaming=self.streaming,
                fail_fast=True,
                on_outcomes=self.outbox.put,
                watch=self._interrupt_when_stopped,
            )
        if self.inbox.error:
            raise self.inbox.error
        for name, result in summary.evaluators.items():
            if result.stopped:
                raise Stopped(f"{name} stopped. {result.stopped}")
        if summary.unreadable and not summary.read and not summary.interrupted:
            first = summary.unreadable_lines[0]
            raise SetupError(f"No record could be read. {first.place}: {first.why}")

    def finish(self, error: BaseException | None) -> None:
        self.error = error
        self.inbox.close()
        self.outbox.close()

    async def _interrupt_when_stopped(self, scoring: Scoring) -> None:
        if not self.stopping.is_set():
            await self.stopping.wait()
        scoring.interrupt()
        self.outbox.close()


class Run:
    """Loop over it, with `for` or `async for`, for each outcome once it is stored.

    Leaving the loop ends the run: nothing more is sent, and the calls in flight are kept.
    """

    def __init__(
        self,
        task: RunTask,
        start: Callable[[Task], object],
        records: Source,
        mapping: Mapping[str, str],
        units: frozenset[Unit],
    ) -> None:
        self._task = task
        self._start_task = start
        self._records = records
        self._mapping, self._units = mapping, units
        self._pump: asyncio.Task[None] | None = None
        self._started = self._reported = False

    def __iter__(self) -> Iterator[Outcome]:
        source = sync_records(self._records)
        self._start(looped=True)
        self._read_in_thread(source)
        try:
            while outcomes := self._task.outbox.take_sync():
                yield from outcomes
        finally:
            self._task.stopping.set()
        self._task.ended.wait_sync()
        self._raise_any()

    def __aiter__(self) -> AsyncIterator[Outcome]:
        self._start_async(looped=True)
        return _Outcomes(self)

    async def summary(self) -> Summary:
        """After a loop, its summary. Without one, scores the whole input first."""
        if self._started:
            self._end_open_loop()
        else:
            self._start_async(looped=False)
        try:
            await self._task.ended.wait()
        finally:
            self._stop()
        return self._summary()

    def summary_sync(self) -> Summary:
        """`summary` for code that does not await. It works inside a running loop too."""
        if self._started:
            self._end_open_loop()
        else:
            source = sync_records(self._records)
            self._start(looped=False)
            _read(source, self._mapping, self._units, self._task)
        try:
            self._task.ended.wait_sync()
        finally:
            self._task.stopping.set()
        return self._summary()

    def to_frame(self) -> Any:
        """The frame that was scored, with columns such as `ID.pass` for each evaluator.

        Like `summary_sync`, it scores the whole input first, unless that has been done.
        """
        from venire.api.joining import outcome_columns

        if not isinstance(frame := self._records, Frame):
            raise SetupError("`to_frame` is for the run of a pandas or polars frame.")
        run_id, plan = self.summary_sync().run.id, self._task.plan
        with Store(plan.store) as store, store.reading() as db:
            columns = outcome_columns(db, find_run(db, run_id), frame, self._mapping, plan)
        return frame.with_columns(columns)

    def _start(self, *, looped: bool) -> None:
        if self._started:
            raise SetupError("A run can be looped over once. Call `score` again; that is free.")
        task = self._task
        reads_first = task.batch or task.recorded.precision
        task.streaming = looped and not (reads_first or isinstance(self._records, Sized | PathLike))
        self._start_task(task)
        self._started = True
        if not looped:
            task.outbox.close()

    def _start_async(self, *, looped: bool) -> None:
        loop, records = asyncio.get_running_loop(), self._records
        self._start(looped=looped)
        if isinstance(records, AsyncIterable):
            rows: BulkQueue[object] = BulkQueue(QUEUED)
            self._pump = loop.create_task(_pump(records, rows, self._task))
            self._pump.add_done_callback(lambda _: rows.close())
            self._read_in_thread(_drained(rows))
        else:
            self._read_in_thread(records)

    def _read_in_thread(self, source: Iterable[object] | File) -> None:
        """A source that blocks must hold up neither the caller's loop nor the outcomes."""
        arguments = (_read, source, self._mapping, self._units, self._task, True)
        Thread(target=copy_context().run, args=arguments, name="venire-input", daemon=True).start()

    def _end_open_loop(self) -> None:
        """The run would wait for ever for a loop that takes no more outcomes."""
        if not self._task.outbox.closed:
            self._stop()

    def _stop(self) -> None:
        self._task.stopping.set()
        if (pump := self._pump) and not pump.done() and not pump.get_loop().is_closed():
            pump.get_loop().call_soon_threadsafe(pump.cancel)

    def _raise_any(self) -> None:
        """An error is raised once, and after that only if there is no summary to give."""
        if self._task.error and not (self._reported and self._task.summary):
            self._reported = True
            raise self._task.error

    def _summary(self) -> Summary:
        self._raise_any()
        assert self._task.summary
        return self._task.summary


class _Outcomes:
    """Not an async generator: a dropped one is closed only later, and would spend until then."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._ready: deque[Outcome] = deque()

    def __aiter__(self) -> "_Outcomes":
        return self

    async def __anext__(self) -> Outcome:
        if not self._ready:
            try:
                self._ready += await self._run._task.outbox.take()
            except asyncio.CancelledError:
                self._run._stop()
                raise
        if self._ready:
            return self._ready.popleft()
        await self.aclose()
        self._run._raise_any()
        raise StopAsyncIteration

    async def aclose(self) -> None:
        self._run._stop()
        await self._run._task.ended.wait()

    def __del__(self) -> None:
        self._run._stop()


def sync_records(records: Source) -> Iterable[Row] | File:
    if not isinstance(records, Iterable | PathLike):
        raise SetupError("These records are async. Use `async for`, or `await run.summary()`.")
    return records


def _read(
    source: Iterable[object] | File,
    mapping: Mapping[str, str],
    units: frozenset[Unit],
    task: RunTask,
    in_thread: bool = False,
) -> None:
    inbox = task.inbox
    try:
        read_all(source, mapping, units, inbox.put_sync, task.recorded.raw)
    except BaseException as error:
        if in_thread and isinstance(error, sqlite3.ProgrammingError):
            error.add_note(_THREAD_BOUND)
        inbox.close(error)
    else:
        inbox.close()


async def _pump(records: AsyncIterable[Row], rows: BulkQueue[object], task: RunTask) -> None:
    """Moves rows from the caller's event loop to the thread that parses them."""
    try:
        async for row in records:
            if task.inbox.closed or not await rows.put([snapshot(row)]):
                return
    except asyncio.CancelledError:
        task.stopping.set()
        raise
    except Exception as error:
        rows.close(error)


def _drained(rows: BulkQueue[object]) -> Iterator[object]:
    while taken := rows.take_sync():
        yield from taken
    if rows.error:
        raise rows.error
