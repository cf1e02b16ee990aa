"""One input being scored, as its caller sees it."""

import asyncio
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping, Sized
from contextvars import copy_context
from os import PathLike
from threading import Thread

from venire.api.handoff import Handoff
from venire.api.reading import File, Row, read_all, snapshot
from venire.api.streaming import QUEUED, Streaming
from venire.core import SetupError
from venire.judges import Record
from venire.outcome import Outcome
from venire.pipeline import Options
from venire.pipeline.scoring.summary import Summary
from venire.plan import Plan

Records = Iterable[Row] | AsyncIterable[Row] | File

_THREAD_BOUND = (
    "Venire reads an iterator on another thread while you loop over outcomes. Open the "
    "connection inside your generator, pass a list, or call `summary_sync()` without looping."
)


class Run:
    """Loop over it, with `for` or `async for`, for each outcome once it is stored.

    Leaving the loop ends the run: nothing more is sent, and the calls in flight are kept.
    """

    def __init__(
        self, plan: Plan, options: Options, records: Records, mapping: Mapping[str, str]
    ) -> None:
        if isinstance(records, Mapping | Record):
            raise SetupError("`score` takes many records. Put this one in a list, or use `judge`.")
        if not isinstance(records, Iterable | AsyncIterable | PathLike):
            raise SetupError("`score` takes an iterable or async iterable of records, or a path.")
        self._plan = plan
        self._options = options
        self._records = records
        self._mapping = mapping
        self._session: Streaming | None = None
        self._pump: asyncio.Task[None] | None = None
        self._reported = False

    def __iter__(self) -> Iterator[Outcome]:
        source = self._sync_source()
        session = self._start(watched=True)
        self._read_aside(session, source)
        try:
            while outcomes := session.outbox.take_sync():
                yield from outcomes
        finally:
            session.stop()
        session.ended.wait_sync()
        self._raise_any(session)

    def __aiter__(self) -> AsyncIterator[Outcome]:
        return _Outcomes(self, self._start_async(watched=True))

    async def summary(self) -> Summary:
        """After a loop, what that came to. Without one, scores the whole input first."""
        session = self._finishing() or self._start_async(watched=False)
        try:
            await session.ended.wait()
        finally:
            self._leave(session)
        return self._summary(session)

    def summary_sync(self) -> Summary:
        """`summary` for code that does not await. It works inside a running loop too."""
        if (session := self._finishing()) is None:
            source = self._sync_source()
            self._read(session := self._start(watched=False), source)
        try:
            session.ended.wait_sync()
        finally:
            session.stop()
        return self._summary(session)

    def _sync_source(self) -> Iterable[Row] | File:
        if not isinstance(self._records, Iterable | PathLike):
            raise SetupError("These records are async. Use `async for`, or `await run.summary()`.")
        return self._records

    def _start(self, *, watched: bool) -> Streaming:
        if self._session:
            raise SetupError("A run can be looped over once. Call `score` again; that is free.")
        whole = not watched or isinstance(self._records, Sized | PathLike)
        self._session = Streaming(self._plan, self._options, whole=whole, watched=watched)
        self._watched = watched
        self._session.start()
        return self._session

    def _start_async(self, *, watched: bool) -> Streaming:
        loop = asyncio.get_running_loop()
        session, records = self._start(watched=watched), self._records
        if isinstance(records, AsyncIterable):
            rows: Handoff[object] = Handoff(QUEUED)
            self._pump = loop.create_task(_pump(records, rows, session))
            self._pump.add_done_callback(lambda _: rows.close())
            self._read_aside(session, _drained(rows))
        else:
            self._read_aside(session, records)
        return session

    def _finishing(self) -> Streaming | None:
        """The session, if there is one. A loop that is still open on it would hold it up."""
        if self._session and self._watched and not self._session.outbox.closed:
            self._leave(self._session)
        return self._session

    def _leave(self, session: Streaming) -> None:
        session.stop()
        if (pump := self._pump) and not pump.done() and not pump.get_loop().is_closed():
            pump.get_loop().call_soon_threadsafe(pump.cancel)

    def _read_aside(self, session: Streaming, source: Iterable[object] | File) -> None:
        """A source that blocks must hold up neither the caller's loop nor the outcomes."""
        arguments = (self._read, session, source)
        Thread(target=copy_context().run, args=arguments, name="venire-input", daemon=True).start()

    def _read(self, session: Streaming, source: Iterable[object] | File) -> None:
        try:
            read_all(source, self._mapping, session.inbox.put_sync)
        except BaseException as error:
            if "same thread" in str(error):
                error.add_note(_THREAD_BOUND)
            session.end_input(error)
        else:
            session.end_input()

    def _raise_any(self, session: Streaming) -> None:
        if session.error and not (self._reported and session.summary):
            self._reported = True
            raise session.error

    def _summary(self, session: Streaming) -> Summary:
        self._raise_any(session)
        assert session.summary
        return session.summary


class _Outcomes:
    """No async generator: one that is dropped is closed only later, and spends until then."""

    def __init__(self, run: Run, session: Streaming) -> None:
        self._run = run
        self._session = session
        self._ready: deque[Outcome] = deque()

    def __aiter__(self) -> "_Outcomes":
        return self

    async def __anext__(self) -> Outcome:
        if not self._ready:
            try:
                self._ready += await self._session.outbox.take()
            except asyncio.CancelledError:
                self._run._leave(self._session)
                raise
        if self._ready:
            return self._ready.popleft()
        await self.aclose()
        self._run._raise_any(self._session)
        raise StopAsyncIteration

    async def aclose(self) -> None:
        self._run._leave(self._session)
        await self._session.ended.wait()

    def __del__(self) -> None:
        self._run._leave(self._session)


async def _pump(records: AsyncIterable[Row], rows: Handoff[object], session: Streaming) -> None:
    try:
        async for row in records:
            if session.inbox.closed or not await rows.put([snapshot(row)]):
                return
    except asyncio.CancelledError:
        session.stop()
        raise
    except Exception as error:
        rows.add([_Failure(error)])


class _Failure:
    def __init__(self, error: Exception) -> None:
        self.error = error


def _drained(rows: Handoff[object]) -> Iterator[object]:
    while taken := rows.take_sync():
        for row in taken:
            if isinstance(row, _Failure):
                raise row.error
            yield row
