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
from venire.service.context import Service
from venire.service.http.app import HttpServer
from venire.service.http.problems import HttpProblem
from venire.service.ingest.follow import Follower
from venire.service.ingest.intake import Intake
from venire.service.schedule import run_chores
from venire.service.sinks.checks import check_outbound
from venire.service.workers.heartbeat import Heartbeat
from venire.service.workers.queue_state import EvaluatorState, QueueState
from venire.service.workers.supervisor import Supervisor
from venire.store import StoreUnavailable
from venire.store.daemon.queue import rewrite_queued_text

log = logging.getLogger(__name__)

# After a stop is asked for. Both end before the 30 seconds that Kubernetes allows.
BACKLOG_SECONDS = 3.0
STOP_SECONDS = 25.0

_NEED_A_RESTART = ("evals.validation", "store", "dashboard.state_dir")


class Daemon:
    def __init__(
        self, service: Service, follow: Sequence[Path] = (), mapping: Mapping[str, str] = {}
    ) -> None:
        """Raises `SetupError` if it could not run. Nothing is sent."""
        check_outbound(service.config, service.environ)
        self.service = service
        self.ready = asyncio.Event()
        service.intake = self._intake = Intake(service, mapping)
        self.pulse = Heartbeat(service, self._intake)
        self._shift = Supervisor(service, service.config)
        self._followers = [Follower(service, self._intake, path) for path in follow]
        self._server = HttpServer(service)
        self._stopping = asyncio.Event()
        self._patience = anyio.CancelScope()
        self._shifts: TaskGroup | None = None
        self._line_up(service.config)

    async def run(self, listener: socket.socket) -> None:
        with plain_errors():
            await self.pulse.beat()
            async with anyio.create_task_group() as throughout:
                throughout.start_soon(self.pulse.run)
                with self._patience:
                    await self._work(listener)
                throughout.cancel_scope.cancel()
            await self.pulse.beat()
        await self._scrub()
        waiting = sum(state.backlog for state in self.service.evaluators.values())
        fields = {"action": "stopped", "backlog": waiting}
        log.info("Stopped. %d requests wait for the next start.", waiting, extra=fields)

    async def _work(self, listener: socket.socket) -> None:
        async with anyio.create_task_group() as self._shifts:
            self._begin_shift()
            self._shifts.start_soon(self._server.serve, [listener])
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(run_chores, self.service)
                for follower in self._followers:
                    tasks.start_soon(follower.run)
                self.ready.set()
                await self._stopping.wait()
                tasks.cancel_scope.cancel()
            with anyio.move_on_after(BACKLOG_SECONDS), suppress(HttpProblem, StoreUnavailable):
                await self._intake.calls.release(0)
                while any(map(_can_drain, self._intake.lines.values())):
                    await anyio.sleep(0.02)
            self._shift.end()

    async def _scrub(self) -> None:
        """Leave no trace of the text that has been judged."""
        if isinstance(self.service.config.plan.store, Path):
            try:
                await self.service.store.write(rewrite_queued_text)
                self.service.store.scrub(vacuum=False)
            except StoreUnavailable as error:
                log.warning("%s", error, extra={"action": "not_scrubbed"})

    def stop(self) -> None:
        """Take no more in, and finish the calls in flight. A second stop gives those up."""
        if self.service.draining:
            self._server.force_exit = True
            self._patience.cancel()
            return
        log.info("Stopping.", extra={"action": "stopping"})
        self.service.draining = self._server.should_exit = True
        self._patience.deadline = anyio.current_time() + STOP_SECONDS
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
        ending, self._shift = self._shift, Supervisor(self.service, config)
        ending.end()
        self._line_up(config)
        self._begin_shift()

    def _line_up(self, config: Config) -> None:
        lines = {}
        for evaluator in config.plan.evaluators:
            lines[evaluator.id] = line = self._intake.lines.get(evaluator.id) or QueueState(
                evaluator
            )
            line.take_over(evaluator)
        self.service.config = config
        self.service.reader.hide_text_after(config.plan.capture.ttl)
        self.service.evaluators = {name: line.state for name, line in lines.items()}
        self._intake.lines = {
            name: line for name, line in lines.items() if line.evaluator.sample_rate
        }
        for name in lines.keys() - self._intake.lines.keys():
            self.service.evaluators[name] = EvaluatorState(0)
        self.pulse.plan_ahead()

    def _begin_shift(self) -> None:
        assert self._shifts
        lines = [(line.evaluator, line) for line in self._intake.lines.values()]
        self._shifts.start_soon(self._shift.run, lines)


def _can_drain(line: QueueState) -> bool:
    state = line.state
    return bool(state.backlog or line.arriving) and not (line.halted or state.stalled)
