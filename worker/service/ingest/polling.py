"""Polls a tracing tool for new spans.

A span is stored when it ends, or much later if its exporter was held up. So polls overlap, and
hashes of what was read keep anything from being taken twice. Most polls look back a little way.
A sweep looks back over all of `late`. Sweeps are spaced to cost about one request a poll.
"""

from collections.abc import Iterable, Sequence

import anyio
from msgspec.structs import replace

from venire.config.schema.tracing_tools import SourceBlock
from venire.service.context import ServiceContext
from venire.service.http.problems import HttpProblem
from venire.service.ingest.intake import Intake
from venire.service.ingest.parsing import Parser
from venire.sources.items import Parsed
from venire.sources.reader import as_plain
from venire.store.daemon.tool_sources import (
    Position,
    Seen,
    find_position,
    forget_seen,
    mark_seen,
    save_position,
    seen_among,
)
from venire.store.judging.identity import hash_number
from venire.tracing_tools import connect
from venire.tracing_tools.periods import fetch
from venire.tracing_tools.protocol import Arrivals, SpanRow, Tool, batches

DOOR = "source"
OVERLAP = 120  # seconds
_REMEMBERED = 24 * 3600  # seconds past a sweep's reach, for the early spans of a long trace
_LARGE = 2**30  # so that spans are read in a thread


class Poller:
    """Keep one for each source: its reader remembers the calls that a later span may wrap."""

    def __init__(self, service: ServiceContext, intake: Intake) -> None:
        self._service, self._intake = service, intake
        self._parser = Parser()

    async def poll(self, block: SourceBlock) -> None:
        service, config = self._service, self._service.config
        store, now = service.store, service.clock.time()
        async with connect(block, config, service.environ, service.clock, check=False) as tool:
            source = tool.connection.key
            if not (at := await store.read(find_position, source)):
                at = Position(floor=now - block.backfill, polled_at=now, swept_at=now)
                await store.write(save_position, source, at)
            if is_sweep := now >= at.sweep_due:
                await tool.check()
                since, cursor = at.swept_at - max(block.late, block.backfill), at.sweep_cursor
            else:
                since, cursor = at.polled_at - OVERLAP, at.cursor
            done, requests = replace(at, polled_at=now), 0
            async for page in tool.arrivals(max(since, at.floor), cursor):
                requests += 1 + await self._take(tool, block.id, page, is_sweep)
                done = replace(done, cursor=page.cursor)
                if service.config is not config:  # a reload may withdraw consent
                    return
        if is_sweep:
            # A tool may commit spans out of order, so the next sweep starts where this poll did.
            again = done.cursor if at.cursor is None else at.cursor
            due = now + min(requests * block.poll, block.late)
            done = replace(done, swept_at=now, sweep_due=due, sweep_cursor=again)
        await store.write(save_position, source, done)
        while is_sweep and await store.write(forget_seen, source, since - _REMEMBERED):
            pass

    async def _take(self, tool: Tool, name: str, page: Arrivals, is_sweep: bool) -> int:
        """Returns how many fetches it made."""
        source, write = tool.connection.key, self._service.store.write_concurrently
        await self._admit(source, name, page.spans)
        changed = await self._unseen(source, "trace", page.traces)
        wanted = page.traces if is_sweep and page.hides_growth else changed
        fetches = list(batches(list(dict.fromkeys(page.traces[key] for key in wanted))))
        for trace_ids in fetches:
            fetched = await fetch(tool, trace_ids)
            await self._admit(source, name, [span for it in fetched.traces for span in it.spans])
            given = {trace.id for trace in fetched.traces}
            missing = await self._unseen(source, "missing", fetched.missing)
            self._service.losses.pass_over(DOOR, "no_spans", len(missing))
            read = [it for key, it in changed.items() if page.traces[key] in given]
            if read or missing:
                await write(mark_seen, [*read, *missing.values()])
        return len(fetches)

    async def _admit(self, source: str, name: str, spans: Sequence[SpanRow]) -> None:
        by_key = {span.key: span.row for span in spans}
        if not (new := await self._unseen(source, "span", by_key)):
            return
        rows: list[Parsed] = [(name, by_key[key]) for key in new]
        pieces = self._intake.pieces()
        items = await self._parser.items(lambda: map(as_plain, rows), _LARGE, pieces=pieces)
        while True:
            try:
                await self._intake.admit(DOOR, items, pieces=pieces.found, seen=list(new.values()))
                return
            except HttpProblem:  # the backlog is full, and the tool keeps the rest meanwhile
                await anyio.sleep(0.5)

    async def _unseen(self, source: str, kind: str, keys: Iterable[str]) -> dict[str, Seen]:
        hashes = {key: hash_number(source, kind, key) for key in keys}
        seen = await self._service.store.read(seen_among, list(hashes.values())) if hashes else ()
        return {key: Seen(it, source) for key, it in hashes.items() if it not in seen}
