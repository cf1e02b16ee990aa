"""The Bayesian bootstrap: seeded draws, and the intervals read from them, such as pass@k's."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from math import comb

import numpy as np
from numpy.typing import ArrayLike, NDArray

from venire.evidence.stats.estimates import Estimate, TooFew
from venire.evidence.stats.rates import Cases

Floats = NDArray[np.float64]

DRAWS = 4000
MIN_CASES = 5
# Half a row in each cell of a 2x2 table (Jeffreys). Larger tables share the same two rows, since
# half a row a cell would swamp the labels of a ten-point rubric.
PRIOR_ROWS = 2.0


def generator() -> np.random.Generator:
    """The same stream every time, so that the same data gives the same answer."""
    return np.random.default_rng(0)


def mass_draws(rng: np.random.Generator, weight: Floats, squared: Floats, prior: float) -> Floats:
    """Posterior draws of cell masses, given each cell's sum of weights and of squared weights.

    With equal weights, normalised draws are Dirichlet(counts + prior). A prior row weighs what a
    typical row of its column does. The draws are on a new first axis.
    """
    overall = squared.sum() / weight.sum()
    column = weight.sum(axis=0)
    typical = np.where(column > 0, squared.sum(axis=0) / np.where(column > 0, column, 1), overall)
    mean, variance = weight + prior * typical, squared + prior * typical**2
    return rng.gamma(mean**2 / variance, variance / mean, (DRAWS, *weight.shape))


def interval_from(value: float, draws: ArrayLike) -> Estimate:
    """The central 95% interval of the draws, widened if needed to include `value`."""
    low, high = np.quantile(np.asarray(draws), [0.025, 0.975])
    return Estimate(float(value), float(min(low, value)), float(max(high, value)))


def bounded_mean(cases: Mapping[float, float], lowest: float) -> Estimate:
    """The mean of values from `lowest` to 1, given how many cases have each.

    A Bayesian bootstrap over cases. Half a case at each end keeps the interval from collapsing
    when all cases agree.
    """
    values = sorted(cases)
    counts = [cases[value] for value in values]
    shares = generator().dirichlet([*counts, 0.5, 0.5], DRAWS)
    return interval_from(np.average(values, weights=counts), shares @ [*values, lowest, 1])


@dataclass(frozen=True, slots=True)
class PassRates:
    """Estimates of pass@k and pass^k."""

    any_passes: Estimate  # pass@k
    all_pass: Estimate  # pass^k
    cases: int
    left_out: int  # cases with fewer than k tries


def pass_k(cases: Cases, k: int) -> PassRates | TooFew:
    """The chance that any (pass@k) or all (pass^k) of k tries pass, averaged over cases."""
    usable = {case: count for case, count in cases.items() if case[0] >= k}
    if (used := sum(usable.values())) < MIN_CASES:
        return TooFew(f"cases with {k} or more tries", MIN_CASES, used)
    # The weights are scaled to add up to Kish's effective number of cases.
    scale = sum(w * count for (_, _, w), count in usable.items())
    scale /= sum(w * w * count for (_, _, w), count in usable.items())
    any_passes: defaultdict[float, float] = defaultdict(float)
    all_pass: defaultdict[float, float] = defaultdict(float)
    for (tries, passes, weight), count in usable.items():
        any_passes[1 - comb(tries - passes, k) / comb(tries, k)] += count * weight * scale
        all_pass[comb(passes, k) / comb(tries, k)] += count * weight * scale
    left_out = sum(cases.values()) - used
    return PassRates(bounded_mean(any_passes, 0), bounded_mean(all_pass, 0), used, left_out)
