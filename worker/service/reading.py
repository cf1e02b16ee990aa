"""Turns what comes in at a door into items."""

import asyncio
from collections.abc import Callable, Iterable, Mapping

import anyio

from venire.judges import Record
from venire.sources import Item, Reader
from venire.sources.items import NO_CONTENT, Parsed

_QUICK_BYTES = 2**19


class Reading:
    """It joins the spans and events of one call, though they come in different bodies."""

    def __init__(self, mapping: Mapping[str, str] = {}) -> None:
        self._reader = Reader(mapping)
        self._busy = asyncio.Lock()

    async def items(self, parse: Callable[[], Iterable[Parsed]], size: int) -> list[Item]:
        """A large body is read in a thread, so that the judging goes on meanwhile."""

        def read() -> list[Item]:
            return [
                # The answer may yet come, as a log event.
                NO_CONTENT
                if type(item) is Record and item.span_id and item.response is None
                else item
                for item in self._reader.read_parsed(parse())
            ]

        async with self._busy:
            return read() if size <= _QUICK_BYTES else await anyio.to_thread.run_sync(read)
