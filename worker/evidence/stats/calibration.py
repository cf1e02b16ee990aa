"""From a judge's raw score to the probability that a person would pass the row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from venire.evidence.stats.bootstrap import DRAWS, Floats, generator
from venire.evidence.stats.estimates import Estimate, TooFew, clopper_pearson

MAX_LEVELS = 16
MAX_BINS = 10
ROWS_PER_BIN = 15
ECE_BINS = 10


@dataclass(frozen=True, slots=True)
class CalibrationBin:
    """A range of raw scores, with its labels and its fitted probability."""

    rows: int
    passed: int
    probability: Estimate


@dataclass(frozen=True, slots=True)
class ReliabilityPoint:
    """One point of a reliability plot: the holdout's rows in one bin."""

    rows: int
    raw: float  # their mean score
    predicted: float  # by the map in use
    observed: Estimate  # the share that people passed


@dataclass(frozen=True, slots=True)
class CalibrationMap:
    """A map from raw score to probability, with its errors on the holdout."""

    edges: tuple[float, ...]  # a score at an edge belongs to the bin above
    bins: tuple[CalibrationBin, ...]
    brier: float
    raw_brier: float
    ece: float  # of the map in use: the fit, or the raw score if `keeps_raw`
    ece_limit: float  # the 95th percentile of ECE for a map that is right
    keeps_raw: bool
    reliability: tuple[ReliabilityPoint, ...]

    @property
    def calibrated(self) -> bool:
        """Whether the error on the holdout is within what chance explains."""
        return self.ece <= self.ece_limit


def calibrate(
    scores: Sequence[float],
    labels: Sequence[bool],
    holdout: Sequence[bool],
    confidence: float,
    min_n: int = 50,
) -> CalibrationMap | TooFew:
    """Fit one segment of one judge version on the rows outside `holdout`, and test on the rest.

    `scores` run from 0 to 1: a scorer's output or, for a vote margin, the share of votes to pass.
    Scores with few levels get a bin each; others get bins of equal size. Labels may have been
    picked by score, but by nothing else.
    """
    score, passed, held = np.array(scores, float), np.array(labels, float), np.array(holdout, bool)
    for what, part in (("calibration split", ~held), ("holdout", held)):
        if part.sum() < min_n:
            return TooFew(f"labels in the {what}", min_n, int(part.sum()))
    edges = _edges(score[~held])
    bin_of = np.searchsorted(edges, score, side="right")
    rows, passes = np.bincount(bin_of[~held]), np.bincount(bin_of[~held], passed[~held])
    bins = fit_bins(passes.astype(int).tolist(), rows.tolist(), confidence)
    fitted = np.array([each.probability.value for each in bins])[bin_of]
    brier, raw_brier = (float(np.mean((p - passed)[held] ** 2)) for p in (fitted, score))
    keeps_raw = raw_brier <= brier and _is_a_probability(score, passed)
    used, fitted_on = (score, None) if keeps_raw else (fitted, fitted[~held])
    error, limit = ece(used[held], passed[held]), ece_limit(used[held], fitted_on)
    parts = (held & (bin_of == index) for index in np.unique(bin_of[held]))
    plot = tuple(_point(score[part], used[part], passed[part], confidence) for part in parts)
    cuts = tuple(edges.tolist())
    return CalibrationMap(cuts, bins, brier, raw_brier, error, limit, keeps_raw, plot)


def fit_bins(
    passed: Sequence[int], rows: Sequence[int], confidence: float
) -> tuple[CalibrationBin, ...]:
    """Isotonic regression over ordered bins, each given half a pass and half a fail."""
    from scipy.optimize import isotonic_regression

    weight = np.array(rows) + 1.0
    fitted = isotonic_regression((np.array(passed) + 0.5) / weight, weights=weight).x
    return tuple(
        CalibrationBin(n, passes, _including(float(value), *clopper_pearson(passes, n, confidence)))
        for passes, n, value in zip(passed, rows, fitted, strict=True)
    )


def ece(predicted: Floats, passed: Floats) -> float:
    """Expected calibration error, over ten bins of equal width."""
    gaps = np.bincount(_ece_bin(predicted), passed - predicted)
    return float(np.abs(gaps).sum() / len(predicted))


def ece_limit(predicted: Floats, fitted_on: Floats | None = None) -> float:
    """The 95th percentile of ECE if the predictions were right.

    `fitted_on`, the predictions for the training rows, adds the fit's own sampling error.
    """
    rng, bin_of = generator(), _ece_bin(predicted)
    filled, rows = np.unique(bin_of, return_counts=True)
    expected = np.bincount(bin_of, predicted)[filled]
    truth = expected / rows
    if fitted_on is not None:
        support = np.bincount(_ece_bin(fitted_on), minlength=ECE_BINS)[filled] + 1
        truth = rng.beta(truth * support, (1 - truth) * support, (DRAWS, len(rows)))
    gaps = np.abs(rng.binomial(rows, truth, (DRAWS, len(rows))) - expected)
    return float(np.quantile(gaps.sum(axis=1), 0.95) / len(predicted))


def _is_a_probability(score: Floats, passed: Floats) -> bool:
    """Whether the raw score is already calibrated. A verdict's 0 or 1 never is."""
    return bool(score.min() > 0 and score.max() < 1) and ece(score, passed) <= ece_limit(score)


def _point(score: Floats, predicted: Floats, passed: Floats, confidence: float) -> ReliabilityPoint:
    rows, passes = len(passed), float(passed.sum())
    observed = Estimate(passes / rows, *clopper_pearson(passes, rows, confidence))
    return ReliabilityPoint(rows, float(score.mean()), float(predicted.mean()), observed)


def _ece_bin(predicted: Floats) -> NDArray[np.intp]:
    return np.minimum((predicted * ECE_BINS).astype(np.intp), ECE_BINS - 1)


def _edges(scores: Floats) -> Floats:
    levels = np.unique(scores)
    if len(levels) <= MAX_LEVELS:
        return (levels[:-1] + levels[1:]) / 2
    count = min(MAX_BINS, len(scores) // ROWS_PER_BIN)
    edges = np.unique(np.quantile(scores, np.arange(1, count) / count, method="higher"))
    return np.asarray(edges[edges > levels[0]])


def _including(value: float, low: float, high: float) -> Estimate:
    return Estimate(value, min(low, value), max(high, value))
