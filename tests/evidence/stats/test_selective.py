import numpy as np
import pytest
from scipy.stats import beta

from venire.evidence.stats.estimates import upper_bound
from venire.evidence.stats.selective import (
    certify,
    labels_needed,
)

ROW = np.arange(2000)
HOLDOUT = ROW % 2 == 1


def test_the_bound_and_the_labels_that_it_needs():
    assert upper_bound(2, 150, 0.05) == pytest.approx(beta.ppf(0.95, 3, 148))
    assert [labels_needed(0.05, 0.05, e) for e in (0, 1, 2, 5)] == [59, 93, 124, 208]
    assert labels_needed(0.05, 0.05 / 3) == 80


def test_the_loosest_safe_margin_is_chosen_and_abstentions_are_never_kept():
    margins = [5] * 800 + [3] * 600 + [1] * 400 + [None] * 200
    found = certify(margins, (ROW < 1400) | (ROW % 3 == 0), HOLDOUT, 0.05)
    assert (found.threshold, found.coverage, found.kept, found.errors) == (3, 0.7, 700, 0)


def test_a_risk_out_of_reach_comes_with_the_best_in_reach():
    found = certify(np.ones(2000), ROW % 20 > 1, HOLDOUT, 0.05)
    assert found.risk == 0.12


def test_the_holdout_can_refuse_a_threshold():
    assert certify(np.ones(2000), ~HOLDOUT, HOLDOUT, 0.05) is None


@pytest.mark.parametrize("n", [0, 100])
def test_few_labels_certify_nothing(n):
    found = certify([1] * n, [True] * n, HOLDOUT[:n], 0.05)
    assert (found.need, found.have) == (59, n // 2)
