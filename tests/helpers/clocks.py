"""The clocks that tests pass in, and an event loop in which hours pass in milliseconds."""

import asyncio
import random
import selectors
import time
from functools import partial, wraps

import anyio

from venire.core import Clock

MORNING = 1_799_000_000 // 86_400 * 86_400 + 3600


class StoppedClock(Clock):
    """Moves only when the test sets `now`."""

    def __init__(self, now):
        self.now = now

    def time(self):
        return self.now

    monotonic = time


class TurnedClock(Clock):
    """Real time from a chosen start, with sleeps shortened by `haste`."""

    def __init__(self, start=None, haste=1):
        self.offset = 0 if start is None else start - time.time()
        self.haste = haste

    def time(self):
        return time.time() + self.offset

    async def sleep(self, seconds):
        await super().sleep(seconds / self.haste)


class HastyClock(TurnedClock):
    """Waits pass `haste` times as fast. The time of day does not."""

    def __init__(self, haste, start=None):
        super().__init__(start, haste)

    def monotonic(self):
        return time.monotonic() * self.haste


class LeapingClock(TurnedClock):
    """A sleep takes no time, and moves the clock on. `on_sleep` runs at each."""

    def __init__(self, start=MORNING):
        super().__init__(start)
        self.sleeps = []
        self.on_sleep = None

    async def sleep(self, seconds):
        self.offset += seconds
        self.sleeps.append(seconds)
        if self.on_sleep:
            self.on_sleep()
        await anyio.sleep(0)


class LoopClock(Clock):
    """Keeps the running loop's time, and draws from a seed."""

    def __init__(self, start=1_800_000_000, seed=0):
        self.random = random.Random(seed).random
        self._start = start

    def time(self):
        return self._start + self.monotonic()

    def monotonic(self):
        return asyncio.get_running_loop().time()


class _JumpingSelector(selectors.SelectSelector):
    now = tick = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "deadlock: every task waits, and no timer is set"
        self.now += timeout + self.tick
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """Jumps over every wait. For code that uses no socket and no thread.

    Each turn of the loop takes `tick` seconds: with none, polling would stop the clock.
    """

    def __init__(self, tick=0.0):
        self._jumping = _JumpingSelector()
        self._jumping.tick = tick
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now


def run_virtually(coroutine, tick=0.0):
    with asyncio.Runner(loop_factory=partial(VirtualLoop, tick)) as runner:
        return runner.run(coroutine)


def in_virtual_time(test):
    return wraps(test)(lambda *args, **kwargs: run_virtually(test(*args, **kwargs)))
