"""Keeping only the verdicts that a judge is sure of, with an exact bound on their error.

Learn-then-Test: thresholds are fixed without reading labels and walked from the strictest down,
and the last to pass is checked once on a holdout. The bounds are exact only for labels that were
picked uniformly, so leave the others out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, takewhile

import numpy as np

from venire.evidence.stats.estimates import TooFew, upper_bound

MAX_THRESHOLDS = 20
RISKS = tuple(percent / 100 for percent in range(1, 51))


@dataclass(frozen=True, slots=True)
class Certified:
    """A certified threshold: verdicts with this margin or more err at most `risk` of the time."""

    risk: float
    threshold: float
    coverage: float  # the share of all rows kept
    kept: int  # this and the fields below are measured on the holdout
    errors: int
    bound: float


def labels_needed(risk: float, delta: float = 0.05, errors: int = 0) -> int:
    """The fewest kept labels, in each split, with which that many errors still certify `risk`."""
    from scipy.special import bdtrin

    start = max(int(bdtrin(errors, delta, risk)) - 1, errors)
    return next(n for n in count(start) if upper_bound(errors, n, delta) <= risk)


def certify(
    margins: Sequence[float | None],
    correct: Sequence[bool],
    holdout: Sequence[bool],
    risk: float,
    delta: float = 0.05,
) -> Certified | TooFew | None:
    """The loosest threshold whose error is within `risk`, with confidence 1 - `delta`.

    If there is none, it gives the least risk in reach, if any. That result has reused the
    holdout, so it carries no guarantee.
    margins: the absolute vote margin, or the probability of the verdict given; None abstains.
    holdout: from `held_out`, so that no row ever changes sides.
    """
    margin, held = np.array(margins, float), np.array(holdout, bool)
    wrong = ~np.array(correct, bool)
    decided = ~np.isnan(margin)
    need = labels_needed(risk, delta)
    have = int(min((decided & held).sum(), (decided & ~held).sum()))
    if have < need:
        return TooFew("labels in each half", need, have)
    thresholds = np.unique(margin[decided])
    if len(thresholds) > MAX_THRESHOLDS:
        steps = np.arange(MAX_THRESHOLDS) / MAX_THRESHOLDS
        thresholds = np.unique(np.quantile(margin[decided], steps, method="lower"))
    levels = []
    for threshold in thresholds[::-1]:
        kept = margin >= threshold
        sets = kept & ~held, kept & ~held & wrong, kept & held, kept & held & wrong
        counts = (int(rows.sum()) for rows in sets)
        levels.append(_Threshold(float(threshold), float(kept.mean()), *counts))
    risks = [risk, *(other for other in RISKS if other > risk)]
    return next(filter(None, (_fixed_sequence_test(levels, it, delta) for it in risks)), None)


@dataclass(frozen=True, slots=True)
class _Threshold:
    threshold: float
    coverage: float
    kept: int
    errors: int
    held_kept: int
    held_errors: int


def _fixed_sequence_test(levels: list[_Threshold], risk: float, delta: float) -> Certified | None:
    # Starting at the bare minimum of rows would let a single error end the walk.
    with_slack = min(labels_needed(risk, delta, errors=5), levels[-1].kept // 2)
    start = max(labels_needed(risk, delta), with_slack)
    usable = (level for level in levels if level.kept >= start)
    passed = list(takewhile(lambda at: upper_bound(at.errors, at.kept, delta) <= risk, usable))
    if not passed:
        return None
    last = passed[-1]
    bound = upper_bound(last.held_errors, last.held_kept, delta)
    if bound > risk:
        return None
    return Certified(risk, last.threshold, last.coverage, last.held_kept, last.held_errors, bound)
