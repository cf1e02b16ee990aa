"""What buys an evaluator's votes, and the ways that it can fail to."""

import asyncio
from collections.abc import Sequence
from typing import Protocol

from venire.budget import Budget
from venire.judges import Slot
from venire.pipeline.work import Job


class Halted(Exception):
    """The evaluator was halted before this call was sent."""


class Halt:
    """Stops an evaluator from sending, and tells when its calls in flight have landed."""

    def __init__(self) -> None:
        self.requested = False
        self.reason: str | None = None  # None when the user asked for it
        self.in_flight = 0
        self.complete = asyncio.Event()

    def request(self, reason: str | None = None) -> None:
        self.requested = True
        self.reason = self.reason or reason
        if not self.in_flight:
            self.complete.set()

    def lift(self) -> None:
        self.requested, self.reason = False, None
        self.complete.clear()

    def depart(self) -> None:
        if self.requested:
            raise Halted
        self.in_flight += 1

    def land(self) -> None:
        self.in_flight -= 1
        if self.requested:
            self.request()


class Executor(Protocol):
    @property
    def budget(self) -> Budget: ...

    @property
    def halt(self) -> Halt: ...

    async def buy(self, job: Job, slots: Sequence[Slot]) -> None:
        """Put a vote in each slot, or raise `OverBudget` or `Halted`."""
