"""Long work says here how far it has come. The command line shows that; nothing else reads it."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")

BYTES = "bytes"


@dataclass(eq=False, slots=True)
class Task:
    name: str
    total: int = 0  # 0 if it is not known
    unit: str = ""
    done: int = 0
    note: str = ""
    began: float = field(default_factory=time.monotonic)


under_way: list[Task] = []  # the latest is last


@contextmanager
def task(name: str, total: int = 0, unit: str = "") -> Iterator[Task]:
    """Add to its `done` as the work goes on."""
    under_way.append(it := Task(name, total, unit))
    try:
        yield it
    finally:
        under_way.remove(it)


def counting(name: str, items: Iterable[T], total: int = 0, unit: str = "") -> Iterator[T]:
    with task(name, total, unit) as it:
        for item in items:
            yield item
            it.done += 1
