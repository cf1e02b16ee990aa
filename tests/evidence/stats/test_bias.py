from dataclasses import astuple

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest
from statsmodels.discrete.discrete_model import Logit
from statsmodels.stats.multitest import multipletests

from venire.evidence.stats.bias import holm, length_bias, self_preference
from venire.evidence.stats.estimates import TooFew, sign_test

RNG = np.random.default_rng(0)
HUMAN = RNG.random(600) < 0.5
LENGTHS = (2 ** RNG.normal(7 + HUMAN, 1)).astype(int)
NOISE = RNG.random(600)
SWAYED = expit(2 * HUMAN + np.log2(LENGTHS) - 8.5) > NOISE


def test_the_sign_test_is_of_the_direction_of_the_flips():
    assert sign_test(15, 5) == pytest.approx(binomtest(15, 20).pvalue)
    assert sign_test(0, 0) == sign_test(20, 20) == 1


def test_length_bias_matches_statsmodels():
    design = np.column_stack([np.log2(LENGTHS), HUMAN, np.ones(600)])
    full, null = (Logit(SWAYED, x).fit(disp=0) for x in (design, design[:, 1:]))
    found = length_bias(SWAYED, HUMAN, LENGTHS)
    expected = np.exp([full.params[0], *full.conf_int()[0]])
    assert astuple(found.effect) == pytest.approx(expected, rel=0.005)
    assert np.log(found.p_value) == pytest.approx(null.llf - full.llf, rel=0.1)


def test_good_answers_being_longer_is_no_bias():
    assert length_bias(HUMAN ^ (NOISE < 0.15), HUMAN, LENGTHS).p_value > 0.05


def test_a_judge_that_reads_only_length_is_flagged():
    found = length_bias(LENGTHS > 180, HUMAN, LENGTHS)
    assert found.p_value < 1e-9
    assert 1 < found.effect.low <= found.effect.high < np.inf


def test_without_variation_there_is_no_test():
    assert isinstance(length_bias(HUMAN, HUMAN, LENGTHS), TooFew)
    assert isinstance(length_bias(SWAYED, HUMAN, [9] * 600), TooFew)
    assert isinstance(length_bias([], [], []), TooFew)
    assert isinstance(self_preference(SWAYED, HUMAN, [False] * 600), TooFew)
    assert isinstance(self_preference(SWAYED, HUMAN, HUMAN), TooFew)


def test_self_preference_agrees_with_mantel_haenszel():
    counts = [45, 5, 40, 10, 20, 30, 10, 40]
    columns = [1, 0] * 4, [1] * 4 + [0] * 4, [1, 1, 0, 0] * 2
    found = self_preference(*(np.repeat(column, counts) for column in columns))
    assert astuple(found.effect) == pytest.approx((2.5, 1.232, 5.072), rel=0.01)


def test_a_family_that_only_writes_longer_is_not_a_favourite():
    own = LENGTHS > 180
    assert self_preference(SWAYED, HUMAN, own).p_value <= 0.05
    assert self_preference(SWAYED, HUMAN, own, LENGTHS).p_value > 0.05


def test_holm_matches_statsmodels():
    p_values = {"a": 0.04, "b": 0.01, "c": 0.03, "d": 0.7}
    expected = multipletests(list(p_values.values()), method="holm")[1]
    assert holm(p_values) == pytest.approx(dict(zip(p_values, expected, strict=True)))
