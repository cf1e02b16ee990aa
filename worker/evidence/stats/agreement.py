"""Agreement: a judge with human labels (Cohen's kappa), and annotators (Krippendorff's alpha)."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from venire.evidence.stats.bootstrap import PRIOR_ROWS, Floats, generator, interval_from, mass_draws
from venire.evidence.stats.estimates import MIN_LABELS, Estimate, TooFew
from venire.evidence.stats.rates import WeightedSums, weighted_rate

RESAMPLES = 2000

Level = Literal["nominal", "ordinal"]
_Value = TypeVar("_Value", str, float)
Cells = tuple[tuple[float, ...], ...]
Weighting = Literal["nominal", "quadratic"]


@dataclass(frozen=True, slots=True)
class Confusion:
    """A confusion matrix: human labels (rows) by verdicts (columns), ordered as `classes`."""

    classes: tuple[Hashable, ...]
    counts: tuple[tuple[int, ...], ...]
    weight: Cells
    squared_weight: Cells
    weighting: Weighting

    @property
    def n(self) -> int:
        return sum(map(sum, self.counts))

    @property
    def effective_n(self) -> float:
        """Kish's effective sample size: how many uniformly picked labels these are worth."""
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
    weighting: Weighting = "nominal",
) -> Confusion:
    """Tabulate rows that have both a label and a verdict; leave the others out first.

    `classes` holds every value that occurs: `("a", "b", "tie")` for pairs; for a rubric, its
    scores with `weighting="quadratic"`, which weighs a miss by its squared size. `weights` are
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
    return Confusion(tuple(classes), counts, total, squared, weighting)


def accuracy(table: Confusion) -> Estimate | TooFew:
    """The share of rows on which judge and label are the same."""
    weight, squared = np.array(table.weight), np.array(table.squared_weight)
    sums = weight.sum(), weight.trace(), squared.sum(), squared.trace()
    return weighted_rate(WeightedSums(*map(float, sums)))


def recall(table: Confusion, label: Hashable) -> Estimate | TooFew:
    """How often the judge agrees where people said `label`: TPR for True, TNR for False."""
    row = table.classes.index(label)
    weight, squared = table.weight[row], table.squared_weight[row]
    sums = WeightedSums(sum(weight), weight[row], sum(squared), squared[row])
    return weighted_rate(sums)


def kappa(table: Confusion) -> Estimate | TooFew:
    """Cohen's kappa with a Dirichlet interval. The labels must hold two classes or more."""
    if table.n < MIN_LABELS:
        return TooFew("labels", MIN_LABELS, table.n)
    if not table.minority:
        return TooFew("classes among the labels", 2, 1)
    return interval_from(float(_kappa(np.array(table.weight), table)), kappa_draws(table))


def kappa_draws(table: Confusion) -> Floats:
    """Posterior draws of kappa, for a table that `kappa` accepts."""
    weight, squared = np.array(table.weight), np.array(table.squared_weight)
    return _kappa(mass_draws(generator(), weight, squared, PRIOR_ROWS / weight.size), table)


def _kappa(cells: Floats, table: Confusion) -> Floats:
    if table.weighting == "quadratic":
        scores = np.array(table.classes, float)
        penalty = np.subtract.outer(scores, scores) ** 2
    else:
        penalty = 1 - np.eye(len(table.classes))
    human, judge = np.einsum("...ij->...i", cells), np.einsum("...ij->...j", cells)
    observed = np.einsum("...ij,ij", cells, penalty) * np.einsum("...i->...", human)
    by_chance = np.einsum("...j,...j", human @ penalty, judge)
    return np.asarray(1 - observed / by_chance)


def krippendorff_alpha(
    items: Iterable[Sequence[_Value]], level: Level = "nominal"
) -> Estimate | TooFew:
    """Alpha over the items labelled twice or more, each given as the list of its labels.

    Use `ordinal` for rubric scores. The interval is a Bayesian bootstrap of whole items, with the
    same prior as kappa's, so that perfect agreement on a few items does not read as certainty.
    """
    patterns = Counter(tuple(sorted(labels)) for labels in items if len(labels) > 1)
    if patterns.total() < MIN_LABELS:
        return TooFew("items labelled by two or more annotators", MIN_LABELS, patterns.total())
    values = sorted({label for labels in patterns for label in labels})
    if len(values) < 2:
        return TooFew("classes among the labels", 2, len(values))

    ordered = sorted(patterns)
    repeats = np.array([patterns[labels] for labels in ordered], float)
    pairs: Floats = np.array(
        [_coincidences([labels.count(v) for v in values]) for labels in ordered]
    )
    rng = generator()
    prior = rng.gamma(PRIOR_ROWS / len(values) ** 2, size=(RESAMPLES, *pairs.shape[1:]))
    resampled = np.tensordot(rng.gamma(repeats, size=(RESAMPLES, len(repeats))), pairs, 1)
    draws = _alpha(resampled + prior + prior.swapaxes(1, 2), level)
    return interval_from(float(_alpha(np.tensordot(repeats, pairs, 1), level)), draws)


def _coincidences(counts: list[int]) -> Floats:
    return np.asarray((np.outer(counts, counts) - np.diag(counts)) / (sum(counts) - 1), float)


def _alpha(coincidences: Floats, level: Level) -> Floats:
    totals = coincidences.sum(axis=-1)
    if level == "ordinal":
        ranks = totals.cumsum(axis=-1) - totals / 2
        distance = (ranks[..., :, None] - ranks[..., None, :]) ** 2
    else:
        distance = 1 - np.eye(totals.shape[-1])
    observed = np.einsum("...ij,...ij", coincidences, distance)
    by_chance = np.einsum("...i,...ij,...j", totals, distance, totals) / (totals.sum(axis=-1) - 1)
    return np.asarray(1 - observed / by_chance)
