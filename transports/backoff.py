"""How long to keep trying, and the exponential back-off that every retry loop uses."""

from enum import Enum, auto

from tenacity import RetryCallState, Retrying, wait_exponential

from venire.core import Clock

MOST_RETRY_AFTER = 120.0


class RetryPolicy(Enum):
    """What to do while a provider or the store is down."""

    BOUNDED = auto()  # give up after a few attempts: someone is waiting for the run to end
    UNTIL_RECOVERED = auto()  # wait, however long it takes: the daemon


class Backoff:
    """Waits that grow from `first` to `most` seconds, times a random number within `jitter`."""

    def __init__(
        self, first: float, most: float, *, factor: float = 2, jitter: tuple[float, float] = (1, 1)
    ) -> None:
        self._exponential = wait_exponential(first, most, factor)
        self._jitter = jitter

    def seconds(self, failures: int, clock: Clock, retry_after: float | None = None) -> float:
        """The wait after this many failures in a row, and at least a server's `Retry-After`."""
        state = RetryCallState(Retrying(), None, (), {})
        state.attempt_number = failures
        (low, high), chance = self._jitter, clock.random()
        asked = min(retry_after or 0, MOST_RETRY_AFTER) * (1 + chance / 10)
        return max(asked, self._exponential(state) * (low + (high - low) * chance))
