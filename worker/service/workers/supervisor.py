"""Runs every evaluator under one configuration, and restarts any that stops."""

import asyncio
import logging
from functools import partial

import anyio

from venire.budget.ledger import day_of
from venire.config import Config
from venire.judges import Verdict
from venire.pipeline import Options, Pipeline
from venire.pipeline.outcomes import OutcomeMaker
from venire.pipeline.pipeline import plain_errors
from venire.plan import Evaluator
from venire.service.context import ServiceContext
from venire.service.queue_state import QueueState
from venire.service.workers.queue_source import QueueSource
from venire.store import StoreError
from venire.store.judging.saving import save_in_stream
from venire.transports import Backoff, CallError, CallErrorKind

log = logging.getLogger(__name__)

_RESTART_BACKOFF = Backoff(2, 300)

_CURES = {
    CallErrorKind.RATE_LIMITED: "If it lasts, have the limit raised or lower `sample_rate`.",
    CallErrorKind.TRANSIENT: "If it lasts, check the provider's status and any proxy on the way.",
    CallErrorKind.TIMEOUT: "If it lasts, check the provider's status.",
}


class Supervisor:
    """A reload starts a new one, while the old one finishes its calls in flight."""

    def __init__(self, service: ServiceContext, config: Config, options: Options) -> None:
        """Raises `SetupError` if a seat could not be called."""
        self._service = service
        self._pipeline = Pipeline(config.plan, service.store, options)
        self._stopping = asyncio.Event()

    async def run(self, queues: list[tuple[Evaluator, QueueState]]) -> None:
        # The daemon sweeps in a task of its own.
        async with self._pipeline.running(sweep_first=False), anyio.create_task_group() as tasks:
            for evaluator, queue in queues:
                tasks.start_soon(self._supervise, evaluator, queue)
            while not self._stopping.is_set():
                with anyio.move_on_after(0.25):
                    await self._stopping.wait()
                for evaluator, queue in queues:
                    self._note_closed_budget(evaluator, queue)
                    self._note_outage(evaluator, queue)

    def stop(self) -> None:
        """Send nothing more. `run` returns once the calls in flight are stored."""
        self._stopping.set()
        self._pipeline.halt()

    def _note_closed_budget(self, evaluator: Evaluator, queue: QueueState) -> None:
        if self._pipeline.executor(evaluator).budget.closed:
            today = day_of(self._service.clock.time())
            queue.health.budget_closed = (today, evaluator.cap, self._pipeline.plan.total_cap)

    def _note_outage(self, evaluator: Evaluator, queue: QueueState) -> None:
        client, health = self._pipeline.clients.client, queue.health
        breakers = [(seat.model, client(seat).breaker) for seat in evaluator.judge.seats]
        for model, breaker in breakers:
            if (error := breaker.outage) and queue.state.backlog:
                health.outage = f"Requests wait for {model}. {_CURES[error.kind]} {error}"
                if (cause := _cause(error)) not in health.logged_causes:
                    health.logged_causes |= {cause}
                    fields = {"action": "provider_outage", "evaluator": evaluator.id}
                    log.warning("%s: %s", evaluator.id, health.outage, extra=fields)
        is_over = not any(breaker.outage for _, breaker in breakers)
        if health.outage and is_over and any(breaker.successes for _, breaker in breakers):
            health.outage, health.logged_causes = None, frozenset()
            fields = {"action": "provider_back", "evaluator": evaluator.id}
            log.info("%s: Its provider answers again.", evaluator.id, extra=fields)

    async def _supervise(self, evaluator: Evaluator, queue: QueueState) -> None:
        """Restart an evaluator that stops, with exponential back-off."""
        halt, failures = self._pipeline.executor(evaluator).halt, 1
        while not self._stopping.is_set():
            halt.reset()
            reason = await self._judge(evaluator, queue) or halt.reason
            if self._stopping.is_set():
                return
            failures = failures + 1 if queue.health.halted else 1
            pause = _RESTART_BACKOFF.seconds(failures, self._service.clock)
            queue.set_halted(reason)
            fields = {"action": "evaluator_stopped", "evaluator": evaluator.id, "retry_in": pause}
            log.error("%s has stopped. %s", evaluator.id, reason, extra=fields)
            await self._service.clock.sleep_until_woken(pause, self._stopping)

    async def _judge(self, evaluator: Evaluator, queue: QueueState) -> str | None:
        source, crash = QueueSource(self._service, queue, partial(_resume, queue)), None
        try:
            async with anyio.create_task_group() as tasks:
                runner = self._pipeline.runner(evaluator, source)
                tasks.start_soon(source.renew_claims, runner.recall)
                try:
                    with plain_errors():
                        await runner.run()
                except StoreError as error:
                    crash = str(error)
                except Exception as error:
                    crash = f"Unexpected {type(error).__name__}."
                    log.exception(crash, extra={"action": "crashed", "evaluator": evaluator.id})
                    if queue.health.halted:
                        await self._fail_probe(evaluator, source, crash)
                tasks.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await source.release_claims()
        return crash

    async def _fail_probe(self, evaluator: Evaluator, source: QueueSource, why: str) -> None:
        """A request that breaks its judge even when alone must not block the queue for ever."""
        verdict = Verdict("failed", cause="internal_error", reason=why)
        maker, now = OutcomeMaker(evaluator), self._service.clock.time()
        done = [(work, maker.make(work, verdict, 0, now)) for work in source.held.values()]
        outcomes = [(work.record, outcome) for work, outcome in done]
        await self._pipeline.committer.persist(lambda db: save_in_stream(db, outcomes))
        await source.acknowledge(done)


def _resume(queue: QueueState) -> None:
    queue.set_halted(None)
    fields = {"action": "evaluator_resumed", "evaluator": queue.evaluator.id}
    log.info("%s is judging again.", queue.evaluator.id, extra=fields)


def _cause(error: CallError) -> str:
    """Such as "HTTP 503". The provider's own words, which follow, may differ each time."""
    return str(error).partition(":")[0]
