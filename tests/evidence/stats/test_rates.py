import subprocess
import sys
from dataclasses import astuple

import numpy as np
import pytest
from statsmodels.stats.proportion import proportion_confint

from venire.evidence.stats.estimates import TooFew
from venire.evidence.stats.rates import WeightedSums, rate, weighted_rate, wilson


def sums(y, w):
    return WeightedSums(w.sum(), w @ y, w @ w, (w * w) @ y)


@pytest.mark.parametrize("confidence", [0.8, 0.95])
@pytest.mark.parametrize(("passed", "n"), [(81, 100), (0, 20), (20, 20), (1, 3)])
def test_wilson_matches_statsmodels(passed, n, confidence):
    expected = proportion_confint(passed, n, alpha=1 - confidence, method="wilson")
    assert wilson(passed, n, confidence) == pytest.approx(expected)


def test_no_rows_give_no_rate():
    assert rate(0, 0) == weighted_rate(WeightedSums(0, 0, 0, 0)) == TooFew("rows", 1, 0)
    assert str(rate(0, 0)) == "too few rows: need 1, have 0"


@pytest.mark.parametrize("passed", [0, 81, 100])
def test_equal_weights_give_the_plain_rate(passed):
    weighted = weighted_rate(sums(np.arange(100) < passed, np.full(100, 10.0)))
    assert astuple(weighted) == pytest.approx(astuple(rate(passed, 100)))


def test_weighted_rate_covers_the_traffic_when_the_afternoon_is_thinly_sampled():
    rng = np.random.default_rng(0)
    chance, truth = np.repeat([0.3, 0.06], 1000), np.repeat([0.9, 0.7], 1000)
    covered = 0
    for _ in range(1000):
        picked = rng.random(2000) < chance
        found = weighted_rate(sums((rng.random(2000) < truth)[picked], 1 / chance[picked]))
        covered += found.low <= 0.8 <= found.high
    assert covered >= 930


def test_rates_do_not_load_numpy():
    code = "import sys, venire.evidence.stats.rates; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
