"""The one pipeline behind `score`, `serve` and the Python API."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Self

import anyio

from venire.core import SetupError, ungrouped
from venire.pipeline.committer import Committer
from venire.pipeline.live import LiveExecutor
from venire.pipeline.runner import EvaluatorRunner
from venire.pipeline.work import Options, Source
from venire.plan import Evaluator, Plan
from venire.store import Store, StoreError
from venire.store.admin.retention import sweep

if TYPE_CHECKING:
    from venire.transports.pool import ClientPool


class Pipeline:
    """Judges work for a plan's evaluators, with one committer and a budget for each."""

    def __init__(
        self, plan: Plan, store: Store, options: Options, clients: "ClientPool | None" = None
    ) -> None:
        """Raises `SetupError` if a seat could not be called. Given `clients` are left open."""
        self.plan = plan
        self.store = store
        store.hide_text_after(plan.capture.ttl)  # from what is read before the sweep
        self.options = options
        self.committer = Committer(store, plan, options)
        self._shared_clients = clients
        self._own_clients: ClientPool | None = None
        self._executors: dict[Evaluator, LiveExecutor] = {}
        for evaluator in plan.evaluators:
            if evaluator.sample_rate:
                self.executor(evaluator)

    @property
    def clients(self) -> "ClientPool":
        if self._shared_clients:
            return self._shared_clients
        self._own_clients = self._own_clients or client_pool(self.options)
        return self._own_clients

    def executor(self, evaluator: Evaluator) -> LiveExecutor:
        if evaluator not in self._executors:
            clients = {seat: self.clients.client(seat) for seat in evaluator.judge.seats}
            self._executors[evaluator] = LiveExecutor(evaluator, self.committer, clients)
        return self._executors[evaluator]

    @asynccontextmanager
    async def running(self, *, sweep_first: bool = True) -> AsyncIterator[Self]:
        """All that was paid for is committed on exit, after an error or a cancellation too."""
        try:
            await self.committer.persist(self.committer.renew_lease)
        except StoreError as error:
            raise SetupError(str(error)) from error
        with plain_errors():
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self.committer.run)
                try:
                    if sweep_first:
                        await sweep(self.plan, self.committer.persist)
                    yield self
                finally:
                    self.committer.close()
                    if self._own_clients:
                        with anyio.CancelScope(shield=True):
                            await self._own_clients.aclose()

    async def judge(self, evaluator: Evaluator, source: Source, reopen: bool = True) -> None:
        """Give all of the source's work an outcome, unless the evaluator halts first."""
        with plain_errors():
            await self.runner(evaluator, source, reopen).run()

    def runner(self, evaluator: Evaluator, source: Source, reopen: bool = True) -> EvaluatorRunner:
        self.committer.note_version(evaluator)
        return EvaluatorRunner(
            evaluator, source, self.executor(evaluator), self.committer, self.options, reopen=reopen
        )

    def halt(self) -> None:
        """Send nothing more. Each `judge` returns once its calls in flight are kept."""
        for executor in self._executors.values():
            executor.halt.request()


def client_pool(options: Options) -> "ClientPool":
    from venire.transports.pool import ClientPool  # code checks alone load no HTTP client

    return ClientPool(
        concurrency=options.concurrency,
        clock=options.clock,
        transport=options.transport,
        environ=options.environ,
        retry=options.retry,
    )


@contextmanager
def plain_errors() -> Iterator[None]:
    """Callers should see the error itself, not the task groups that it passed through."""
    try:
        yield
    except BaseExceptionGroup as group:
        error = ungrouped(group)
        raise error from error.__cause__
