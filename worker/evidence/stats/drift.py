"""Whether a judge's outcomes have moved. Never compare across judge versions.

`tests` is how many checks one scan makes (segments times detectors); they share its 5% chance of
a false alarm. Counts may be effective ones, and so fractional.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import log, sqrt
from statistics import NormalDist, median
from typing import Literal

from venire.evidence.stats.estimates import TooFew, clopper_pearson

FALSE_ALARM = 0.05
MIN_PSI = 0.1
MIN_WINDOW = 50
MAX_Z = 3.5
MIN_BUCKET = 30
MIN_HISTORY = 7
MAD_TO_SIGMA = 1 / NormalDist().inv_cdf(0.75)

DriftState = Literal["drifting", "clean", "unmeasured"]


@dataclass(frozen=True, slots=True)
class DriftStatistic:
    """A detector's test statistic, and whether it shows drift."""

    statistic: float  # PSI, or a signed z
    threshold: float
    fired: bool


def psi_window(
    baseline: Sequence[float], current: Sequence[float], tests: int = 1
) -> DriftStatistic | TooFew:
    """`psi-window-v1`: the population stability index of two windows' counts in the same bins.

    Fix the bins without looking at the current window: the verdicts, or the baseline's deciles.
    """
    from scipy.special import chdtri

    n, m = sum(baseline), sum(current)
    for window, have in (("baseline", n), ("current window", m)):
        if have < MIN_WINDOW:
            return TooFew(f"outcomes in the {window}", MIN_WINDOW, int(have))
    bins = [counts for counts in zip(baseline, current, strict=True) if any(counts)]
    shares = [((a + 0.5) / (n + len(bins) / 2), (b + 0.5) / (m + len(bins) / 2)) for a, b in bins]
    psi = sum((p - q) * log(p / q) for p, q in shares)
    noise = float(chdtri(max(len(bins) - 1, 1), FALSE_ALARM / tests)) * (1 / n + 1 / m)
    threshold = max(MIN_PSI, noise)
    return DriftStatistic(psi, threshold, psi > threshold)


def robust_seasonal(
    history: Iterable[tuple[float, float]], current: tuple[float, float], tests: int = 1
) -> DriftStatistic | TooFew:
    """`robust-seasonal-v1`: a bucket's pass rate against the same UTC hour of earlier days.

    Buckets are (passed, scored); small ones in `history` are skipped. Firing takes a robust z
    past the threshold and exact intervals that do not overlap, because z alone overstates the
    surprise at rates near 0 or 1.
    """
    passed, n = current
    if n < MIN_BUCKET:
        return TooFew("outcomes in the bucket", MIN_BUCKET, int(n))
    past = [(passes / rows, rows) for passes, rows in history if rows >= MIN_BUCKET]
    if len(past) < MIN_HISTORY:
        return TooFew(f"earlier buckets of {MIN_BUCKET} outcomes", MIN_HISTORY, len(past))
    usual, past_rows = median(rate for rate, _ in past), sum(rows for _, rows in past)
    spread = MAD_TO_SIGMA * median(abs(rate - usual) for rate, _ in past)
    inside = min(max(usual, 1 / n), 1 - 1 / n)
    z = (passed / n - usual) / max(spread, sqrt(inside * (1 - inside) / n))
    level = FALSE_ALARM / tests
    threshold = max(MAX_Z, -NormalDist().inv_cdf(level / 2))
    low, high = clopper_pearson(passed, n, 1 - level)
    usual_low, usual_high = clopper_pearson(usual * past_rows, past_rows, 1 - level)
    apart = high < usual_low or low > usual_high
    return DriftStatistic(z, threshold, abs(z) > threshold and apart)


def worst_state(states: Sequence[DriftState]) -> DriftState:
    """`clean` only if a detector really ran."""
    return "drifting" if "drifting" in states else "clean" if "clean" in states else "unmeasured"
