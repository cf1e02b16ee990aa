from venire.core import Clock
from venire.transports import Backoff


class Fixed(Clock):
    def __init__(self, chance):
        self.random = lambda: chance


def test_waits_grow_to_their_ceiling_and_stay_there():
    waits = [Backoff(1, 10).seconds(failures, Clock()) for failures in (1, 2, 3, 4, 5, 10_000)]
    assert waits == [1, 2, 4, 8, 10, 10]


def test_jitter_never_shortens_the_wait_that_a_server_asks_for():
    backoff = Backoff(4, 60, jitter=(0.5, 1))
    assert [backoff.seconds(1, Fixed(chance)) for chance in (0, 1)] == [2, 4]
    assert [backoff.seconds(1, Fixed(0), asked) for asked in (1, 7, 86_400)] == [2, 7, 120]
