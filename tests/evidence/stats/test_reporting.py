from dataclasses import astuple

import pytest
from statsmodels.stats.contingency_tables import mcnemar as reference_mcnemar
from statsmodels.stats.proportion import confint_proportions_2indep

from venire.evidence.stats.bootstrap import pass_k
from venire.evidence.stats.corrected import Stratum, corrected_rate
from venire.evidence.stats.differences import (
    PairedCounts,
    case_difference,
    conclude,
    independent_difference,
    mcnemar,
    paired_difference,
)
from venire.evidence.stats.estimates import TooFew

PASS = Stratum("pass", 1400, 1400, [True] * 70 + [False] * 5)
FAIL = Stratum("fail", 600, 600, [True] * 10 + [False] * 15)


def test_the_corrected_rate_of_a_known_table():
    found = corrected_rate([PASS, FAIL, Stratum("abstained", 0, 0, [])])
    assert astuple(found) == pytest.approx((0.7733, 0.700, 0.838), abs=0.004)


def test_a_few_unlabelled_abstentions_widen_the_interval_and_many_refuse_it():
    plain = corrected_rate([PASS, FAIL])
    widened = corrected_rate([PASS, FAIL, Stratum("abstained", 40, 40, [])])
    assert widened.low < plain.low < plain.high < widened.high
    assert "abstained" in str(corrected_rate([PASS, FAIL, Stratum("abstained", 400, 400, [])]))
    assert corrected_rate([FAIL]) == TooFew("labels", 30, 25)


def test_labels_count_by_their_weights():
    stratum = Stratum("pass", 900, 900, [True] * 20 + [False] * 20, [9] * 20 + [1] * 20)
    assert corrected_rate([stratum]).value == pytest.approx(0.9)


def test_the_paired_difference_of_a_known_table():
    pairs = PairedCounts(both=20, only_a=2, only_b=12, neither=16)
    assert astuple(paired_difference(pairs)) == pytest.approx((0.2, 0.0562, 0.3292), abs=1e-4)
    assert mcnemar(pairs) == pytest.approx(reference_mcnemar([[20, 12], [2, 16]]).pvalue)


def test_the_independent_difference_matches_statsmodels():
    expected = confint_proportions_2indep(56, 70, 48, 80, method="newcomb")
    assert astuple(independent_difference(48, 80, 56, 70)) == pytest.approx((0.2, *expected))


@pytest.mark.parametrize(
    ("pairs", "conclusion"),
    [
        (PairedCounts(60, 30, 0, 10), "worse"),
        (PairedCounts(900, 5, 5, 90), "not_worse"),
        (PairedCounts(500, 0, 0, 0), "not_worse"),
        (PairedCounts(8, 1, 0, 1), "cannot_tell"),
        (PairedCounts(5, 0, 0, 0), "cannot_tell"),
        (PairedCounts(0, 0, 0, 0), "cannot_tell"),
    ],
)
def test_a_comparison_has_three_answers(pairs, conclusion):
    assert conclude(paired_difference(pairs), max_drop=0.05) == conclusion


def test_repeated_tries_are_compared_case_by_case():
    found = case_difference([1, 0.5] * 20, [0.5, 0.5] * 20)
    assert found.low < found.value == -0.25 < found.high < 0
    assert isinstance(case_difference([1], [0]), TooFew)


def test_pass_k_is_averaged_over_the_cases_with_enough_tries():
    found = pass_k({(10, 7, 1): 20, (2, 2, 1): 3}, k=3)
    values = found.any_passes.value, found.all_pass.value
    assert values == pytest.approx((0.99167, 0.29167), abs=1e-5)
    assert (found.cases, found.left_out) == (20, 3)
    assert pass_k({(5, 5, 1): 10, (5, 0, 3): 10}, k=3).all_pass.value == 0.25
    assert pass_k({(2, 2, 1): 30}, k=3) == TooFew("cases with 3 or more tries", 5, 0)
