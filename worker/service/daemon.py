"""Starts the daemon's parts, and stops them in order."""

import asyncio
import socket

import anyio

from venire.config import Config
from venire.pipeline.pipeline import plain_errors
from venire.service.app import HttpServer
from venire.service.context import EvaluatorState, Service
from venire.service.schedule import run_chores


class Daemon:
    def __init__(self, service: Service) -> None:
        self.service = service
        self._server = HttpServer(service)
        self.ready = asyncio.Event()
        self.reload(service.config)

    async def run(self, listener: socket.socket) -> None:
        with plain_errors():
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(run_chores, self.service)
                self.ready.set()
                await self._server.serve([listener])
                tasks.cancel_scope.cancel()

    def reload(self, config: Config) -> None:
        self.service.config = config
        self.service.evaluators = {
            each.id: EvaluatorState(each.sample_rate) for each in config.plan.evaluators
        }

    def stop(self) -> None:
        self.service.draining = self._server.should_exit = True
