"""Lowers a sampling rate so that a cap lasts the day, and the day's figure covers all of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from venire.budget.ledger import DAY
from venire.budget.money import Nanos

MIN_RATE = 0.001
BURST_SECONDS = 600  # traffic is averaged over no less than this

_FREE_AT_MIDNIGHT = 0.2  # of the cap; the rest comes free evenly through the day
# Of what is left. A fixed reserve would push the last hour to the floor, where a few rows with
# huge weights swamp the day's figure.
_PLANNED = 0.9
_ENOUGH_JUDGED = 20


class Traffic(NamedTuple):
    """What happened in some stretch of time that ends now."""

    seconds: float
    offered: int = 0  # requests that the full sample would have taken
    judged: int = 0
    cost: Nanos = 0


def mean_cost(lately: Traffic, today: Traffic) -> float | None:
    basis = lately if lately.judged >= _ENOUGH_JUDGED else today
    return basis.cost / basis.judged if basis.judged else None


def offered_a_second(lately: Traffic, today: Traffic) -> float:
    """The higher rate: recent traffic shows a surge, and the day's outlasts a lull."""
    return max(lately.offered / lately.seconds, today.offered / today.seconds)


@dataclass(slots=True)
class Outlook:
    """The rest of the day under one cap, which several evaluators may share."""

    cap: Nanos
    now: float
    committed: float  # spent today, and the likely cost of what is queued
    demand: float = 0  # what the full sample would cost a second

    def affordable(self) -> float:
        """The part of the full sample that can be taken from now on."""
        gone = self.now % DAY / DAY
        if self.committed < self.cap * (_FREE_AT_MIDNIGHT + (1 - _FREE_AT_MIDNIGHT) * gone):
            return 1.0
        left = max(0.0, self.cap - self.committed) * _PLANNED
        forecast = self.demand * (1 - gone) * DAY
        return left / forecast if forecast > left else 1.0


@dataclass(slots=True)
class Pacer:
    """One evaluator's rate. It follows from earlier requests only, so weighting by it is fair."""

    sample_rate: float
    min_rate: float = MIN_RATE
    cost: float = 0  # of a judgment; free ones are never thinned
    outlooks: Sequence[Outlook] = ()

    def rate(self) -> float:
        if not (self.cost and self.outlooks):
            return self.sample_rate
        paced = self.sample_rate * min([outlook.affordable() for outlook in self.outlooks])
        return min(self.sample_rate, max(self.min_rate, paced))

    def offer(self, draw: float) -> float:
        """For a request in the full sample: its chance. It is taken if its draw is under that."""
        rate = self.rate()
        taken = draw < rate
        for outlook in self.outlooks:
            outlook.demand += self.cost / BURST_SECONDS
            outlook.committed += self.cost * taken
        return rate
