"""Passes things between threads, whether each blocks or runs an event loop."""

import asyncio
import math
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from threading import Lock
from typing import Generic, TypeVar

T = TypeVar("T")


class Signal:
    """Happens once. Any thread or loop may wait for it."""

    def __init__(self) -> None:
        self._future: Future[None] = Future()
        self._future.set_running_or_notify_cancel()  # a waiter that gives up must not cancel it

    @property
    def is_set(self) -> bool:
        return self._future.done()

    def set(self) -> None:
        with suppress(InvalidStateError):
            self._future.set_result(None)

    async def wait(self) -> None:
        await asyncio.wrap_future(self._future)

    def wait_sync(self) -> None:
        self._future.result()


class Handoff(Generic[T]):
    """A queue that moves items in bulk, since waking a thread costs a tenth of a judgment."""

    def __init__(self, most: float = math.inf) -> None:
        self.closed = False
        self._most = most
        self._items: list[T] = []
        self._lock = Lock()
        self._change: Signal | None = None

    @property
    def exhausted(self) -> bool:
        return self.closed and not self._items

    def add(self, items: Iterable[T]) -> bool:
        """Never waits. False if the queue is closed."""
        with self._lock:
            if self.closed:
                return False
            self._items += items
        self._announce()
        return True

    async def put(self, items: Iterable[T]) -> bool:
        """Add, and then wait until there is room for more."""
        added = self.add(items)
        while change := self._unless(self._has_room):
            await change.wait()
        return added and not self.closed

    def put_sync(self, items: Iterable[T]) -> bool:
        added = self.add(items)
        while change := self._unless(self._has_room):
            change.wait_sync()
        return added and not self.closed

    async def wait(self) -> None:
        while change := self._unless(self._has_news):
            await change.wait()

    async def take(self) -> list[T]:
        """Wait for items. None at all means that there will be no more."""
        await self.wait()
        return self.take_now()

    def take_sync(self) -> list[T]:
        while change := self._unless(self._has_news):
            change.wait_sync()
        return self.take_now()

    def take_now(self, most: int | None = None) -> list[T]:
        with self._lock:
            taken = self._items[:most]
            del self._items[:most]
        self._announce()
        return taken

    def close(self) -> None:
        with self._lock:
            self.closed = True
        self._announce()

    def _has_room(self) -> bool:
        return self.closed or len(self._items) < self._most

    def _has_news(self) -> bool:
        return self.closed or bool(self._items)

    def _unless(self, condition: Callable[[], bool]) -> Signal | None:
        """What to wait for, if the condition does not hold yet."""
        with self._lock:
            if condition():
                return None
            self._change = self._change or Signal()
            return self._change

    def _announce(self) -> None:
        if self._change:
            with self._lock:
                change, self._change = self._change, None
            if change:
                change.set()
