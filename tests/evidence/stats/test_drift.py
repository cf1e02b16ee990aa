import numpy as np
import pytest
from scipy.stats import entropy

from venire.evidence.stats.drift import psi_window, robust_seasonal, worst_state
from venire.evidence.stats.estimates import TooFew

WEEK = [(passed, 100) for passed in (90, 92, 88, 91, 89, 93, 90)]


def test_psi_matches_scipy():
    p, q = np.array([500, 300, 200]), np.array([300, 300, 400])
    found = psi_window(p, q)
    assert found.statistic == pytest.approx(entropy(p + 0.5, q + 0.5) + entropy(q + 0.5, p + 0.5))
    assert found.fired


def test_the_psi_threshold_rises_with_noise_and_with_segments():
    even = [10] * 10
    assert psi_window(even, even).threshold == pytest.approx(0.3384, abs=1e-4)
    assert psi_window(even, even, tests=20).threshold > 0.5
    assert not psi_window([100, 0], [100, 0]).fired


def test_the_seasonal_z_has_a_binomial_floor():
    found = robust_seasonal(WEEK, (80, 100))
    assert (found.statistic, found.fired) == (pytest.approx(-10 / 3), False)
    assert robust_seasonal(WEEK, (70, 100)).fired
    assert not robust_seasonal([(100, 100)] * 7, (99, 100)).fired
    assert robust_seasonal([(100, 100)] * 7, (85, 100)).fired


def test_unmeasured_is_not_clean():
    thin = [
        robust_seasonal(WEEK, (1, 5)),
        robust_seasonal(WEEK[:3], (1, 100)),
        psi_window([3, 1], [90, 9]),
    ]
    assert all(isinstance(test, TooFew) for test in thin)
    assert [robust_seasonal(WEEK, (passed, 100)).fired for passed in (90, 50)] == [False, True]
    assert worst_state([]) == worst_state(["unmeasured"]) == "unmeasured"
    assert worst_state(["unmeasured", "clean"]) == "clean"
    assert worst_state(["unmeasured", "clean", "drifting"]) == "drifting"
