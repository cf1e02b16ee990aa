"""Reads one period of a source, in whole traces."""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import NamedTuple

from venire.sources import Unreadable
from venire.sources.items import Parsed
from venire.tracing_tools.protocol import Tool, Trace, batches, sessions_of

_NO_SPANS = "the tool lists this trace, but does not give all its spans; try again in a moment"


class Fetched(NamedTuple):
    traces: list[Trace]
    missing: list[str]
    in_period: bool = True  # False for traces that only complete a session

    def rows(self, source: str) -> Iterator[Parsed]:
        for trace in self.traces:
            yield from ((f"{source}:{trace.id}", span.row) for span in trace.spans)
        for trace_id in self.missing:
            yield Unreadable(f"{source}:{trace_id}", _NO_SPANS)


async def fetch(tool: Tool, trace_ids: Sequence[str], in_period: bool = True) -> Fetched:
    traces = await tool.fetch(trace_ids)
    found = {trace.id for trace in traces}
    return Fetched(traces, [it for it in trace_ids if it not in found], in_period)


async def read_period(
    tool: Tool, since: float, until: float, *, whole_sessions: bool = False
) -> AsyncIterator[Fetched]:
    """With `whole_sessions`, then also the rest of each session that the period cuts through."""
    listed = dict.fromkeys([it async for it in tool.begun(since, until)])
    sessions: set[str] = set()
    for trace_ids in batches(list(listed)):
        fetched = await fetch(tool, trace_ids)
        sessions.update(sessions_of(fetched.traces) if whole_sessions else ())
        yield fetched
    for some in batches(sorted(sessions)):
        rest = dict.fromkeys([it async for it in tool.in_sessions(some) if it not in listed])
        for trace_ids in batches(list(rest)):
            yield await fetch(tool, trace_ids, in_period=False)
