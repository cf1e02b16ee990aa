"""Starts the daemon's parts, reloads them, and stops them in order."""

import asyncio
import logging
import signal
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import anyio
from anyio.abc import TaskGroup

from venire.config import Config
from venire.core import Clock, SetupError, VenireError
from venire.pipeline.pipeline import plain_errors
from venire.service.context import ServiceContext
from venire.service.http.problems import HttpProblem
from venire.service.http.tokens import Tokens
from venire.service.ingest.closing import UnitCloser
from venire.service.ingest.follow import Follower
from venire.service.ingest.intake import Intake
from venire.service.ingest.span_join import SpanJoiner
from venire.service.queue_state import EvaluatorState, QueueState
from venire.service.server import HttpServer
from venire.service.tasks import run_tasks
from venire.service.workers.heartbeat import Heartbeat
from venire.service.workers.supervisor import Supervisor
from venire.store import StoreUnavailable
from venire.store.daemon.queue import rewrite_queued_text
from venire.tracing_tools.connection import Connection
from venire.transports.http.environment import read_headers
from venire.transports.pool import ClientPool
from venire.transports.variables import Variables

if TYPE_CHECKING:
    from venire.service.grpc_server import GrpcServer

log = logging.getLogger(__name__)

# Counted from the stop signal. Both end before the 30 seconds that Kubernetes allows.
BACKLOG_SECONDS = 3.0
STOP_SECONDS = 25.0

_NEED_A_RESTART = ("evals.validation", "evals.redact", "store", "dashboard.state_dir")


class Load(Protocol):
    def __call__(self, *, environ: Mapping[str, str]) -> Config: ...


class Daemon:
    def __init__(
        self, service: ServiceContext, follow: Sequence[Path] = (), mapping: Mapping[str, str] = {}
    ) -> None:
        """Raises `SetupError` if it could not run. Nothing is sent."""
        check_destinations(service.config, service.environ)
        self.service = service
        self.ready = asyncio.Event()
        self.heartbeat = Heartbeat(service)
        self._intake = intake = Intake(service, mapping)
        self._span_joiner = SpanJoiner(intake, service.store, service.losses)
        self._closer = UnitCloser(service, intake)
        self._supervisor = Supervisor(service, service.config, service.options)
        self._followers = [Follower(service, intake, path) for path in follow]
        self._server = HttpServer(service, intake, self._span_joiner)
        self._grpc: GrpcServer | None = None
        self._stopping = asyncio.Event()
        self._stop_deadline = anyio.CancelScope()
        self._workers: TaskGroup | None = None
        self._apply(service.config)

    def listen_for_grpc(self, host: str, port: int) -> str:
        """Before `run`. Gives the URL, or raises `SetupError`."""
        from venire.service.grpc_server import GrpcServer

        self._grpc = GrpcServer(self.service, self._span_joiner, self._server.uploads, host, port)
        return self._grpc.url

    async def run(self, listener: socket.socket) -> None:
        with plain_errors():
            await self.heartbeat.beat()
            async with anyio.create_task_group() as background:
                background.start_soon(self.heartbeat.run)
                with self._stop_deadline:
                    await self._work(listener)
                background.cancel_scope.cancel()
            await self.heartbeat.beat()
        self.service.losses.flush(everything=True)
        await self._scrub()
        waiting = sum(state.backlog for state in self.service.evaluators.values())
        fields = {"action": "stopped", "backlog": waiting}
        log.info("Stopped. %d requests wait for the next start.", waiting, extra=fields)

    async def _work(self, listener: socket.socket) -> None:
        async with anyio.create_task_group() as self._workers:
            self._start_supervisor()
            self._workers.start_soon(self._server.serve, [listener])
            if self._grpc:
                self._workers.start_soon(self._grpc.serve, self._stopping)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(
                    run_tasks, self.service, self._intake, self._span_joiner, self._closer
                )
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

    async def reread(self, load: Load) -> None:
        """Take the configuration and secrets as they are now. If one is bad, change nothing."""
        service, environ = self.service, Variables(self.service.environ)
        config = await anyio.to_thread.run_sync(partial(load, environ=environ))
        sign_ins = [
            await anyio.to_thread.run_sync(store.prepare_sign_in, environ)
            for store in (service.store, service.reader)
        ]
        self.reload(config, environ)
        for sign_in in sign_ins:
            sign_in()

    def reload(self, config: Config, environ: Mapping[str, str]) -> None:
        """Raises `SetupError`, and changes nothing, if this configuration cannot take over."""
        service = self.service
        if service.draining or not self.ready.is_set():
            raise SetupError("The daemon is starting or stopping.")
        for key in _NEED_A_RESTART:
            setting = attrgetter(key)
            if setting(config.settings) != setting(service.config.settings):
                raise SetupError(f"A change to `{key}` needs a restart.")
        check_destinations(config, environ)
        tokens = Tokens(environ, config.state_dir)
        options = replace(service.options, environ=environ)
        old, self._supervisor = self._supervisor, Supervisor(service, config, options)
        old.stop()
        service.options, service.tokens = options, tokens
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


def check_destinations(config: Config, environ: Mapping[str, str]) -> None:
    """Raise `SetupError` now for a sink or source that is unusable. Opens no connection."""
    alerts, export = config.settings.evals.alerts, config.settings.evals.otel_export
    pool = ClientPool(concurrency=1, clock=Clock(), environ=environ)
    for block in (alerts, export):
        if block:
            pool.endpoint(config.settings.egress_for(block), block.endpoint_env)
    if export and export.headers_env:
        read_headers(environ, export.headers_env)
    for tool in (*config.settings.evals.sources, *config.settings.evals.sinks):
        Connection(tool, config, pool, environ, Clock())


async def run_with_signals(
    daemon: Daemon,
    listener: socket.socket,
    load: Load,
    announce: Callable[[], None],
) -> None:
    """SIGTERM and Ctrl-C stop the daemon. SIGHUP reloads its configuration and secrets."""
    loop, hung_up = asyncio.get_running_loop(), asyncio.Event()
    # A handler runs in whatever context it interrupts, so it only wakes a task.
    stops = asyncio.Semaphore(0)
    handled = [signal.SIGTERM, signal.SIGINT]
    for number in handled:
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stops.release))
    if sys.platform != "win32":
        handled.append(signal.SIGHUP)
        signal.signal(signal.SIGHUP, lambda *_: loop.call_soon_threadsafe(hung_up.set))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])  # held during the start

    async def stop_when_asked() -> None:
        while await stops.acquire():
            daemon.stop()

    async def reload_when_asked() -> None:
        await daemon.ready.wait()
        _log_config(daemon.service.config, "started", "Started")
        announce()
        while True:
            await hung_up.wait()
            hung_up.clear()
            await _reload(daemon, load)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(stop_when_asked)
        tasks.start_soon(reload_when_asked)
        await daemon.run(listener)
        tasks.cancel_scope.cancel()
    for number in handled:
        signal.signal(number, signal.SIG_IGN)  # the loop is about to close


async def _reload(daemon: Daemon, load: Load) -> None:
    refused = {"action": "reload_refused"}
    kept = "The old configuration, keys and tokens stay in force."
    is_refused = True
    try:
        await daemon.reread(load)
    except VenireError as error:
        log.error("%s %s", kept, error, extra=refused)
    except Exception:
        log.exception(kept, extra=refused)
    else:
        is_refused = False
        _log_config(daemon.service.config, "reloaded", "Reloaded")
    daemon.service.metrics.reload_refused.set(is_refused)


def _log_config(config: Config, action: str, message: str) -> None:
    rates = {each.id: each.sample_rate for each in config.plan.evaluators}
    idle = () if any(rates.values()) else ("No evaluator has a `sample_rate`: nothing is judged.",)
    for warning in (*config.warnings, *idle):
        log.warning("%s", warning, extra={"action": "config_warning"})
    log.info("%s.", message, extra={"action": action, "sample_rates": rates})
