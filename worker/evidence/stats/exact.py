"""Exact binomial bounds."""


def upper_bound(events: float, n: float, delta: float) -> float:
    """Clopper-Pearson: a rate that the true one exceeds with probability at most `delta`."""
    from scipy.special import betaincinv

    return 1.0 if events >= n else float(betaincinv(events + 1, n - events, 1 - delta))


def clopper_pearson(events: float, n: float, confidence: float = 0.95) -> tuple[float, float]:
    tail = (1 - confidence) / 2
    return 1 - upper_bound(n - events, n, tail), upper_bound(events, n, tail)


def sign_test(one_way: int, other_way: int) -> float:
    """The two-sided p-value for both ways being equally likely."""
    from scipy.special import bdtr

    return min(1.0, 2 * float(bdtr(min(one_way, other_way), one_way + other_way, 0.5)))
