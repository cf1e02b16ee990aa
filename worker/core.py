"""What every layer shares: the root of Venire's errors, and the clock."""

import random
import time

import anyio


class VenireError(Exception):
    """The message names the cause and the cure, and holds no key or endpoint URL."""


class SetupError(VenireError):
    """Bad usage or configuration. Nothing was sent."""


def ungrouped(error: BaseException) -> BaseException:
    """The error itself, without the task groups that it passed through."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


class Clock:
    """Time and randomness, passed in so that tests can control them."""

    def time(self) -> float:
        """Seconds since the epoch."""
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)

    def random(self) -> float:
        return random.random()
