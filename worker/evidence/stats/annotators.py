"""Agreement between annotators who did not all label the same items: Krippendorff's alpha."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, TypeVar

import numpy as np

from venire.evidence.stats.draws import PRIOR_ROWS, Floats, around, generator
from venire.evidence.stats.results import Estimate, TooFew

RESAMPLES = 2000

Level = Literal["nominal", "ordinal"]
Label = TypeVar("Label", str, float)


def krippendorff_alpha(
    items: Iterable[Sequence[Label]],
    level: Level = "nominal",
    confidence: float = 0.95,
    min_items: int = 10,
) -> Estimate | TooFew:
    """Alpha over the items labelled twice or more, each given as its labels, one an annotator.

    Use `ordinal` for rubric scores. The interval is a Bayesian bootstrap of whole items, with the
    same prior as kappa's, so that perfect agreement on a few items does not read as certainty.
    """
    patterns = Counter(tuple(sorted(labels)) for labels in items if len(labels) > 1)
    if patterns.total() < min_items:
        return TooFew("items labelled by two or more annotators", min_items, patterns.total())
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
    return around(float(_alpha(np.tensordot(repeats, pairs, 1), level)), draws, confidence)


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
