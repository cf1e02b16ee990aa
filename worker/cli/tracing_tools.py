"""What commands do with tracing tools: read a period, send scores, and fetch labels."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import AsyncGenerator, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from venire.cli.output import warn
from venire.config import Config
from venire.config.moments import moment
from venire.config.schema.tracing_tools import SinkBlock, SourceBlock, ToolBlock
from venire.core import Clock, SetupError, VenireError
from venire.evidence.labels.importing import LabelRow
from venire.judges import Record
from venire.pipeline.redacting import RedactionStep
from venire.plan import Evaluator
from venire.progress import task
from venire.sources import Item, Reader
from venire.sources.items import Parsed
from venire.sources.raw_rows import RawRows
from venire.sources.values import listing
from venire.store import Store
from venire.tracing_tools import connect, find_source
from venire.tracing_tools.labels import Annotated, read_labels
from venire.tracing_tools.periods import Fetched, read_period
from venire.tracing_tools.protocol import iso
from venire.tracing_tools.scores import ScoreOutbox
from venire.transports import CallError

CLOCK = Clock()


class Period(NamedTuple):
    """Of one source."""

    config: Config
    source: SourceBlock
    since: float
    until: float

    @classmethod
    def of(cls, config: Config, name: str, since: str, until: str | None) -> "Period":
        now = time.time()
        begin, end = moment(since, now, "--since"), moment(until or "0s", now, "--until")
        if begin >= end:
            raise SetupError("--since must come before --until, which is now by default.")
        return cls(config, find_source(config, name), begin, end)

    def __str__(self) -> str:
        return f"{self.source.id}, {iso(int(self.since))} to {iso(int(self.until))}"

    def fetch(self) -> Iterator[Fetched]:
        """Raises if it ends early, since nobody could say how much is missing."""
        with asyncio.Runner() as runner, task(f"Pulling {self.source.id}", unit="traces") as pull:
            pages = self._pages()

            async def next_page() -> Fetched | None:
                return await anext(pages, None)

            try:
                while fetched := runner.run(next_page()):
                    pull.done += len(fetched.traces) + len(fetched.missing)
                    yield fetched
            except CallError as error:
                raise VenireError(
                    f"{error} The pull ended after {pull.done:,} traces, of an unknown number, "
                    "so none was used. Run the command again."
                ) from None
        if not pull.done:
            raise VenireError(f"There is no trace in {self}. Give an earlier --since.")

    async def _pages(self) -> AsyncGenerator[Fetched, None]:
        whole = "session" in self.config.plan.units
        async with connect(self.source, self.config, os.environ, CLOCK) as tool:
            async for fetched in read_period(tool, self.since, self.until, whole_sessions=whole):
                yield fetched

    def items(self, mapping: Mapping[str, str], raw: RawRows) -> Iterator[Item]:
        """Fetches the whole period before it returns, so that a pull that fails spends nothing."""
        outside: set[str] = set()
        is_fetched = False

        def rows() -> Iterator[Parsed]:
            nonlocal is_fetched
            for fetched in self.fetch():
                outside.update(() if fetched.in_period else (it.id for it in fetched.traces))
                for row in fetched.rows(self.source.id):
                    if fetched.in_period and type(row) is tuple:
                        raw.add(row[1])
                    yield row
            is_fetched = True

        def is_wanted(it: Item) -> bool:
            return not isinstance(it, Record) or it.unit == "session" or it.trace_id not in outside

        read = Reader(mapping, self.config.plan.units).read_many(rows())
        items, first = raw.counted(filter(is_wanted, read)), []
        for item in items:  # the reader keeps spans on disk until the last, so few items come early
            first.append(item)
            if is_fetched:
                break
        return chain(first, items)

    def labels(self, metric: str | None, annotation: str | None) -> list[LabelRow]:
        evaluators = _by_annotation(self.config, metric, annotation)

        async def read() -> Annotated:
            async with connect(self.source, self.config, os.environ, CLOCK) as tool:
                return await read_labels(tool, self.since, self.until, evaluators)

        found = asyncio.run(read())
        if found.not_by_people:
            warn(f"Left out {found.not_by_people:,} scores that were not marked as a person's.")
        if found.misplaced:
            warn(f"Left out {found.misplaced:,} annotations that are not on what their judge sees.")
        if found.other_names and not annotation:
            names, cure = listing(found.other_names), "--annotation NAME --metric METRIC"
            warn(f"Left out annotations named {names}. To take those of one name, pass {cure}.")
        if not found.rows:
            raise SetupError(f"No person's annotation named {listing(evaluators)} is in {self}.")
        return found.rows


def _by_annotation(config: Config, metric: str | None, name: str | None) -> dict[str, Evaluator]:
    judges = [it for it in config.plan.evaluators if it.judge.seats]
    chosen = [it for it in judges if metric in (None, it.id, it.metric)]
    if not chosen or (name and len({it.metric for it in chosen}) > 1):
        known = ", ".join(dict.fromkeys(it.metric for it in judges)) or "none is configured"
        raise SetupError(f"Say which judged metric the labels are for, with --metric: {known}.")
    if name:
        return {name: chosen[0]}
    return {it.metric: it for it in reversed(chosen)} | {it.id: it for it in chosen}


async def _check(block: ToolBlock, config: Config) -> None:
    async with connect(block, config, os.environ, CLOCK):
        pass


def check_sinks(config: Config) -> None:
    """So that a wrong key or project stops a run before it spends."""
    for block in config.settings.evals.sinks:
        asyncio.run(_check(block, config))


class ToolProbe(NamedTuple):
    path: str
    id: str
    ok: bool
    detail: str


def probe_tools(config: Config) -> Iterator[ToolProbe]:
    evals = config.settings.evals
    for key, blocks in (("sources", evals.sources), ("sinks", evals.sinks)):
        for index, block in enumerate(blocks):
            fault = ""
            try:
                asyncio.run(_check(block, config))
            except VenireError as error:
                fault = str(error)
            yield ToolProbe(f"evals.{key}[{index}]", block.id, not fault, fault)


def send_scores(config: Config) -> bool:
    """Sends all that waits in the store. False if a sink was down, or rejected a score."""
    with Store(config.plan.store, CLOCK) as store:
        store.hide_text_after(config.plan.capture.ttl)
        redact = RedactionStep(config.plan.evaluators, store)
        sinks = config.settings.evals.sinks
        went_well = [asyncio.run(_send(block, config, store, redact)) for block in sinks]
    return all(went_well)


async def _send(block: SinkBlock, config: Config, store: Store, redact: RedactionStep) -> bool:
    counts: Counter[str] = Counter()
    try:
        async with connect(block, config, os.environ, CLOCK, check=False) as tool:
            outbox = ScoreOutbox(tool, block, config.plan, redact.data)
            counts = outbox.counts
            while page := await store.write(outbox.take):
                await outbox.send(page)
                await store.write(outbox.remove, page)
    except (CallError, SetupError) as error:
        warn(
            f"{error} {counts['sent']:,} scores were sent. The rest wait in the store for the next "
            "`score` or `serve`, and are not paid for again."
        )
        return False
    warn(f"Sent {counts['sent']:,} new scores to {block.id}.")
    if counts["withdrawn"]:
        warn(f"Withdrew {counts['withdrawn']:,} scores whose verdicts no longer count.")
    if counts["no_target"]:
        warn(f"{counts['no_target']:,} verdicts name no span, trace or session, and were not sent.")
    if counts["missing"]:
        warn(f"{block.id} lacks the span, trace or session of {counts['missing']:,} verdicts.")
    if counts["rejected"]:
        warn(f"{block.id} rejected {counts['rejected']:,} scores. Its own log should say why.")
    return not counts["rejected"]
