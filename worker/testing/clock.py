"""A clock for tests."""

import time
from datetime import UTC, datetime, timedelta

from anyio.lowlevel import checkpoint

from venire.core import Clock


class TurnableClock(Clock):
    """Starts at noon UTC today, so that no test meets midnight by chance. Waits take no time."""

    def __init__(self) -> None:
        noon = datetime.now(UTC).replace(hour=12, minute=0, second=0, microsecond=0)
        self._offset = noon.timestamp() - time.time()
        self._skipped = 0.0

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self.time(), UTC)

    def advance(self, **span: float) -> None:
        """Takes what `timedelta` takes, as in `advance(days=1)`."""
        seconds = timedelta(**span).total_seconds()
        if seconds < 0:
            raise ValueError("The clock only turns forward.")
        self._offset += seconds
        self._skipped += seconds

    def time(self) -> float:
        return time.time() + self._offset

    def monotonic(self) -> float:
        return time.monotonic() + self._skipped

    async def sleep(self, seconds: float) -> None:
        """The date stays: a skipped back-off must not end a lease or a day."""
        until = self.monotonic() + seconds
        await checkpoint()
        self._skipped += max(0.0, until - self.monotonic())
