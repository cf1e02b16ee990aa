"""pass@k and pass^k: the chance that any, or all, of k tries of a case pass."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from math import comb

from venire.evidence.stats.draws import MIN_CASES, bounded_mean
from venire.evidence.stats.results import Estimate, TooFew


@dataclass(frozen=True, slots=True)
class Attempts:
    any_passes: Estimate  # pass@k
    all_pass: Estimate  # pass^k
    cases: int
    left_out: int  # cases with fewer than k tries


def pass_k(
    cases: Mapping[tuple[int, int], int], k: int, confidence: float = 0.95
) -> Attempts | TooFew:
    """Both rates, averaged over cases, with intervals that resample whole cases.

    `cases` maps (tries, passes) to the number of cases with that record; k is 1 or more.
    """
    any_passes: Counter[float] = Counter()
    all_pass: Counter[float] = Counter()
    for (tries, passes), count in cases.items():
        if tries >= k:
            any_passes[1 - comb(tries - passes, k) / comb(tries, k)] += count
            all_pass[comb(passes, k) / comb(tries, k)] += count
    if (used := all_pass.total()) < MIN_CASES:
        return TooFew(f"cases with {k} or more tries", MIN_CASES, used)
    return Attempts(
        bounded_mean(any_passes, 0, confidence),
        bounded_mean(all_pass, 0, confidence),
        used,
        sum(cases.values()) - used,
    )
