"""Phoenix, MLflow and Langfuse, as sources of traces and labels, and as sinks for verdicts."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager

from venire.config import Config
from venire.config.problems import suggest
from venire.config.schema.tracing_tools import SourceBlock, ToolBlock
from venire.core import Clock, SetupError
from venire.tracing_tools.connection import Connection
from venire.tracing_tools.langfuse import Langfuse
from venire.tracing_tools.mlflow import MLflow
from venire.tracing_tools.phoenix import Phoenix
from venire.tracing_tools.protocol import Tool
from venire.transports.pool import ClientPool

TOOLS: dict[str, Callable[[Connection], Tool]] = {
    "phoenix": Phoenix,
    "mlflow": MLflow,
    "langfuse": Langfuse,
}


@asynccontextmanager
async def connect(
    block: ToolBlock,
    config: Config,
    environ: Mapping[str, str],
    clock: Clock,
    *,
    check: bool = True,
) -> AsyncIterator[Tool]:
    """With `check`, the tool must accept the key and the project. Without, nothing is sent."""
    async with aclosing(ClientPool(concurrency=1, clock=clock, environ=environ)) as pool:
        tool = TOOLS[block.kind](Connection(block, config, pool, environ, clock))
        with tool.connection.explaining():
            if check:
                await tool.check()
            yield tool


def find_source(config: Config, name: str) -> SourceBlock:
    sources = {it.id: it for it in config.settings.evals.sources}
    if name not in sources:
        hint = suggest(name, sources) if sources else "Add one: see docs/tracing-tools.md."
        raise SetupError(f"`evals.sources` has nothing with the id {name[:80]!r}. {hint}")
    return sources[name]
