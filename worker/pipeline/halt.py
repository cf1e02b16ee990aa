"""Stopping an evaluator without losing its calls in flight."""

import asyncio


class Halted(Exception):
    """The evaluator was halted before this call was sent."""


class Halt:
    """Stops an evaluator from sending, and tells when its calls in flight have ended."""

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

    def reset(self) -> None:
        self.requested, self.reason = False, None
        self.complete.clear()

    def call_started(self) -> None:
        if self.requested:
            raise Halted
        self.in_flight += 1

    def call_ended(self) -> None:
        self.in_flight -= 1
        if self.requested:
            self.request()
