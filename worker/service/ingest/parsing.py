"""Parses HTTP bodies and followed lines into items."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from itertools import islice

import anyio

from venire.sources import Item, Reader
from venire.sources.items import Parsed
from venire.sources.scratch import Origin

_QUICK_BYTES = 2**19


class Parser:
    """Keeps one `Reader`, so that a span which wraps an earlier body's call is recognised."""

    def __init__(self, mapping: Mapping[str, str] = {}) -> None:
        self._reader = Reader(mapping)
        self._busy = asyncio.Lock()

    async def items(
        self,
        parse: Callable[[], Iterable[Parsed]],
        size: int,
        most: int | None = None,
        origin: Origin | None = None,
    ) -> list[Item]:
        """A large body is read in a thread, so that the judging goes on meanwhile."""

        def read() -> list[Item]:
            return list(islice(self._reader.read_parsed(parse(), origin), most))

        async with self._busy:
            return read() if size <= _QUICK_BYTES else await anyio.to_thread.run_sync(read)
