"""Whether a judge is swayed by the length or the author of what it reads.

Pass the tests of one judge to `holm` together. Not flagged does not mean unbiased: show each
effect's interval.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from math import erfc, exp, sqrt

import numpy as np

from venire.evidence.stats.bootstrap import Floats
from venire.evidence.stats.estimates import Estimate, TooFew
from venire.evidence.stats.rates import z_score

MIN_ROWS = 20
MIN_GROUP = 5
SMALL_LEAD = 100
# A small ridge penalty keeps the fit finite when length alone decides the verdict.
RIDGE_PENALTY = 0.02


@dataclass(frozen=True, slots=True)
class BiasEffect:
    """The effect size and p-value of one bias test."""

    effect: Estimate  # the flip rate for position; otherwise an odds ratio, where 1 is no bias
    p_value: float  # two-sided, before Holm's correction
    n: int


def length_bias(
    verdicts: Sequence[bool], human: Sequence[Hashable], lengths: Sequence[int]
) -> BiasEffect | TooFew:
    """How a doubling of length multiplies the odds of a pass, among rows labelled alike.

    Picking labels by verdict leaves an odds ratio unchanged, so there are no weights.
    """
    return _odds_ratio(verdicts, human, [_doublings(lengths)], "length")


def pair_length_bias(
    a_won: Sequence[bool], human: Sequence[Hashable], leads: Sequence[int]
) -> BiasEffect | TooFew:
    """How a doubling of its lead in length multiplies a response's odds of winning.

    `leads` are a's length minus b's, in characters. A lead of a few words has almost no effect.
    """
    lead = np.array(leads, float)
    doublings = np.sign(lead) * np.log2(1 + np.abs(lead) / SMALL_LEAD)
    return _odds_ratio(a_won, human, [doublings], "length")


def self_preference(
    verdicts: Sequence[bool],
    human: Sequence[Hashable],
    own_family: Sequence[bool],
    lengths: Sequence[int] | None = None,
) -> BiasEffect | TooFew:
    """How being of the judge's own family multiplies the odds of a pass, among rows labelled alike.

    With `lengths`, a family that merely writes longer answers is not mistaken for a favourite.
    """
    own = np.array(own_family, float)
    if (have := int(min(own.sum(), len(own) - own.sum()))) < MIN_GROUP:
        return TooFew("labels of its own family's answers or of others'", MIN_GROUP, have)
    columns = [own] if lengths is None else [own, _doublings(lengths)]
    return _odds_ratio(verdicts, human, columns, "family")


def holm(p_values: Mapping[str, float]) -> dict[str, float]:
    """P-values adjusted for having run all these tests."""
    adjusted, highest = {}, 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        adjusted[name] = highest = min(1.0, max(highest, (len(p_values) - rank) * p_values[name]))
    return adjusted


def _doublings(lengths: Sequence[int]) -> Floats:
    doublings: Floats = np.log2(np.maximum(np.array(lengths, float), 1))
    return doublings


def _odds_ratio(
    verdicts: Sequence[bool], human: Sequence[Hashable], columns: list[Floats], predictor: str
) -> BiasEffect | TooFew:
    """Logistic regression with an intercept for each human label; tests the first column."""
    passed = np.array(verdicts, float)
    groups = [np.array([other == label for other in human]) for label in dict.fromkeys(human)]
    # A group whose verdicts are all the same says nothing about the effect.
    groups = [group for group in groups if np.ptp(passed[group])]
    if not any(np.ptp(columns[0][group]) for group in groups):
        groups = []
    if (n := sum(int(group.sum()) for group in groups)) < MIN_ROWS:
        return TooFew(f"rows labelled alike that vary in verdict and {predictor}", MIN_ROWS, n)
    used = np.any(groups, axis=0)
    varying = [column[used] for column in columns if np.ptp(column[used])]
    slopes = [(column - column.mean()) / column.std() for column in varying]
    design = np.column_stack([*slopes, *(group[used] for group in groups)])
    ridge = np.array([RIDGE_PENALTY] * len(slopes) + [1e-6] * len(groups))
    fitted, covariance, likelihood = _fit(design, passed[used], ridge)
    gain = likelihood - _fit(design[:, 1:], passed[used], ridge[1:])[2]
    half_width = z_score(0.95) * sqrt(covariance[0, 0])
    logs = (fitted[0] + np.array([0, -half_width, half_width])) / varying[0].std()
    return BiasEffect(Estimate(*(exp(x) for x in logs.clip(-30, 30))), erfc(sqrt(max(gain, 0))), n)


def _fit(design: Floats, passed: Floats, ridge: Floats) -> tuple[Floats, Floats, float]:
    """Fit by Newton's method. Returns the coefficients, their covariance and log likelihood."""
    from scipy.special import expit

    def likelihood(at: Floats) -> float:
        logits = design @ at
        return float(passed @ logits - np.logaddexp(0, logits).sum() - ridge @ at**2 / 2)

    fitted: Floats = np.zeros(len(ridge))
    for _ in range(100):
        p = expit(design @ fitted)
        covariance = np.linalg.inv(design.T * (p * (1 - p)) @ design + np.diag(ridge))
        step = covariance @ (design.T @ (passed - p) - ridge * fitted)
        while likelihood(fitted + step) < likelihood(fitted):
            step /= 2
        fitted = fitted + step
        if np.abs(step).max() < 1e-7:
            break
    return fitted, covariance.astype(np.float64), likelihood(fitted)
