"""The scoring behind a `Run`: items come in from one queue, and outcomes go out by another."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import closing

import anyio
from anyio.lowlevel import checkpoint

from venire.api.handoff import Handoff
from venire.api.reading import in_python_terms
from venire.api.session import Done, Feed, Session, Stopped
from venire.core import SetupError
from venire.outcome import Outcome
from venire.pipeline import Options, Pipeline, Source, Work
from venire.pipeline.scoring.scoring import Scoring
from venire.pipeline.scoring.spool import RunSpool
from venire.pipeline.scoring.summary import Summary
from venire.plan import Evaluator, Plan
from venire.sources import Item
from venire.store import Store

log = logging.getLogger("venire")

QUEUED = 128


class Streaming(Session):
    def __init__(self, plan: Plan, options: Options, *, whole: bool, watched: bool) -> None:
        """With `whole`, all is read before any is judged. `watched`: the outcomes are wanted."""
        super().__init__(plan, options)
        self.inbox: Handoff[Item] = Handoff(QUEUED)
        self.outbox: Handoff[Outcome] = Handoff(QUEUED)
        self.summary: Summary | None = None
        self._whole = whole
        self._queues = {} if whole else {e.id: Handoff[Work](QUEUED) for e in plan.evaluators}
        self._source_error: BaseException | None = None
        if not watched:
            self.outbox.close()

    def end_input(self, error: BaseException | None = None) -> None:
        self._source_error = self._source_error or error
        self.inbox.close()

    async def _work(self, store: Store) -> None:
        with closing(_Sheet(self._queues)) as self._sheet:
            self._pipeline = _Watched(self, store)
            self._scoring = Scoring(self._pipeline, self._sheet, in_draw_order=self._whole)
            await self._until_done(self._pipeline, self._score)
            self.summary = summary = self._scoring.summary()
        if self._source_error:
            raise self._source_error
        for name, result in summary.evaluators.items():
            if result.stopped:
                raise Stopped(f"{name} stopped. {result.stopped}")
        if summary.unreadable and not summary.read and not summary.interrupted:
            first = summary.unreadable_lines[0]
            raise SetupError(
                f"No record could be read. {first.place}: {in_python_terms(first.why)}"
            )

    async def _score(self) -> None:
        if self._whole:
            await self._survey()
            if not self._source_error:
                await self._scoring.judge()
            return
        async with anyio.create_task_group() as lanes:
            for evaluator in self.plan.evaluators:
                if evaluator.sample_rate:
                    queue, clock = self._queues[evaluator.id], self.options.clock
                    feed = Feed(queue, clock, self._note)
                    lanes.start_soon(feed.drain, self._pipeline, evaluator)
            await self._survey()
            for queue in self._queues.values():
                queue.close()

    async def _survey(self) -> None:
        unreadable = self._scoring.survey.unreadable_shown
        while items := await self.inbox.take():
            shown = len(unreadable)
            self._scoring.read(items)
            for row in unreadable[shown:]:
                why = in_python_terms(row.why)
                log.warning("%s: %s", row.place, why, extra={"action": "unreadable"})
            await self.publish()
            for queue in self._queues.values():
                await queue.put(())
            await checkpoint()

    async def _note(self, done: Done) -> None:
        self._sheet.add_results(done)

    async def publish(self) -> None:
        fresh, self._sheet.fresh = self._sheet.fresh, []
        if fresh:
            await self.outbox.put(fresh)

    def wind_down(self) -> None:
        self._pipeline.halt()
        self.inbox.close()
        for queue in self._queues.values():
            queue.close()

    def _halt(self) -> None:
        self._scoring.interrupt()
        self.wind_down()
        self.outbox.close()

    def _release_callers(self) -> None:
        self.inbox.close()
        self.outbox.close()


class _Sheet(RunSpool):
    """Shows each result as it comes. An evaluator with a queue gets its work there, at once."""

    def __init__(self, queues: dict[str, Handoff[Work]]) -> None:
        super().__init__(keep_outcomes=False)
        self.fresh: list[Outcome] = []
        self._queues = queues

    def add_waiting(self, evaluator: str, works: Sequence[Work]) -> None:
        if evaluator in self._queues:
            self._queues[evaluator].add(works)
        else:
            super().add_waiting(evaluator, works)

    def add_results(self, done: Iterable[tuple[Work, Outcome]], *, kept: bool = False) -> None:
        done = list(done)
        super().add_results(done, kept=kept)
        self.fresh += [outcome for _, outcome in done]


class _Watched(Pipeline):
    """Goes no faster than its outcomes are taken, and ends when any one judge stops."""

    def __init__(self, streaming: Streaming, store: Store) -> None:
        super().__init__(streaming.plan, store, streaming.options)
        self._streaming = streaming

    async def judge(self, evaluator: Evaluator, source: Source, reopen: bool = True) -> None:
        await super().judge(evaluator, _Published(source, self._streaming), reopen)
        if self.executor(evaluator).halt.reason:
            self._streaming.wind_down()


class _Published:
    def __init__(self, source: Source, streaming: Streaming) -> None:
        self.take = source.take
        self._source = source
        self._streaming = streaming

    async def acknowledge(self, done: Done) -> None:
        await self._source.acknowledge(done)
        await self._streaming.publish()
