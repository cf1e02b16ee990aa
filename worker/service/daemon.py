"""Starts the daemon's parts, reloads them, and stops them in order."""

import asyncio
import logging
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from venire.config import Config
from venire.core import SetupError
from venire.pipeline.pipeline import plain_errors
from venire.service.context import ServiceContext
from venire.service.http.problems import HttpProblem
from venire.service.ingest.follow import Follower
from venire.service.ingest.intake import Intake
from venire.service.ingest.span_join import SpanJoiner
from venire.service.queue_state import EvaluatorState, QueueState
from venire.service.server import HttpServer
from venire.service.sinks.checks import check_outbound
from venire.service.tasks import run_tasks
from venire.service.workers.heartbeat import Heartbeat
from venire.service.workers.supervisor import Supervisor
from venire.store import StoreUnavailable
from venire.store.daemon.queue import rewrite_queued_text

log = logging.getLogger(__name__)

# Counted from the stop signal. Both end before the 30 seconds that Kubernetes allows.
BACKLOG_SECONDS = 3.0
STOP_SECONDS = 25.0

_NEED_A_RESTART = ("evals.validation", "store", "dashboard.state_dir")


class Daemon:
    def __init__(
        self, service: ServiceContext, follow: Sequence[Path] = (), mapping: Mapping[str, str] = {}
    ) -> None:
        """Raises `SetupError` if it could not run. Nothing is sent."""
        check_outbound(service.config, service.environ)
        self.service = service
        self.ready = asyncio.Event()
        self.heartbeat = Heartbeat(service)
        intake = Intake(service, mapping)
        self._span_joiner = SpanJoiner(intake, service.store)
        self._supervisor = Supervisor(service, service.config)
        self._followers = [Follower(service, intake, path) for path in follow]
        self._server = HttpServer(service, intake, self._span_joiner)
        self._stopping = asyncio.Event()
        self._stop_deadline = anyio.CancelScope()
        self._workers: TaskGroup | None = None
        self._apply(service.config)

    async def run(self, listener: socket.socket) -> None:
        with plain_errors():
            await self.heartbeat.beat()
            async with anyio.create_task_group() as background:
                background.start_soon(self.heartbeat.run)
                with self._stop_deadline:
                    await self._work(listener)
                background.cancel_scope.cancel()
            await self.heartbeat.beat()
        await self._scrub()
        waiting = sum(state.backlog for state in self.service.evaluators.values())
        fields = {"action": "stopped", "backlog": waiting}
        log.info("Stopped. %d requests wait for the next start.", waiting, extra=fields)

    async def _work(self, listener: socket.socket) -> None:
        async with anyio.create_task_group() as self._workers:
            self._start_supervisor()
            self._workers.start_soon(self._server.serve, [listener])
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(run_tasks, self.service, self._span_joiner)
                for follower in self._followers:
                    tasks.start_soon(follower.run)
                self.ready.set()
                await self._stopping.wait()
                tasks.cancel_scope.cancel()
            with anyio.move_on_after(BACKLOG_SECONDS), suppress(HttpProblem, StoreUnavailable):
                await self._span_joiner.flush(0)
                while any(map(_can_drain, self.service.queues.values())):
                    await anyio.sleep(0.02)
            self._supervisor.stop()

    async def _scrub(self) -> None:
        """Erase the copies of judged text that SQLite's files still hold."""
        if isinstance(self.service.config.plan.store, Path):
            try:
                await self.service.store.write(rewrite_queued_text)
                self.service.store.scrub(vacuum=False)
            except StoreUnavailable as error:
                log.warning("%s", error, extra={"action": "not_scrubbed"})

    def stop(self) -> None:
        """Refuse new requests, and finish the calls in flight. A second stop abandons those."""
        if self.service.draining:
            self._server.force_exit = True
            self._stop_deadline.cancel()
            return
        log.info("Stopping.", extra={"action": "stopping"})
        self.service.draining = self._server.should_exit = True
        self._stop_deadline.deadline = anyio.current_time() + STOP_SECONDS
        self._stopping.set()

    def reload(self, config: Config) -> None:
        """Raises `SetupError`, and changes nothing, if this configuration cannot take over."""
        if self.service.draining or not self.ready.is_set():
            raise SetupError("The daemon is starting or stopping.")
        for key in _NEED_A_RESTART:
            setting = attrgetter(key)
            if setting(config.settings) != setting(self.service.config.settings):
                raise SetupError(f"A change to `{key}` needs a restart.")
        check_outbound(config, self.service.environ)
        old, self._supervisor = self._supervisor, Supervisor(self.service, config)
        old.stop()
        self._apply(config)
        self._start_supervisor()

    def _apply(self, config: Config) -> None:
        service, queues = self.service, {}
        for each in config.plan.evaluators:
            if each.sample_rate:
                queues[each.id] = service.queues.get(each.id) or QueueState(each)
                queues[each.id].reconfigure(each)
        service.config, service.queues = config, queues
        service.evaluators = {
            each.id: queues[each.id].state if each.sample_rate else EvaluatorState(0)
            for each in config.plan.evaluators
        }
        service.reader.hide_text_after(config.plan.capture.ttl)
        self.heartbeat.update_pacing()

    def _start_supervisor(self) -> None:
        assert self._workers
        queues = [(queue.evaluator, queue) for queue in self.service.queues.values()]
        self._workers.start_soon(self._supervisor.run, queues)


def _can_drain(queue: QueueState) -> bool:
    return bool(queue.depth) and not (queue.health.halted or queue.state.stalled)
