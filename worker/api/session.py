"""A pipeline on a thread and an event loop of its own.

So the caller's loop, or lack of one, does not matter, and code that blocks between two outcomes
cannot make calls in flight time out or their reservations lapse.
"""

import atexit
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from pathlib import Path
from threading import Thread

import anyio

from venire.api.handoff import Handoff, Signal
from venire.budget.ledger import day_of
from venire.core import Clock, SetupError, VenireError
from venire.outcome import Outcome
from venire.pipeline import Options, Pipeline, Work
from venire.plan import Evaluator, Plan
from venire.store import Store

Done = Sequence[tuple[Work, Outcome]]

_running: set["Session"] = set()


class Stopped(VenireError):
    """A judge cannot go on, as with a bad key or no credit. What was paid for is kept."""


def surroundings(plan: Plan, options: Options) -> tuple[Plan, Options]:
    """What a session really runs with. `venire.testing` puts its own in place of this."""
    return plan, options


def end_sessions() -> None:
    """Stop all judging in this process, and wait until the calls in flight are kept."""
    sessions = [session for session in _running.copy() if session.alive]
    for session in sessions:
        session.stop()
    for session in sessions:
        session.ended.wait_sync()


def _before_fork() -> None:
    for session in _running.copy():
        if session.alive and session.end_if_idle():
            session.ended.wait_sync()


@cache
def _watch_for_exit_and_fork() -> None:
    atexit.register(end_sessions)
    if sys.platform != "win32":
        os.register_at_fork(before=_before_fork)


def _refuse_an_inherited_store(store: object) -> None:
    """SQLite would take the parent's locks for this process's own, and could lose its writes."""
    inherited = [session.plan.store for session in _running.copy() if session.pid != os.getpid()]
    if isinstance(store, Path) and store in inherited:
        raise SetupError(
            "This process was forked while its parent was judging on the same store. "
            "Fork before or after that, or use multiprocessing's `spawn` method."
        )


class Session(ABC):
    def __init__(self, plan: Plan, options: Options) -> None:
        self.plan, self.options = surroundings(plan, options)
        _refuse_an_inherited_store(self.plan.store)
        self.pid = os.getpid()
        self.error: BaseException | None = None
        self.ended = Signal()
        self._stopping = Signal()
        self._thread = Thread(target=self._run, name="venire", daemon=True)

    @property
    def alive(self) -> bool:
        """False too in a forked child, which has no copy of the thread."""
        return self._thread.is_alive()

    def start(self) -> None:
        _watch_for_exit_and_fork()
        _running.add(self)
        self._thread.start()

    def stop(self) -> None:
        """Send nothing more. Takes no lock of ours, so that a finaliser may call it."""
        self._stopping.set()

    def end_if_idle(self) -> bool:
        """True if it is about to end."""
        return self._stopping.is_set

    @abstractmethod
    async def _work(self, store: Store) -> None: ...

    @abstractmethod
    def _halt(self) -> None:
        """Make `_work` return once its calls in flight have landed."""

    @abstractmethod
    def _release_callers(self) -> None:
        """The work is over, perhaps before it began."""

    def _run(self) -> None:
        try:
            with Store(self.plan.store, self.options.clock) as store:
                options = {"use_uvloop": sys.platform != "win32"}
                anyio.run(self._work, store, backend_options=options)
        except BaseException as error:  # it is raised again where the caller waits
            self.error = error
        finally:
            self._release_callers()
            _running.discard(self)
            self.ended.set()

    async def _until_done(self, pipeline: Pipeline, work: Callable[[], Awaitable[None]]) -> None:
        async def halt_when_asked() -> None:
            await self._stopping.wait()
            self._halt()

        async with pipeline.running(), anyio.create_task_group() as tasks:
            tasks.start_soon(halt_when_asked)
            if self._stopping.is_set:
                self._halt()
            await work()
            tasks.cancel_scope.cancel()


class Feed:
    """A source with no end in sight. It pauses at midnight, when a used-up cap opens again."""

    def __init__(
        self, queue: Handoff[Work], clock: Clock, acknowledge: Callable[[Done], Awaitable[None]]
    ) -> None:
        self._queue = queue
        self._clock = clock
        self._acknowledge = acknowledge
        self._day = ""

    async def drain(self, pipeline: Pipeline, evaluator: Evaluator) -> None:
        halt = pipeline.executor(evaluator).halt
        while not (self._queue.exhausted or halt.requested):
            self._day = day_of(self._clock.time())
            await pipeline.judge(evaluator, self)

    async def take(self, most: int) -> Sequence[Work]:
        await self._queue.wait()
        return self._queue.take_now(most) if self._day == day_of(self._clock.time()) else []

    async def acknowledge(self, done: Done) -> None:
        await self._acknowledge(done)
