"""Figures that are worked out from single rows, which can take seconds in a large store.

Each runs in a thread with its own connection, so that no page waits for it: a page that is not
ready says so, and asks again.
"""

import asyncio
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import UTC, datetime
from math import inf
from threading import Semaphore, Thread
from typing import Any, Generic, NamedTuple, TypeVar

from fastapi import Request, Response

from venire.core import SetupError
from venire.service.context import ServiceContext
from venire.service.dashboard.rendering import page, page_from
from venire.service.http.problems import HttpProblem
from venire.store import Database, Store, StoreUnavailable
from venire.store.reporting.revision import results_revision

T = TypeVar("T")

WAIT = 0.2  # seconds that a request waits. A result that took more CPU time than this is reused
REUSED_FOR = 60.0  # seconds, unless a label, purge or run comes first
_AWAITED_FOR = 3.0  # seconds within which a waiting page asks again
_AT_ONCE = 2
_MOST_KEPT = 16


class Analysis(NamedTuple, Generic[T]):
    figures: T
    as_of: datetime
    is_costly: bool


@dataclass(slots=True)
class _Job:
    revision: object  # of the store, when it began
    future: Future[Analysis[Any]] = field(default_factory=Future)
    ended: float = inf  # on the monotonic clock
    was_shown: bool = False

    def is_stale(self, revision: object) -> bool:
        """The page that waits for it gets it regardless, or a busy store would never show one."""
        age = time.monotonic() - self.ended
        is_awaited = not self.was_shown and age < _AWAITED_FOR
        return age > REUSED_FOR or (revision != self.revision and not is_awaited)


class Analyses:
    """Those of one process. Use it only from the event loop."""

    def __init__(self, service: ServiceContext) -> None:
        self._service = service
        self._jobs: dict[Hashable, _Job] = {}
        self._turns = Semaphore(_AT_ONCE)

    async def result(self, key: Hashable, work: Callable[[Database], T]) -> Analysis[T] | None:
        """None if it is not ready. `work` is not started while an earlier one has this key."""
        revision = await self._service.reader.read(results_revision)
        self._jobs = {name: it for name, it in self._jobs.items() if not it.is_stale(revision)}
        if (job := self._jobs.get(key)) is None:
            if len(self._jobs) >= _MOST_KEPT:
                self._jobs.pop(next(iter(self._jobs))).future.cancel()
            job = self._jobs[key] = _Job(revision)
            # Unlike a pool's thread, a daemon thread does not hold up the process's exit.
            Thread(target=self._run, args=(work, job), daemon=True).start()
        future = job.future
        waiting = asyncio.wrap_future(future)
        waiting.add_done_callback(lambda it: it.cancelled() or it.exception())  # it is raised below
        await asyncio.wait([waiting], timeout=WAIT)
        if future.cancelled() or not future.done():
            return None
        job.was_shown = True
        if future.exception() or not future.result().is_costly:
            self._jobs.pop(key, None)
        return future.result()

    def _run(self, work: Callable[[Database], T], job: _Job) -> None:
        with self._turns:
            if job.future.set_running_or_notify_cancel():
                try:
                    job.future.set_result(self._analyse(work))
                except Exception as error:
                    job.future.set_exception(error)
                job.ended = time.monotonic()

    def _analyse(self, work: Callable[[Database], T]) -> Analysis[T]:
        plan, began = self._service.config.plan, time.thread_time()
        try:
            store = Store(plan.store, self._service.clock, create=False)
        except SetupError as error:
            raise StoreUnavailable(str(error)) from error
        with store:
            store.hide_text_after(plan.capture.ttl)
            with store.reading() as db:
                figures, as_of = work(db), datetime.fromtimestamp(db.now, UTC)
        return Analysis(figures, as_of, time.thread_time() - began > WAIT)


async def analysed_page(
    request: Request,
    template: str,
    key: Hashable,
    work: Callable[[Database], T],
    gather: Callable[[Database, T], dict[str, Any]],
) -> Response:
    """`gather` runs for each request. Judged text must be read there, so that a purge shows."""
    state = request.app.state
    if not hasattr(state, "analyses"):
        state.analyses = Analyses(state.service)
    analyses: Analyses = state.analyses
    try:
        found = await analyses.result((template, state.service.config.plan, key), work)
    except SetupError as error:
        raise HttpProblem(404, "not_found", str(error)) from error
    if found is None:
        response = page(request, "working", 202)
        response.headers["Refresh"] = "1"
        return response
    as_of = found.as_of if found.is_costly else None
    return await page_from(
        request, template, lambda db: gather(db, found.figures) | {"as_of": as_of}
    )
