import numpy as np
import pytest

from venire.config.schema.settings import Validation
from venire.evidence.stats.agreement import confusion
from venire.evidence.stats.estimates import Estimate, TooFew
from venire.evidence.stats.promotion import decide, false_promotion_level


def table(*counts):
    return confusion(np.repeat([1, 1, 0, 0], counts), np.repeat([1, 0, 1, 0], counts))


RULES = Validation()
GOOD = table(135, 15, 15, 135)


def test_a_good_judge_is_promoted_and_a_rerun_says_the_same():
    first = decide(GOOD, RULES)
    assert first.promoted
    assert 0.5 < first.bound < 0.8
    assert decide(GOOD, RULES) == first
    assert decide(GOOD, RULES, promoted=True, since=[table(0, 0, 0, 0)]).promoted


@pytest.mark.parametrize("counts", [(60, 40, 40, 60), (90, 0, 10, 0), (0, 20, 20, 0)])
def test_a_poor_judge_is_not_told_to_get_more_labels(counts):
    found = decide(table(*counts), RULES)
    assert (found.status, found.more_labels) == ("not_good_enough", None)


def test_the_forecast_of_labels_is_about_right():
    counts = np.array([41, 9, 9, 41])
    found = decide(table(*counts), RULES)
    assert found.status == "more_labels"
    growth = 1 + found.more_labels / 100
    assert decide(table(*np.round(counts * growth * 1.15).astype(int)), RULES).promoted
    assert not decide(table(*np.round(counts * growth * 0.8).astype(int)), RULES).promoted


@pytest.mark.parametrize(
    ("counts", "reason"),
    [
        ((0, 0, 0, 0), "need 50, have 0"),
        ((20, 0, 0, 20), "need 50, have 40"),
        ((500, 0, 0, 9), "need 10, have 9"),
        ((500, 0, 0, 0), "need 10, have 0"),
    ],
)
def test_promotion_takes_enough_labels_of_both_classes(counts, reason):
    found = decide(table(*counts), RULES)
    assert found.status == "more_labels"
    assert reason in found.reasons[0]
    assert found.more_labels > 0


def test_each_further_version_must_show_more():
    marginal = table(85, 15, 15, 85)
    assert decide(marginal, RULES).promoted
    assert not decide(marginal, RULES, attempt=10).promoted
    assert decide(GOOD, RULES, attempt=100).promoted
    assert 0.0499 < sum(map(false_promotion_level, range(1, 1000))) <= 0.05


@pytest.mark.parametrize(
    "obstacle",
    [
        {"rules": Validation(require_iaa=True)},
        {"rules": Validation(require_iaa=True), "iaa": TooFew("items", 10, 2)},
        {"iaa": Estimate(0.3, 0.2, 0.4)},
        {"flip_rate": Estimate(0.5, 0.4, 0.6)},
    ],
)
def test_doubtful_labels_or_flips_block_and_withdraw(obstacle):
    assert decide(GOOD, **{"rules": RULES} | obstacle).status == "blocked"
    assert decide(GOOD, promoted=True, **{"rules": RULES} | obstacle).status == "withdrawn"


def test_a_promotion_outlasts_noise_but_not_a_kappa_under_the_floor():
    weaker = table(78, 22, 22, 78)
    assert not decide(weaker, RULES).promoted
    assert decide(weaker, RULES, promoted=True).promoted
    assert decide(table(70, 30, 30, 70), RULES, promoted=True).status == "withdrawn"


def test_old_labels_neither_hide_a_judge_gone_bad_nor_bring_it_back():
    everything, recent = table(975, 75, 75, 975), table(25, 25, 25, 25)
    assert decide(everything, RULES, promoted=True, since=[recent]).status == "withdrawn"
    assert not decide(everything, RULES, since=[recent]).promoted
    assert decide(everything, RULES, since=[GOOD]).promoted


def test_the_configured_minimums_and_ceiling_apply():
    assert decide(table(20, 0, 0, 20), Validation(min_labels=30)).promoted
    assert decide(GOOD, Validation(min_labels=400)).more_labels == 100
    assert "need 200, have 150" in decide(GOOD, Validation(min_labels_per_class=200)).reasons[0]
    flips = Estimate(0.25, 0.2, 0.3)
    assert decide(GOOD, RULES, flip_rate=flips).promoted
    assert decide(GOOD, Validation(max_flip_rate=0.2), flip_rate=flips).status == "blocked"


def test_segments_share_the_chance_of_luck():
    assert not decide(table(85, 15, 15, 85), RULES, segments=200).promoted
