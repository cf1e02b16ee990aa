"""Drives one source's work through one evaluator, with a bounded amount in progress."""

import asyncio
from collections import deque
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup

from venire.budget import OverBudget
from venire.budget.refusals import TOO_DEAR
from venire.judges import Verdict
from venire.outcome import Outcome
from venire.pipeline.admission import admit, reusable
from venire.pipeline.committer import Committer, Finished
from venire.pipeline.halt import Halted
from venire.pipeline.live import LiveExecutor
from venire.pipeline.outcomes import OutcomeMaker
from venire.pipeline.work import CHUNK_BYTES, Job, Options, Source, Step, Work, total_size
from venire.plan import Evaluator

CLAIM_POLL = 0.1  # seconds between looks at a vote that another job is buying
SMALLEST_CHUNK = 128
FIRST_CHUNK = 8  # until the records' size is known

_RECALLED = Verdict("refused", cause="purged")


class EvaluatorRunner:
    """Takes work in chunks, admits it, buys its votes, and acknowledges its stored outcomes."""

    def __init__(
        self,
        evaluator: Evaluator,
        source: Source,
        executor: LiveExecutor,
        committer: Committer,
        options: Options,
        *,
        reopen: bool = True,
    ) -> None:
        """A used-up cap reopens at midnight, or when it has room again, unless `reopen` is off."""
        self._reopen = reopen
        if reopen:  # live traffic that a closed cap refuses is lost, so it closes late
            executor.budget.refusals.closes_below = 0.1
        self._evaluator = evaluator
        self._shares_votes = evaluator.sharers > 1
        self._source = source
        self._executor = executor
        self._committer = committer
        self._options = options
        self._maker = OutcomeMaker(evaluator)
        self._chunk = max(SMALLEST_CHUNK, options.concurrency)
        self._open: set[Job] = set()  # taken, and with no outcome yet
        self._ready: deque[tuple[Job, Step]] = deque()
        self._running: dict[Job, anyio.CancelScope] = {}
        self._contested: list[Job] = []
        self._durable: list[tuple[Work, Outcome]] = []
        self._unacknowledged = 0
        self._unacknowledged_bytes = 0
        self._workers = 0  # those that are busy
        self._idle: list[asyncio.Event] = []  # waking a worker costs less than starting one
        self._closed_limit: str | None = None
        self._progress = asyncio.Event()
        self._delivered = asyncio.Event()
        self._finished = False

    async def run(self) -> None:
        """Return when the source is done, or the evaluator has halted."""
        async with anyio.create_task_group() as background:
            background.start_soon(self._acknowledge)
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._end_on_halt, tasks)
                    await self._feed(tasks)
                    await self._until(lambda: not self._open)
                    tasks.cancel_scope.cancel()
            finally:
                for job in self._open:
                    self._committer.release(job.claims)
            if self._open or self._unacknowledged > len(self._durable):
                await self._committer.flush()
            self._finished = True
            self._delivered.set()

    async def recall(self, tickets: Container[Any]) -> None:
        """Give up this work: it is acknowledged, with nothing more sent and no outcome stored.

        Work that is being admitted just now is missed, so call again until it is acknowledged.
        """
        for job, scope in self._running.items():
            if job.work.ticket in tickets:
                scope.cancel()
        waiting = [job for job, _ in self._ready] + self._contested
        if jobs := {job for job in waiting if job.work.ticket in tickets}:
            self._ready = deque(pair for pair in self._ready if pair[0] not in jobs)
            self._contested = [job for job in self._contested if job not in jobs]
            await self._drop(*jobs)

    async def _drop(self, *jobs: Job) -> None:
        for job in jobs:
            self._open.remove(job)
            self._committer.release(job.claims)
        await self._committer.flush()  # their votes must be stored before the purge deletes them
        for job in jobs:
            self._deliver(job.work, self._maker.make(job.work, _RECALLED, 0, 0))

    async def _end_on_halt(self, tasks: TaskGroup) -> None:
        await self._executor.halt.complete.wait()
        tasks.cancel_scope.cancel()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._progress.clear()
            await self._progress.wait()

    def _has_room(self) -> bool:
        # A checklist's criteria wait for the one that is buying, or they would buy out of order.
        waiting = len(self._ready) + len(self._contested) * self._shares_votes
        return (
            waiting <= self._chunk // 2
            and self._unacknowledged <= 5 * self._chunk
            and self._unacknowledged_bytes <= 5 * CHUNK_BYTES
        )

    async def _feed(self, tasks: TaskGroup) -> None:
        most = FIRST_CHUNK
        while works := await self._source.take(most):
            size = total_size(works)
            most = min(self._chunk, 1 + CHUNK_BYTES * len(works) // size)
            self._unacknowledged += len(works)
            self._unacknowledged_bytes += size
            # Another criterion may have paid for these rows before the cap closed.
            if not self._shares_votes and (limit := self._limit_used_up()):
                await self._refuse(works, limit)
            else:
                jobs = [Job(self._evaluator.judge, work) for work in works]
                self._open.update(jobs)
                await self._admit(jobs, tasks)
            await self._until(self._has_room)

    def _limit_used_up(self) -> str | None:
        budget = self._executor.budget
        if budget.closed and budget.room:
            self._closed_limit = budget.room.limit
        elif self._reopen:
            self._closed_limit = None
        return self._closed_limit

    async def _refuse(self, works: Sequence[Work], limit: str) -> None:
        """Earlier verdicts stand. Judging new rows that happen to be free would skew the rate."""
        jobs = [Job(self._evaluator.judge, work) for work in works]
        earlier = await self._committer.persist(
            partial(reusable, evaluator=self._evaluator, jobs=jobs)
        )
        for job in jobs:
            self._record(job.work, earlier.get(job) or refusal(OverBudget(limit)), 0)
        self._committer.commit_soon(at_once=True)

    async def _admit(self, jobs: list[Job], tasks: TaskGroup) -> None:
        await self._executor.read_margins()
        admission = await admit(self._evaluator, jobs, self._committer, self._options)
        self._maker.promoted = admission.promoted
        if admission.contested and not self._contested:
            tasks.start_soon(self._admit_contested, tasks)
        self._contested += admission.contested
        for job, step in admission.ready:
            if isinstance(step, Verdict):
                self._finish(job, step)
            else:
                self._ready.append((job, step))
        for _ in range(min(len(self._ready), self._options.concurrency - self._workers)):
            self._workers += 1
            if self._idle:
                self._idle.pop().set()
            else:
                tasks.start_soon(self._worker)
        if admission.ready and not self._workers:
            self._committer.commit_soon(at_once=True)
        self._progress.set()

    async def _admit_contested(self, tasks: TaskGroup) -> None:
        await anyio.sleep(CLAIM_POLL)
        jobs, self._contested = self._contested, []
        await self._admit(jobs, tasks)

    async def _worker(self) -> None:
        while True:
            # One scope serves many jobs, since a scope costs a twentieth of a judgment's CPU.
            with anyio.CancelScope() as scope:
                while not scope.cancel_called:
                    while not self._ready:
                        await self._wait_for_jobs()
                    job, step = self._ready.popleft()
                    if len(self._ready) == self._chunk // 2:
                        self._progress.set()
                    self._running[job] = scope
                    try:
                        verdict = await self._executor.advance(job, step)
                    except OverBudget as error:
                        verdict = refusal(error)
                    except Halted:
                        return
                    finally:
                        del self._running[job]
                    assert isinstance(verdict, Verdict)
                    self._finish(job, verdict)
            if scope.cancelled_caught:
                await self._drop(job)

    async def _wait_for_jobs(self) -> None:
        self._workers -= 1
        if not self._workers:
            self._committer.commit_soon(at_once=True)
            self._progress.set()
        self._idle.append(woken := asyncio.Event())
        await woken.wait()

    def _finish(self, job: Job, verdict: Verdict) -> None:
        self._open.remove(job)
        self._committer.release(job.claims)
        self._record(job.work, verdict, job.cost)

    def _record(self, work: Work, verdict: Verdict, cost: int) -> None:
        outcome = self._maker.make(work, verdict, cost, self._options.clock.time())
        self._committer.add_outcome(Finished(work, outcome, self._deliver))

    def _deliver(self, work: Work, outcome: Outcome) -> None:
        self._durable.append((work, outcome))
        self._delivered.set()

    async def _acknowledge(self) -> None:
        while self._durable or not self._finished:
            await self._delivered.wait()
            self._delivered.clear()
            while self._durable:
                done, self._durable = self._durable, []
                await self._source.acknowledge(done)
                self._unacknowledged -= len(done)
                self._unacknowledged_bytes -= total_size([work for work, _ in done])
                self._progress.set()


def refusal(error: OverBudget) -> Verdict:
    return Verdict("refused", cause="budget", reason=str(error), flags=(TOO_DEAR,) * error.too_dear)
