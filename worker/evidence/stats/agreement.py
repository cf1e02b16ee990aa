"""A judge against human labels: the confusion matrix, TPR and TNR, and Cohen's kappa."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from venire.evidence.stats.draws import PRIOR_ROWS, Floats, around, generator, mass_draws
from venire.evidence.stats.rates import WeightedSums, weighted_rate
from venire.evidence.stats.results import Estimate, TooFew

MIN_LABELS = 10

Cells = tuple[tuple[float, ...], ...]
Scale = Literal["nominal", "quadratic"]


@dataclass(frozen=True, slots=True)
class Confusion:
    """Human labels (rows) by the judge's verdicts (columns), both in the order of `classes`."""

    classes: tuple[Hashable, ...]
    counts: tuple[tuple[int, ...], ...]
    weight: Cells
    squared_weight: Cells
    scale: Scale

    @property
    def n(self) -> int:
        return sum(map(sum, self.counts))

    @property
    def effective_n(self) -> float:
        """Kish's: how many uniformly picked labels these are worth."""
        if not self.n:
            return 0.0
        return round(sum(map(sum, self.weight)) ** 2 / sum(map(sum, self.squared_weight)), 6)

    @property
    def minority(self) -> int:
        """How many human labels lie outside the commonest class."""
        return self.n - max(map(sum, self.counts), default=0)


def confusion(
    human: Sequence[Hashable],
    judge: Sequence[Hashable],
    classes: Sequence[Hashable] = (True, False),
    *,
    weights: Sequence[float] | None = None,
    scale: Scale = "nominal",
) -> Confusion:
    """Tabulate rows that have both a label and a verdict; leave the others out first.

    `classes` holds every value that occurs: `("a", "b", "tie")` for pairs; for a rubric, its
    scores with `scale="quadratic"`, which weighs a miss by its squared size. `weights` are
    1 / the probability with which each row was picked for labelling.
    """
    size = len(classes)
    index = {name: position for position, name in enumerate(classes)}
    cells = np.array([index[h] * size + index[j] for h, j in zip(human, judge, strict=True)], int)
    weight = np.ones(len(cells)) if weights is None else np.asarray(weights, float)
    counts, total, squared = (
        tuple(map(tuple, np.bincount(cells, by, size * size).reshape(size, size).tolist()))
        for by in (None, weight, weight**2)
    )
    return Confusion(tuple(classes), counts, total, squared, scale)


def accuracy(table: Confusion, confidence: float = 0.95) -> Estimate | TooFew:
    """The share of rows on which judge and label are the same."""
    weight, squared = np.array(table.weight), np.array(table.squared_weight)
    sums = weight.sum(), weight.trace(), squared.sum(), squared.trace()
    return weighted_rate(WeightedSums(*map(float, sums)), confidence)


def recall(table: Confusion, label: Hashable, confidence: float = 0.95) -> Estimate | TooFew:
    """How often the judge agrees where people said `label`: TPR for True, TNR for False."""
    row = table.classes.index(label)
    weight, squared = table.weight[row], table.squared_weight[row]
    sums = WeightedSums(sum(weight), weight[row], sum(squared), squared[row])
    return weighted_rate(sums, confidence)


def kappa(table: Confusion, confidence: float = 0.95) -> Estimate | TooFew:
    """Cohen's kappa on the table's scale, with a Dirichlet interval. Refuses one-class labels."""
    if table.n < MIN_LABELS:
        return TooFew("labels", MIN_LABELS, table.n)
    if not table.minority:
        return TooFew("classes among the labels", 2, 1)
    return around(float(_kappa(np.array(table.weight), table)), kappa_draws(table), confidence)


def kappa_draws(table: Confusion) -> Floats:
    """Plausible values of the true kappa, for a table that `kappa` accepts."""
    weight, squared = np.array(table.weight), np.array(table.squared_weight)
    return _kappa(mass_draws(generator(), weight, squared, PRIOR_ROWS / weight.size), table)


def _kappa(cells: Floats, table: Confusion) -> Floats:
    if table.scale == "quadratic":
        scores = np.array(table.classes, float)
        penalty = np.subtract.outer(scores, scores) ** 2
    else:
        penalty = 1 - np.eye(len(table.classes))
    human, judge = np.einsum("...ij->...i", cells), np.einsum("...ij->...j", cells)
    observed = np.einsum("...ij,ij", cells, penalty) * np.einsum("...i->...", human)
    by_chance = np.einsum("...j,...j", human @ penalty, judge)
    return np.asarray(1 - observed / by_chance)
