"""pass@k and pass^k, over the tries of each case."""

from collections.abc import Sequence

import msgspec

from venire.evidence.reports.figures import Rate, as_rate, figures_of
from venire.evidence.stats.estimates import Estimate, TooFew
from venire.store.db.database import Database
from venire.store.reporting.counts import Count, Scope, count_cases
from venire.store.reporting.covered_runs import NOT_REACHED


class PassAtK(msgspec.Struct, frozen=True):
    """A report's pass@k and pass^k, or why there are none."""

    k: int
    cases: int = 0
    left_out: int = 0  # cases with fewer than k verdicts
    pass_at_k: Rate | None = None
    pass_all_k: Rate | None = None  # pass^k
    why_not: str | None = None


def pass_at_k(db: Database, scope: Scope, k: int, counts: Sequence[Count]) -> PassAtK:
    """`counts` are those of the report's own figures."""
    from venire.evidence.stats.bootstrap import pass_k

    found = pass_k(count_cases(db, scope, named=True), k)
    if isinstance(found, TooFew):
        return PassAtK(k, why_not=str(found))
    if not figures_of(counts).bounds:
        rates = as_rate(found.any_passes), as_rate(found.all_pass)
        return PassAtK(k, found.cases, found.left_out, *rates)
    low, high = (
        pass_k(count_cases(db, scope, named=True, missing_as=it), k) for it in (False, True)
    )
    assert not isinstance(low, TooFew)  # assuming verdicts only adds tries
    assert not isinstance(high, TooFew)
    # A run stops between cases, so what it does not reach are whole cases.
    unreached = sum(it.w for it in counts if it.status == NOT_REACHED) / sum(it.w for it in counts)
    any_passes = _bounded(found.any_passes, low.any_passes, high.any_passes, unreached)
    all_pass = _bounded(found.all_pass, low.all_pass, high.all_pass, unreached)
    return PassAtK(k, found.cases, found.left_out, any_passes, all_pass)


def _bounded(estimate: Estimate, least: Estimate, most: Estimate, unreached: float) -> Rate:
    rate, reached = as_rate(estimate), 1 - unreached
    limits = round(least.value * reached, 10), round(most.value * reached + unreached, 10)
    return Rate(rate.rate, rate.interval, limits)
