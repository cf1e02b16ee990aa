"""Parses HTTP bodies and followed lines into items."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from itertools import islice

import anyio
import msgspec

from venire.sources import Item, Reader
from venire.sources.items import Parsed
from venire.sources.reader import Pieces
from venire.sources.scratch import Origin

_QUICK_BYTES = 2**19
_SLICE_BYTES = 2**21


class Parser:
    """Keeps one `Reader`, so that a span which wraps an earlier body's call is recognised."""

    def __init__(self, mapping: Mapping[str, str] = {}) -> None:
        self.mapping = mapping
        self._reader = Reader(mapping)
        self._busy = asyncio.Lock()

    async def items(
        self,
        parse: Callable[[], Iterable[Parsed]],
        size: int,
        most: int | None = None,
        origin: Origin | None = None,
        pieces: Pieces | None = None,
    ) -> list[Item]:
        """A large body is read in a thread, so that the judging goes on meanwhile."""

        def read() -> list[Item]:
            return list(islice(self._reader.read_parsed(parse(), origin, pieces), most))

        async with self._busy:
            return read() if size <= _QUICK_BYTES else await anyio.to_thread.run_sync(read)

    async def slices(
        self, documents: Iterable[Parsed], origin: Origin | None, pieces: Pieces | None = None
    ) -> AsyncIterator[list[Item]]:
        """A few megabytes of items at a time, for a body that is too large to hold."""
        items = self._reader.read_parsed(documents, origin, pieces)

        def read() -> list[Item]:
            some, size = [], 0
            for item in items:
                some.append(item)
                if (size := size + len(msgspec.json.encode(item))) > _SLICE_BYTES:
                    break
            return some

        while True:
            async with self._busy:
                some = await anyio.to_thread.run_sync(read)
            if not some:
                return
            yield some
