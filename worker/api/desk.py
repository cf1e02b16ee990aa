"""Judges single records for one evaluator. Callers share its connections, limits and commits."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial

import anyio

from venire.api.handoff import Handoff
from venire.api.session import Done, Feed, Session, Stopped
from venire.judges import Record
from venire.outcome import Outcome
from venire.pipeline import Options, Pipeline, Work
from venire.pipeline.previous import settled
from venire.plan import Evaluator, Plan
from venire.store import Store

IDLE_SECONDS = 30.0

Caller = asyncio.Future[Outcome] | Future[Outcome]
Result = tuple[Caller, Outcome | BaseException]


class Desk(Session):
    """Closes itself when it is idle or its judge has stopped. The next record opens another."""

    def __init__(self, plan: Plan, evaluator: Evaluator, options: Options) -> None:
        # Each caller waits for its own commit.
        super().__init__(replace(plan, evaluators=(evaluator,)), replace(options, linger=0.025))
        self._queue: Handoff[Work] = Handoff()
        self._callers: set[Caller] = set()  # whose work the pipeline has taken

    def submit(self, record: Record, caller: Caller) -> bool:
        """False if the desk has closed."""
        return self._queue.add([Work(record, record.content_hash(), 1.0, caller)])

    def end_if_idle(self) -> bool:
        if not self._callers:
            self._queue.close()
        return self._queue.closed

    async def _work(self, store: Store) -> None:
        (evaluator,) = self.plan.evaluators
        self._pipeline = pipeline = Pipeline(self.plan, store, self.options)
        feed = _Walkins(self._queue, pipeline, self._callers)
        await self._until_done(pipeline, partial(feed.drain, pipeline, evaluator))
        if reason := pipeline.executor(evaluator).halt.reason:
            raise Stopped(f"{evaluator.id} stopped. {reason}")

    def _halt(self) -> None:
        self._queue.close()
        self._pipeline.halt()

    def _release_callers(self) -> None:
        self._queue.close()
        error = self.error or Stopped("Venire was closed before this record was judged.")
        unserved = [*self._callers, *(work.ticket for work in self._queue.take_now())]
        _answer((caller, error) for caller in unserved)


class _Walkins(Feed):
    def __init__(self, queue: Handoff[Work], pipeline: Pipeline, callers: set[Caller]) -> None:
        super().__init__(queue, pipeline.options.clock, self._deliver)
        (self._evaluator,) = pipeline.plan.evaluators
        self._store = pipeline.store
        self._budget = pipeline.executor(self._evaluator).budget
        self._callers = callers
        self._met_the_cap = False

    async def take(self, most: int) -> Sequence[Work]:
        while True:
            with anyio.move_on_after(IDLE_SECONDS) as patience:
                await self._queue.wait()
            if patience.cancelled_caught:
                self._queue.close()
            if not (taken := await super().take(most)):
                return taken
            works = [work for work in taken if not work.ticket.cancelled()]
            self._callers.update(work.ticket for work in works)
            self._met_the_cap |= self._budget.closed
            if works := await self._without_verdicts(works) if self._met_the_cap else works:
                return works

    async def _without_verdicts(self, works: list[Work]) -> list[Work]:
        """Past the cap the pipeline refuses all that it is given, even what it judged before."""
        outcomes = await self._store.write(settled, self._evaluator, works)
        found = list(zip(works, outcomes, strict=True))
        await self._deliver([(work, outcome) for work, outcome in found if outcome])
        return [work for work, outcome in found if not outcome]

    async def _deliver(self, done: Done) -> None:
        self._callers.difference_update(work.ticket for work, _ in done)
        _answer((work.ticket, outcome) for work, outcome in done)


def _answer(results: Iterable[Result]) -> None:
    """Wakes each calling loop once, however many of its tasks wait."""
    by_loop: dict[asyncio.AbstractEventLoop | None, list[Result]] = defaultdict(list)
    for caller, result in results:
        loop = caller.get_loop() if isinstance(caller, asyncio.Future) else None
        by_loop[loop].append((caller, result))
    for loop, answers in by_loop.items():
        if loop is None:
            _resolve(answers)
        else:
            with suppress(RuntimeError):  # the loop has closed, so nobody waits
                loop.call_soon_threadsafe(_resolve, answers)


def _resolve(answers: list[Result]) -> None:
    for caller, result in answers:
        if caller.cancelled():
            continue
        if isinstance(result, Outcome):
            caller.set_result(result)
        else:
            caller.set_exception(result)
