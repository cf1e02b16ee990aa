"""An event loop whose clock jumps over every wait, so that hours pass in milliseconds."""

import asyncio
import random
import selectors

from venire.transports import Clock

TICK = 1e-5  # each turn of the loop takes this long, so that polling cannot stop the clock


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "deadlock: every task waits, and no timer is set"
        self.now += timeout + TICK
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """For code that uses no socket and no thread."""

    def __init__(self):
        self._jumping = _JumpingSelector()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now


class VirtualClock(Clock):
    def __init__(self, loop, start, seed):
        self.monotonic = loop.time
        self.random = random.Random(seed).random
        self._start = start

    def time(self):
        return self._start + self.monotonic()
