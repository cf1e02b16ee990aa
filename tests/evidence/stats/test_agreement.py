from dataclasses import astuple

import krippendorff
import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score, confusion_matrix

from venire.evidence.stats.agreement import accuracy, confusion, kappa, krippendorff_alpha, recall
from venire.evidence.stats.estimates import TooFew
from venire.evidence.stats.rates import rate


def rows(*counts):
    return np.repeat([True, True, False, False], counts), np.repeat([True, False] * 2, counts)


def test_kappa_tpr_and_tnr_of_a_known_table():
    table = confusion(*rows(70, 10, 5, 15))
    assert table.counts == ((70, 10), (5, 15))
    assert astuple(kappa(table)) == pytest.approx((0.5714, 0.355, 0.730), abs=0.01)
    assert astuple(recall(table, True)) == pytest.approx(astuple(rate(70, 80)))
    assert astuple(recall(table, False)) == pytest.approx(astuple(rate(15, 20)))


@pytest.mark.parametrize("scale", ["nominal", "quadratic"])
@pytest.mark.parametrize("weighted", [False, True])
def test_kappa_matches_scikit_learn(scale, weighted):
    rng = np.random.default_rng(0)
    human = rng.integers(1, 6, 200)
    judge = (human + rng.integers(-1, 2, 200)).clip(1, 5)
    weights = rng.uniform(1, 9, 200) if weighted else None
    table = confusion(human, judge, range(1, 6), weights=weights, weighting=scale)
    penalty = None if scale == "nominal" else scale
    expected = cohen_kappa_score(human, judge, weights=penalty, sample_weight=weights)
    assert kappa(table).value == pytest.approx(expected)
    assert np.array_equal(table.counts, confusion_matrix(human, judge))


def test_equal_weights_change_nothing():
    plain, weighted = (confusion(*rows(70, 10, 5, 15), weights=w) for w in (None, [1 / 0.3] * 100))
    assert weighted.effective_n == 100
    assert astuple(kappa(weighted)) == pytest.approx(astuple(kappa(plain)))


def test_a_judge_that_always_passes_is_accurate_with_kappa_zero():
    table = confusion(*rows(90, 0, 10, 0))
    assert (accuracy(table).value, kappa(table).value) == pytest.approx((0.9, 0))


def test_perfect_agreement_is_not_certainty():
    for found in kappa(confusion(*rows(10, 0, 0, 10))), krippendorff_alpha(["aa", "bb"] * 10):
        assert found.low < 0.9 < found.value == found.high == 1


def test_thin_or_one_class_labels_are_refused():
    assert kappa(confusion([], [])) == TooFew("labels", 10, 0)
    assert kappa(confusion(*rows(90, 10, 0, 0))) == TooFew("classes among the labels", 2, 1)
    assert isinstance(recall(confusion(*rows(90, 10, 0, 0)), False), TooFew)
    assert krippendorff_alpha(["a", "b"] * 20).have == 0
    assert krippendorff_alpha(["aa"] * 20) == TooFew("classes among the labels", 2, 1)


@pytest.mark.parametrize("level", ["nominal", "ordinal"])
def test_alpha_matches_krippendorff_with_gaps_and_in_any_order(level):
    rng = np.random.default_rng(0)
    ratings = (rng.integers(1, 5, 60) + rng.integers(0, 2, (4, 60))).astype(float)
    ratings[rng.random(ratings.shape) < 0.4] = np.nan
    items = [item[~np.isnan(item)].tolist() for item in ratings.T]
    found = krippendorff_alpha(items, level)
    assert found.value == pytest.approx(krippendorff.alpha(ratings, level_of_measurement=level))
    assert found == krippendorff_alpha(items[::-1], level)
