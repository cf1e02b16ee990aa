import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import brier_score_loss

from venire.evidence.stats.calibration import calibrate, fit_bins
from venire.evidence.stats.estimates import TooFew

RNG = np.random.default_rng(0)
SCORES, NOISE, HOLDOUT = RNG.random(2000), RNG.random(2000), np.arange(2000) % 2 == 1


def probability(found, score):
    return found.bins[np.searchsorted(found.edges, score, side="right")].probability.value


def test_bins_are_smoothed_pooled_and_bounded_exactly():
    bins = fit_bins([1, 5, 4, 20], [10, 10, 10, 20], confidence=0.9)
    values = [each.probability.value for each in bins]
    assert values == pytest.approx([0.1364, 0.4545, 0.4545, 0.9762], abs=1e-4)
    for each in bins:
        expected = binomtest(each.passed, each.rows).proportion_ci(0.9)
        assert (each.probability.low, each.probability.high) == pytest.approx(expected)


def test_an_overconfident_score_is_corrected():
    labels = SCORES**3 > NOISE
    found = calibrate(SCORES, labels, HOLDOUT, 0.9)
    assert not found.keeps_raw
    fitted = [probability(found, score) for score in SCORES[HOLDOUT]]
    assert np.abs(fitted - SCORES[HOLDOUT] ** 3).mean() < 0.07  # the raw score is off by 0.25
    assert found.brier == pytest.approx(brier_score_loss(labels[HOLDOUT], fitted))


@pytest.mark.parametrize(
    ("levels", "truth", "n"),
    [
        (None, lambda score: score**3, 2000),
        (None, lambda score: score, 400),
        (4, lambda score: 0.2 + 0.6 * score, 120),
        (2, lambda score: 0.02 + 0.96 * score, 400),
    ],
    ids=["overconfident", "right", "vote margins", "a good judge's verdicts"],
)
def test_the_gate_turns_away_about_one_sound_fit_in_twenty(levels, truth, n):
    """It is a 5% test, so no single draw can show whether it works."""
    rng, refused = np.random.default_rng(0), []
    for _ in range(200):
        scores = rng.integers(levels, size=n) / (levels - 1) if levels else rng.random(n)
        found = calibrate(scores, truth(scores) > rng.random(n), HOLDOUT[:n], 0.9)
        refused.append(not found.calibrated)
    print(f"refused {np.mean(refused):.1%}")
    assert np.mean(refused) <= 0.09  # 5% and 2.5 standard errors


def test_a_verdict_is_never_taken_for_a_certainty():
    verdicts = np.round(SCORES[:200])
    found = calibrate(verdicts, verdicts > 0, HOLDOUT[:200], 0.9)
    assert found.raw_brier < found.brier
    assert 0.98 < probability(found, 1) < 1
    assert [point.observed.value for point in found.reliability] == [0, 1]


def test_a_score_that_is_already_right_is_kept():
    found = calibrate(SCORES, SCORES > NOISE, HOLDOUT, 0.9)
    assert found.keeps_raw
    assert all(point.predicted == point.raw for point in found.reliability)


def test_each_vote_margin_gets_a_bin():
    shares = np.floor(SCORES * 4) / 3
    found = calibrate(shares, 0.2 + 0.6 * shares > NOISE, HOLDOUT, 0.9)
    assert [b.probability.value for b in found.bins] == pytest.approx(
        [0.2, 0.4, 0.6, 0.8], abs=0.07
    )


def test_a_judge_with_one_answer_gets_one_bin():
    found = calibrate(np.ones(2000), NOISE < 0.8, HOLDOUT, 0.9)
    assert probability(found, 1) == pytest.approx(0.8, abs=0.03)


def test_a_fit_that_the_holdout_contradicts_is_not_calibrated():
    labels = np.where(HOLDOUT, 0.5, SCORES) > NOISE
    assert not calibrate(SCORES, labels, HOLDOUT, 0.9).calibrated


@pytest.mark.parametrize("n", [0, 98])
def test_few_labels_give_no_fit(n):
    found = calibrate(SCORES[:n], NOISE[:n] < 0.5, HOLDOUT[:n], 0.9)
    assert found == TooFew("labels in the calibration split", 50, n // 2)
