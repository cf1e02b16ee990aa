"""A queue between threads that either block or run an event loop."""

import asyncio
import math
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from threading import Lock
from typing import Generic, TypeVar

T = TypeVar("T")

QUEUED = 128  # how far a producer gets ahead of its consumer


class ThreadEvent:
    """An event that is set once. Any thread can wait for it, and any event loop."""

    def __init__(self) -> None:
        self._future: Future[None] = Future()
        self._future.set_running_or_notify_cancel()  # a cancelled waiter must not cancel it

    def set(self) -> None:
        with suppress(InvalidStateError):
            self._future.set_result(None)

    def is_set(self) -> bool:
        return self._future.done()

    async def wait(self) -> None:
        await asyncio.wrap_future(self._future)

    def wait_sync(self) -> None:
        self._future.result()


class BulkQueue(Generic[T]):
    """Hands over all waiting items at once: a call across threads for each would cost too much."""

    def __init__(self, most: float = math.inf) -> None:
        self.closed = False
        self.error: BaseException | None = None  # what ended the producer
        self._most = most
        self._items: list[T] = []
        self._lock = Lock()
        self._change: ThreadEvent | None = None

    def add(self, items: Iterable[T]) -> bool:
        """Never waits. False if the queue is closed."""
        with self._lock:
            if self.closed:
                return False
            self._items += items
        self._notify()
        return True

    async def put(self, items: Iterable[T]) -> bool:
        """Add, and then wait until there is room for more."""
        self.add(items)
        while change := self._unless(self._has_room):
            await change.wait()
        return not self.closed

    def put_sync(self, items: Iterable[T]) -> bool:
        self.add(items)
        while change := self._unless(self._has_room):
            change.wait_sync()
        return not self.closed

    async def take(self, most: int | None = None) -> list[T]:
        """Wait for items. An empty list means that there will be no more."""
        while change := self._unless(self._can_take):
            await change.wait()
        return self.take_sync(most)

    def take_sync(self, most: int | None = None) -> list[T]:
        while change := self._unless(self._can_take):
            change.wait_sync()
        with self._lock:
            taken = self._items[:most]
            del self._items[:most]
        self._notify()
        return taken

    def close(self, error: BaseException | None = None) -> None:
        with self._lock:
            self.closed, self.error = True, self.error or error
        self._notify()

    def _has_room(self) -> bool:
        return self.closed or len(self._items) < self._most

    def _can_take(self) -> bool:
        return self.closed or bool(self._items)

    def _unless(self, condition: Callable[[], bool]) -> ThreadEvent | None:
        """What to wait for, if the condition does not hold yet."""
        with self._lock:
            if condition():
                return None
            self._change = self._change or ThreadEvent()
            return self._change

    def _notify(self) -> None:
        if self._change:
            with self._lock:
                change, self._change = self._change, None
            if change:
                change.set()
