"""The daemon's work with tracing tools: it polls each source, and sends scores to each sink."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Generic, TypeVar

from venire.config import Config
from venire.config.schema.settings import Evals
from venire.config.schema.tracing_tools import SinkBlock, SourceBlock, ToolBlock
from venire.core import SetupError, VenireError
from venire.service.context import ServiceContext
from venire.service.ingest.intake import Intake
from venire.service.ingest.polling import Poller
from venire.service.sinks.outbox import TIMEOUT, deliver
from venire.store import StoreUnavailable
from venire.tracing_tools import connect
from venire.tracing_tools.scores import ScoreOutbox

Block = TypeVar("Block", bound=ToolBlock)

log = logging.getLogger(__name__)

PAUSE = 30.0  # seconds after a wrong key or project, unless a reload comes first


class ToolTask(ABC, Generic[Block]):
    """A tool's fault is logged once, and never stops the daemon. Nothing is lost meanwhile."""

    key: ClassVar[str]  # under `evals`
    once_per_fleet: ClassVar[bool]

    def __init__(self, service: ServiceContext, block_id: str) -> None:
        self.name = f"{self.key}.{block_id}"
        self._service, self._id = service, block_id
        self._fault: str | None = None
        self._paused_until = 0.0
        self._paused_under: Config | None = None

    @abstractmethod
    async def _work(self, block: Block) -> None: ...

    @abstractmethod
    def interval(self, evals: Evals) -> float | None:
        """None while it is off, or a reload has removed it."""

    def _block(self, evals: Evals) -> Block | None:
        return next((it for it in getattr(evals, self.key) if it.id == self._id), None)

    async def run(self, service: ServiceContext) -> None:
        config, clock = service.config, service.clock
        block = self._block(config.settings.evals)
        if not block or (self._paused_under is config and clock.time() < self._paused_until):
            return
        try:
            await self._work(block)
        except StoreUnavailable:
            raise
        except VenireError as error:
            if is_setup := isinstance(error, SetupError):
                self._paused_under, self._paused_until = config, clock.time() + PAUSE
            if str(error) != self._fault:
                level, fields = logging.ERROR if is_setup else logging.WARNING, {"tool": block.id}
                log.log(level, "%s Still trying.", error, extra={"action": "tool_failed", **fields})
            self._fault = str(error)
        else:
            if self._fault:
                fields = {"action": "tool_recovered", "tool": block.id}
                log.info("%s answers again.", block.id, extra=fields)
            self._fault = None


class SourceTask(ToolTask[SourceBlock]):
    key, once_per_fleet = "sources", True

    def __init__(self, service: ServiceContext, intake: Intake, block_id: str) -> None:
        super().__init__(service, block_id)
        self._poller = Poller(service, intake)

    def interval(self, evals: Evals) -> float | None:
        block = self._block(evals)
        return block.poll if block and block.poll else None

    async def _work(self, block: SourceBlock) -> None:
        await self._poller.poll(block)


class SinkTask(ToolTask[SinkBlock]):
    key, once_per_fleet = "sinks", False  # `deliver` takes its own lease
    _checked: Config | None = None  # the configuration whose key and project the tool has accepted

    def interval(self, evals: Evals) -> float | None:
        return 1 if self._block(evals) else None

    async def _work(self, block: SinkBlock) -> None:
        service, config = self._service, self._service.config
        check = self._checked is not config or self._fault is not None
        async with connect(block, config, service.environ, service.clock, check=check) as tool:
            self._checked = config
            tool.connection.retries, tool.connection.timeout = False, TIMEOUT  # `deliver` waits
            outbox = ScoreOutbox(tool, block, config.plan, service.redact.data)
            await deliver(outbox, service)
        if count := outbox.counts["given_up"]:
            log.warning(
                "The sink %s did not take %d scores in an hour, so they are given up. It lacks "
                "their spans, or its own log says why.",
                *(block.id, count),
                extra={"action": "scores_given_up", "tool": block.id, "count": count},
            )


def tool_tasks(
    service: ServiceContext, intake: Intake, started: set[str]
) -> Iterator[ToolTask[Any]]:
    """Those whose names are not yet in `started`, to which it adds them."""
    evals = service.config.settings.evals
    for block in (*evals.sources, *evals.sinks):
        is_sink = isinstance(block, SinkBlock)
        if (name := f"{'sinks' if is_sink else 'sources'}.{block.id}") not in started:
            started.add(name)
            yield SinkTask(service, block.id) if is_sink else SourceTask(service, intake, block.id)
