"""Seeded simulations. `pytest -s` prints the figures; VENIRE_SIMULATION_SCALE scales the runs."""

import os
from collections import Counter
from functools import cache

import numpy as np
import pytest
from scipy.special import expit

from venire.config.schema.settings import Validation
from venire.evidence.stats.agreement import Confusion, confusion, kappa, krippendorff_alpha
from venire.evidence.stats.bias import length_bias
from venire.evidence.stats.bootstrap import pass_k
from venire.evidence.stats.corrected import (
    Stratum,
    TrafficWeight,
    WeightedLabel,
    corrected_over_models,
    corrected_rate,
)
from venire.evidence.stats.differences import (
    PairedCounts,
    case_difference,
    independent_difference,
    paired_difference,
)
from venire.evidence.stats.drift import psi_window, robust_seasonal
from venire.evidence.stats.estimates import TooFew
from venire.evidence.stats.promotion import decide
from venire.evidence.stats.rates import (
    ValueSums,
    WeightedSums,
    design_effect,
    rate,
    weighted_mean,
    weighted_rate,
)
from venire.evidence.stats.selective import Certified, certify

SCALE = int(os.environ.get("VENIRE_SIMULATION_SCALE", "1"))


def ratings(rng, shares, agreement, n):
    """Two raters with the same class shares, whose kappa and alpha on any scale are `agreement`."""
    first, other = rng.choice(len(shares), (2, n), p=shares)
    return first, np.where(rng.random(n) < agreement, first, other)


def judged(rng, n):
    """80% truly pass; TPR 0.9 and TNR 0.8."""
    human = rng.random(n) < 0.8
    return human, rng.random(n) < np.where(human, 0.9, 0.2)


def pass_rate(rng):
    return rate(rng.binomial(100, 0.8), 100), 0.8


def paced_rate(rng):
    """90% pass before noon and 70% after, when a fifth as many rows are sampled."""
    chance, passing = np.repeat([[0.5, 0.1], [0.9, 0.7]], 300, axis=1)
    drawn = rng.random(600) < chance
    return weighted_rate(
        WeightedSums.of((rng.random(600) < passing)[drawn], 1 / chance[drawn])
    ), 0.8


def rate_of_tries(rng):
    passes = rng.binomial(8, rng.beta(1.5, 0.5, 20))
    n = 160 / design_effect(Counter((8, each, 1) for each in passes))
    return rate(n * passes.sum() / 160, n), 0.75


def rubric_mean(rng):
    v, w = rng.choice(5, 30, p=[0.05, 0, 0.05, 0.3, 0.6]) / 4, rng.choice([1, 3], 30)
    return weighted_mean(ValueSums(w.sum(), w @ v, w @ w, w**2 @ v, w**2 @ v**2)), 0.85


def corrected_by_model(rng):
    """The judge is kinder to the worse of two models, which gets a quarter of the labels."""
    model = rng.integers(2, size=1000)
    human = rng.random(1000) < np.where(model, 0.6, 0.9)
    judge = rng.random(1000) < np.where(human, 0.9, np.where(model, 0.5, 0.1))
    picked = rng.random(1000) < np.where(model, 0.05, 0.15)
    traffic = [
        TrafficWeight(*cell, n, n) for cell, n in Counter(zip(judge, model, strict=True)).items()
    ]
    labels = [
        WeightedLabel(judge[row], model[row], human[row], 1) for row in np.flatnonzero(picked)
    ]
    return corrected_over_models(traffic, labels), 0.75


def skewed_kappa(rng):
    return kappa(confusion(*ratings(rng, [0.1, 0.9], 0.6, 50))), 0.6


def rubric_kappa(rng):
    scores = ratings(rng, [0.2, 0.3, 0.3, 0.2], 0.7, 100)
    return kappa(confusion(*scores, range(4), weighting="quadratic")), 0.7


def queue_kappa(rng):
    human, judge = judged(rng, 600)
    chance = np.where(judge, 0.1, 0.5)
    picked = rng.random(600) < chance
    return kappa(confusion(human[picked], judge[picked], weights=1 / chance[picked])), 0.6512


def nominal_alpha(rng):
    return krippendorff_alpha(np.transpose(ratings(rng, [0.2, 0.8], 0.7, 50)).tolist()), 0.7


def ordinal_alpha(rng):
    items = np.transpose(ratings(rng, [0.3, 0.4, 0.3], 0.7, 60)).tolist()
    return krippendorff_alpha(items, "ordinal"), 0.7


def corrected(rng):
    human, judge = judged(rng, 1000)
    picked = rng.random(1000) < np.where(judge, 0.05, 0.25)
    strata = [Stratum("", s.sum(), s.sum(), human[s & picked]) for s in (judge, ~judge)]
    return corrected_rate(strata), 0.8


def paired(rng):
    return paired_difference(PairedCounts(*rng.multinomial(60, [0.65, 0.15, 0.05, 0.15]))), -0.1


def independent(rng):
    return independent_difference(rng.binomial(70, 0.8), 70, rng.binomial(50, 0.7), 50), -0.1


def by_case(rng):
    ease = rng.beta(3, 1, 30)
    return case_difference(rng.binomial(4, ease) / 4, rng.binomial(4, ease * 0.8) / 4), -0.15


def any_of_k(rng):
    cases = Counter((5, passes, 1) for passes in rng.binomial(5, rng.beta(3, 1, 30)))
    return pass_k(cases, 3).any_passes, 0.95


def all_of_k(rng):
    cases = Counter((5, passes, 1) for passes in rng.binomial(5, rng.beta(3, 1, 30)))
    return pass_k(cases, 3).all_pass, 0.5


def length_odds(rng):
    human, doublings = rng.random(120) < 0.6, rng.integers(5, 10, 120)
    verdicts = rng.random(120) < expit(2 * human - 1 + np.log(1.5) * (doublings - 7))
    return length_bias(verdicts, human.tolist(), 2**doublings).effect, 1.5


@pytest.mark.parametrize(
    "experiment",
    [
        *(pass_rate, corrected, paired, independent, by_case, any_of_k, all_of_k, length_odds),
        *(paced_rate, rate_of_tries, rubric_mean, corrected_by_model),
        *(skewed_kappa, rubric_kappa, queue_kappa, nominal_alpha, ordinal_alpha),
    ],
)
def test_95_percent_intervals_cover_at_least_93(experiment):
    rng = np.random.default_rng(1)
    runs = (experiment(rng) for _ in range(400 * SCALE))
    covered = [e.low <= truth <= e.high for e, truth in runs if not isinstance(e, TooFew)]
    print(f"{experiment.__name__} covers {np.mean(covered):.1%}")
    assert np.mean(covered) >= 0.93


@cache
def is_promoted(cells):
    return decide(Confusion((True, False), cells, cells, cells, "nominal"), Validation()).promoted


def labels_until_promotion(true_kappa, passing, runs):
    """Revalidates every 25 labels up to 1,000; infinity where the judge is never promoted."""
    rng = np.random.default_rng(1)
    miss = passing * (1 - passing) * (1 - true_kappa)
    shares = [passing - miss, miss, miss, 1 - passing - miss]
    found = []
    for looks in rng.multinomial(25, shares, (runs * SCALE, 40)).cumsum(axis=1).tolist():
        # A kappa under the floor cannot promote, and skipping it saves most of the time.
        hopeful = (
            ((a, b), (c, d))
            for a, b, c, d in looks
            if 4 * (a * d - b * c) >= (a + b) * (b + d) + (a + c) * (c + d)
        )
        found.append(next((np.sum(cells) for cells in hopeful if is_promoted(cells)), np.inf))
    found = np.array(found)
    shares = ", ".join(f"{np.mean(found <= n):.1%} by {n}" for n in (100, 200, 300, 500, 1000))
    print(f"kappa {true_kappa}, {passing:.0%} passing: {shares}; median {np.median(found)}")
    return found


@pytest.mark.parametrize("passing", [0.5, 0.85])
@pytest.mark.parametrize(("true_kappa", "runs"), [(0.45, 100), (0.5, 40)])
def test_revalidating_rarely_promotes_a_judge_that_is_not_above_the_floor(
    true_kappa, runs, passing
):
    assert np.isfinite(labels_until_promotion(true_kappa, passing, runs)).mean() <= 0.05


@pytest.mark.parametrize(
    ("true_kappa", "passing", "labels"),
    [(0.7, 0.5, 300), (0.8, 0.5, 150), (0.7, 0.85, 550), (0.8, 0.85, 250)],
)
def test_a_good_judge_is_promoted_on_a_few_hundred_labels(true_kappa, passing, labels):
    assert (labels_until_promotion(true_kappa, passing, 50) <= labels).mean() >= 0.8


def test_revalidating_rarely_certifies_a_judge_at_the_risk_ceiling():
    rng, holdout = np.random.default_rng(1), np.arange(1000) % 2 == 1
    lucky = [
        any(
            isinstance(found := certify(np.ones(n), correct[:n], holdout[:n], 0.05), Certified)
            and found.risk == 0.05
            for n in range(50, 1001, 25)
        )
        for correct in rng.random((60 * SCALE, 1000)) > 0.05
    ]
    print(f"certified by luck in {np.mean(lucky):.1%}")
    assert np.mean(lucky) <= 0.05


@pytest.mark.parametrize("passing", [0.5, 0.9, 0.99])
def test_a_scan_of_ten_steady_segments_rarely_raises_an_alarm(passing):
    def fires(days):
        baseline, today = days[:7].sum(), days[7]
        seasonal = robust_seasonal([(day, 100) for day in days[:7]], (today, 100), tests=20)
        psi = psi_window([baseline, 700 - baseline], [today, 100 - today], tests=20)
        return seasonal.fired or psi.fired

    scans = np.random.default_rng(1).binomial(100, passing, (200 * SCALE, 10, 8))
    alarms = np.mean([any(map(fires, scan)) for scan in scans])
    print(f"{passing:.0%} passing: false alarms in {alarms:.1%}")
    assert alarms <= 0.05
