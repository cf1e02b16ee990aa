"""pass@k and pass^k: the chance that any, or all, of k tries of a case pass."""

from collections import defaultdict
from dataclasses import dataclass
from math import comb

from venire.evidence.stats.draws import MIN_CASES, bounded_mean
from venire.evidence.stats.estimates import Estimate, TooFew
from venire.evidence.stats.rates import Cases


@dataclass(frozen=True, slots=True)
class PassRates:
    """Estimates of pass@k and pass^k."""

    any_passes: Estimate  # pass@k
    all_pass: Estimate  # pass^k
    cases: int
    left_out: int  # cases with fewer than k tries


def pass_k(cases: Cases, k: int) -> PassRates | TooFew:
    """Both rates, averaged over cases, with intervals that resample whole cases. k is 1 or more."""
    usable = {case: count for case, count in cases.items() if case[0] >= k}
    if (used := sum(usable.values())) < MIN_CASES:
        return TooFew(f"cases with {k} or more tries", MIN_CASES, used)
    # The weights are scaled to add up to Kish's effective number of cases.
    scale = sum(w * count for (_, _, w), count in usable.items())
    scale /= sum(w * w * count for (_, _, w), count in usable.items())
    any_passes: defaultdict[float, float] = defaultdict(float)
    all_pass: defaultdict[float, float] = defaultdict(float)
    for (tries, passes, weight), count in usable.items():
        any_passes[1 - comb(tries - passes, k) / comb(tries, k)] += count * weight * scale
        all_pass[comb(passes, k) / comb(tries, k)] += count * weight * scale
    left_out = sum(cases.values()) - used
    return PassRates(bounded_mean(any_passes, 0), bounded_mean(all_pass, 0), used, left_out)
