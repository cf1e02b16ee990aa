"""Widens an interval for the requests that pacing left out.

Weights make a paced rate fair on average. But an interval from the verdicts alone cannot tell of
an incident that none of them saw.
"""

from math import hypot, log

from venire.evidence.stats.estimates import Interval

# A sample misses a part of the traffic as large as this many verdicts' weight 2.5% of the time.
_MISSED = -log(0.025)


def paced_interval(
    rate: float, interval: Interval, known: float, thinned: float, heaviest: float, uncovered: float
) -> Interval:
    """All but the first two are numbers of requests.

    The verdicts stand for `known`, and one of them for at most `heaviest`. Pacing left out
    `thinned` beside them, and `uncovered` where it took none. Nothing is assumed of those.
    """
    unseen = min(thinned, _MISSED * heaviest, known) / known
    low = max(0.0, rate - hypot(rate - interval[0], unseen * rate))
    high = min(1.0, rate + hypot(interval[1] - rate, unseen * (1 - rate)))
    total = known + uncovered
    return low * known / total, (high * known + uncovered) / total
