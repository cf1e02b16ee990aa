"""Candidates' verdicts on the development rows, as arrays, and the choice between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from venire.evidence.labels.gold import GoldRow
from venire.evidence.stats.bootstrap import Floats
from venire.evidence.stats.differences import paired_accuracy
from venire.evidence.stats.estimates import Estimate
from venire.evidence.validation.against import NO_WORSE
from venire.evidence.validation.measures import Classes
from venire.outcome import Outcome

Codes = NDArray[np.int64]

NO_VERDICT = -1
SAME_COST = 1.1  # bills within this ratio differ by no more than replies' lengths do
_KAPPA_SLACK = 0.02
_KAPPA_A_STAGE = 0.01  # what each further stage must add, since the luckiest of many flatters
_CLEARLY = 2.0  # standard errors


class Labels:
    """People's labels, each coded as its side (pass, fail or a name) and its class for kappa."""

    def __init__(self, rows: Sequence[GoldRow], classes: Classes) -> None:
        self._classes = classes
        self.side_names = classes.scale.choices or ("pass", "fail")
        self.sides = np.array([self._side(row.label, row.passed) for row in rows])
        self.values = np.array([classes.values.index(classes.label(row)) for row in rows])
        self.weights = np.array([row.weight for row in rows])
        size = len(classes.values)
        levels = np.array(classes.values if classes.graded else range(size), float)
        misses = np.subtract.outer(levels, levels) ** 2 if classes.graded else 1 - np.eye(size)
        # The last column is for no verdict, which is as bad as the worst one.
        self.penalty = np.column_stack([misses, misses.max(axis=1)])

    def _side(self, choice: object, passed: bool | None) -> int:
        return self.side_names.index(choice) if isinstance(choice, str) else int(not passed)

    def result(self, outcomes: Sequence[Outcome]) -> "Result":
        """From a candidate's outcomes on the first rows, in order."""
        classes, codes = self._classes, []
        for it in outcomes:
            value = classes.verdict(it) if it.status == "scored" else None
            if value is None:
                codes.append((NO_VERDICT, NO_VERDICT))
            else:
                codes.append((self._side(it.choice, it.passed), classes.values.index(value)))
        sides, values = np.array(codes).T
        costs = np.array([sum(ballot.cost_usd for ballot in it.votes) for it in outcomes], float)
        return Result(self, sides, values, np.array([it.margin or 0.0 for it in outcomes]), costs)


@dataclass(frozen=True, eq=False)
class Result:
    """A row with no verdict counts as wrong, or a judge could win by leaving out the hard ones."""

    labels: Labels
    sides: Codes
    values: Codes
    margins: Floats
    costs: Floats  # what its votes cost when they were bought, in USD
    stages: int = 1

    @property
    def weights(self) -> Floats:
        return self.labels.weights[: len(self.sides)]

    @cached_property
    def right(self) -> NDArray[np.bool_]:
        return np.asarray(self.sides == self.labels.sides[: len(self.sides)], bool)

    @cached_property
    def accuracy(self) -> float:
        return float(self.weights @ self.right / self.weights.sum())

    @cached_property
    def cost(self) -> float:
        return float(self.weights @ self.costs / self.weights.sum())

    @cached_property
    def kappa(self) -> float:
        penalty, weights = self.labels.penalty, self.weights / self.weights.sum()
        human, judge = self.labels.values[: len(weights)], self.values % penalty.shape[1]
        shares = np.bincount(human, weights, len(penalty))
        by_chance = shares @ penalty @ np.bincount(judge, weights, penalty.shape[1])
        return float(1 - weights @ penalty[human, judge] / by_chance) if by_chance else 0.0

    @property
    def merit(self) -> tuple[float, float]:
        return self.kappa - _KAPPA_A_STAGE * self.stages, -self.cost

    def is_no_worse_than(self, other: "Result") -> bool:
        """Kappa counts too: where nearly all rows pass, passing them all is accurate."""
        if self.kappa < other.kappa - _KAPPA_SLACK:
            return False
        return bool(self.right[other.right].all()) or self._least_gain(other) >= -NO_WORSE

    def is_better_than(self, other: "Result") -> bool:
        return self.kappa > other.kappa and self._least_gain(other) > 0

    def _least_gain(self, other: "Result") -> float:
        gain = paired_accuracy(other.right.tolist(), self.right.tolist(), self.weights.tolist())
        return gain.low if isinstance(gain, Estimate) else -1.0

    def outclasses(self, other: "Result") -> bool:
        """Whether it costs no more, and is clearly right more often on the rows of both."""
        n = min(len(self.sides), len(other.sides))
        gains = self.right[:n].astype(int) - other.right[:n]
        is_ahead = gains.sum() > _CLEARLY * np.sqrt(np.abs(gains).sum())
        return bool(is_ahead) and self.cost <= SAME_COST * other.cost


T = TypeVar("T")


def choose(options: Sequence[tuple[T, Result]], current: Result, *, best: bool) -> T | None:
    """The cheapest that is no worse than `current`, or the best. None if that is `current`."""
    if best:
        top = max(options, key=lambda it: it[1].merit, default=None)
        return top[0] if top and top[1].merit[0] > current.merit[0] + 1e-9 else None
    fit: list[tuple[T, Result]] = []
    for option, result in sorted(options, key=lambda it: it[1].cost):
        if result.cost > SAME_COST * (fit[0][1] if fit else current).cost:
            break
        is_cheaper = SAME_COST * result.cost < current.cost
        if result.is_no_worse_than(current) if is_cheaper else result.is_better_than(current):
            fit.append((option, result))
    return max(fit, key=lambda it: it[1].merit)[0] if fit else None


def frontier(options: Sequence[tuple[T, Result]]) -> list[tuple[T, Result]]:
    """Cheapest first, those that agree with people more than every cheaper one."""
    found: list[tuple[T, Result]] = []
    for option, result in sorted(options, key=lambda it: (it[1].cost, -it[1].merit[0])):
        if not found or result.merit[0] > found[-1][1].merit[0] + _KAPPA_A_STAGE:
            found.append((option, result))
    return found


def fit_threshold(
    probabilities: Floats, passed: NDArray[np.bool_], weights: Floats
) -> float | None:
    """The least probability of a pass that gives the highest kappa.

    Each verdict is blurred a little, so that the choice falls in a wide good range and not in
    one lucky gap.
    """
    if len(set(passed.tolist())) < 2 or len(set(probabilities.tolist())) < 3:
        return None
    clipped = np.clip(probabilities, 1e-6, 1 - 1e-6)
    odds, weights = np.log(clipped / (1 - clipped)), weights / weights.sum()
    if not (blur := odds.std() / 10):
        return None
    cuts = np.linspace(odds.min(), odds.max(), 202)[1:-1]
    passes = (1 + np.tanh((odds - cuts[:, None]) / (2 * blur))) / 2
    human, judge = weights @ passed, passes @ weights
    wrong = np.abs(passes - passed) @ weights
    cut = cuts[np.argmin(wrong / (human * (1 - judge) + judge * (1 - human)))]
    digits = min(6, 3 + int(abs(cut) / np.log(10)))
    return round(float(1 / (1 + np.exp(-cut))), digits)
