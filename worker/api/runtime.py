"""The thread, event loop, store and provider clients behind one `Venire`.

Judging has a thread of its own, so the caller needs no event loop, and code that blocks between
two outcomes cannot make calls time out or their reservations lapse.
"""

import asyncio
import atexit
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from threading import Thread

import anyio
from anyio.from_thread import BlockingPortal

from venire.core import SetupError, VenireError
from venire.pipeline import Options, Pipeline
from venire.pipeline.bulk_queue import ThreadEvent
from venire.pipeline.pipeline import client_pool
from venire.plan import Plan
from venire.store import Store

# Replaces the plan and options of every `Venire`. `venire.testing` adds and removes one.
overrides: list[Callable[[Plan, Options], tuple[Plan, Options]]] = []

_running: set["Runtime"] = set()


class Stopped(VenireError):
    """A judge cannot go on, as with a bad key or no credit. What was paid for is kept."""


class Task(ABC):
    """A run, or one evaluator's `judge` calls."""

    def __init__(self) -> None:
        self.stopping = ThreadEvent()  # send nothing more; even a finaliser may set it
        self.ended = ThreadEvent()

    @abstractmethod
    async def run(self, runtime: "Runtime") -> None: ...

    @abstractmethod
    def finish(self, error: BaseException | None) -> None:
        """`run` has ended. Wake the callers."""

    def stop_if_idle(self) -> bool:
        """True if it is about to end."""
        return self.stopping.is_set()


class Runtime:
    """Runs tasks through a blocking portal. They share the store and the rate limits."""

    def __init__(self, plan: Plan, options: Options) -> None:
        self.plan, self.options = overridden(plan, options)
        self._pid = os.getpid()
        self._refuse_an_inherited_store()
        self._tasks: set[Task] = set()
        self._store: Store | None = None
        self._store_users = 0
        has_seats = any(e.judge.seats for e in plan.evaluators if e.sample_rate)
        self._clients = client_pool(self.options) if has_seats else None
        self._closing = False
        self._changed = asyncio.Event()
        self.ended = ThreadEvent()
        started: Future[tuple[BlockingPortal, asyncio.AbstractEventLoop]] = Future()
        _watch_for_exit_and_fork()
        Thread(target=self._main, args=[started], name="venire", daemon=True).start()
        self._portal, self._loop = started.result()
        _running.add(self)

    @property
    def is_inherited(self) -> bool:
        """A forked child has no copy of the thread."""
        return self._pid != os.getpid()

    @property
    def is_open(self) -> bool:
        return not (self._closing or self.is_inherited)

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks)

    def start(self, task: Task) -> bool:
        """False if the runtime has closed."""
        self._tasks.add(task)  # before the check, so that a `close` in between waits for it
        if self._closing:
            self._forget(task)
            return False
        self._portal.start_task_soon(self._run, task)
        return True

    def close(self) -> None:
        """Take no more tasks, and end after the last one. Does not wait, and takes no lock."""
        self._closing = True
        self._wake()

    @contextmanager
    def pipeline(self, plan: Plan, options: Options) -> Iterator[Pipeline]:
        """For a task. The store is open for as long as any task uses it."""
        store = self._store = self._store or Store(self.plan.store, self.options.clock)
        self._store_users += 1
        try:
            yield Pipeline(plan, store, options, self._clients)
        finally:
            self._store_users -= 1
            if not self._store_users:
                self._store = None
                store.close()

    def _main(self, started: Future[tuple[BlockingPortal, asyncio.AbstractEventLoop]]) -> None:
        async def serve() -> None:
            async with BlockingPortal() as portal:
                started.set_result((portal, asyncio.get_running_loop()))
                while self._tasks or not self._closing:
                    await self._changed.wait()
                    self._changed.clear()
            if self._clients:
                await self._clients.aclose()

        try:
            anyio.run(serve, backend_options={"use_uvloop": sys.platform != "win32"})
        except BaseException as error:
            if started.done():
                raise
            started.set_exception(error)
        finally:
            self._closing = True
            _running.discard(self)
            self.ended.set()

    async def _run(self, task: Task) -> None:
        failure = None
        try:
            await task.run(self)
        except BaseException as error:  # it is raised again where the caller waits
            failure = error
        if isinstance(failure, Stopped):
            self.close()  # the next call starts with new clients, and tries the provider afresh
        self._forget(task)
        task.finish(failure)
        task.ended.set()

    def _forget(self, task: Task) -> None:
        self._tasks.discard(task)
        self._wake()

    def _wake(self) -> None:
        if not self.is_inherited:
            with suppress(RuntimeError):  # the loop has ended
                self._loop.call_soon_threadsafe(self._changed.set)

    def _refuse_an_inherited_store(self) -> None:
        """SQLite would take the parent's locks for this process's own, and could lose writes."""
        inherited = [it.plan.store for it in _running.copy() if it.is_inherited]
        if isinstance(self.plan.store, Path) and self.plan.store in inherited:
            raise SetupError(
                "This process was forked while its parent was judging on the same store. "
                "Fork before or after that, or use multiprocessing's `spawn` method."
            )


def overridden(plan: Plan, options: Options) -> tuple[Plan, Options]:
    return overrides[-1](plan, options) if overrides else (plan, options)


def stop_runtimes() -> None:
    """Stop all judging in this process, and wait until the calls in flight are stored."""
    runtimes = [runtime for runtime in _running.copy() if not runtime.is_inherited]
    for runtime in runtimes:
        runtime.close()
        for task in runtime._tasks.copy():
            task.stopping.set()
    for runtime in runtimes:
        runtime.ended.wait_sync()


def _close_idle_runtimes() -> None:
    for runtime in _running.copy():
        if not runtime.is_inherited and all(it.stop_if_idle() for it in runtime._tasks.copy()):
            runtime.close()
            if all(task.stop_if_idle() for task in runtime._tasks.copy()):  # none came meanwhile
                runtime.ended.wait_sync()


@cache
def _watch_for_exit_and_fork() -> None:
    atexit.register(stop_runtimes)
    if sys.platform != "win32":
        os.register_at_fork(before=_close_idle_runtimes)
