"""Serves one evaluator's `judge` calls, which share a pipeline and its commits."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial

import anyio
from msgspec import structs

from venire.api.runtime import Runtime, Stopped, Task
from venire.judges import Record
from venire.outcome import Outcome
from venire.pipeline import Pipeline, Work
from venire.pipeline.bulk_queue import BulkQueue
from venire.pipeline.redacting import RedactionStep

IDLE_SECONDS = 30.0
_LINGER = 0.025  # shorter than a run's, since each caller waits for its own commit

Caller = asyncio.Future[Outcome] | Future[Outcome]
Result = tuple[Caller, Outcome | BaseException]


class JudgeQueue(Task):
    """A source of single records. It ends when it is idle or its judge has stopped."""

    def __init__(self, evaluator: str) -> None:
        super().__init__()
        self._evaluator = evaluator
        self._queue: BulkQueue[Work] = BulkQueue()
        self._callers: set[Caller] = set()  # whose work the pipeline has taken

    def submit(self, record: Record, caller: Caller) -> bool:
        """False if the queue has closed."""
        return self._queue.add([Work(record, record.content_hash(), 1.0, caller)])

    async def run(self, runtime: Runtime) -> None:
        (evaluator,) = (it for it in runtime.plan.evaluators if it.id == self._evaluator)
        plan = replace(runtime.plan, evaluators=(evaluator,))
        with runtime.pipeline(plan, replace(runtime.options, linger=_LINGER)) as pipeline:
            redact = RedactionStep(plan.evaluators, pipeline.store)
            self._redact = partial(redact, evaluators=plan.evaluators)
            async with pipeline.running(), anyio.create_task_group() as tasks:
                tasks.start_soon(self._halt_when_stopped, pipeline)
                await pipeline.judge(evaluator, self)
                tasks.cancel_scope.cancel()
            if reason := pipeline.executor(evaluator).halt.reason:
                raise Stopped(f"{evaluator.id} stopped. {reason}")

    async def take(self, most: int) -> Sequence[Work]:
        while True:
            with anyio.move_on_after(IDLE_SECONDS):
                taken = await self._queue.take(most)
                works = [work for work in taken if not work.ticket.cancelled()]
                self._callers.update(work.ticket for work in works)
                if works or not taken:
                    return [structs.replace(it, record=self._redact(it.record)) for it in works]
                continue
            self._queue.close()

    async def acknowledge(self, done: Sequence[tuple[Work, Outcome]]) -> None:
        self._callers.difference_update(work.ticket for work, _ in done)
        _answer((work.ticket, outcome) for work, outcome in done)

    def finish(self, error: BaseException | None) -> None:
        self._queue.close()
        error = error or Stopped("Venire was closed before this record was judged.")
        unserved = [*self._callers, *(work.ticket for work in self._queue.take_sync())]
        _answer((caller, error) for caller in unserved)

    def stop_if_idle(self) -> bool:
        if not self._callers:
            self._queue.close()
        return self._queue.closed

    def close(self) -> None:
        """Take no more records, but judge those that are waiting."""
        self._queue.close()

    async def _halt_when_stopped(self, pipeline: Pipeline) -> None:
        await self.stopping.wait()
        self._queue.close()
        pipeline.halt()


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
