"""Whether a judge's outcomes may be called `measured`.

The bound on kappa holds at every number of labels at once (Robbins and Siegmund's one-sided
boundary). So looks need no counting, and the same labels always give the same answer.
"""

from dataclasses import dataclass, replace
from math import ceil, log, sqrt
from statistics import NormalDist
from typing import Literal

from venire.evidence.stats.agreement import Confusion, kappa, kappa_draws
from venire.evidence.stats.results import Estimate, TooFew

FALSE_PROMOTION = 0.05
FIRST_VERSION_SHARE = 0.7
MIN_LABELS = 50
MIN_MINORITY = 10
MAX_FLIP_RATE = 0.2
MAX_GROWTH = 1000

Status = Literal["promoted", "more_labels", "not_good_enough", "blocked", "withdrawn"]


@dataclass(frozen=True, slots=True)
class Promotion:
    status: Status
    reasons: tuple[str, ...] = ()  # why not, in words for the user
    bound: float | None = None  # the lower bound on kappa that was held against the floor
    more_labels: int | None = None  # a forecast, should further labels resemble these

    @property
    def promoted(self) -> bool:
        return self.status == "promoted"


def decide(
    table: Confusion,
    floor: float,
    *,
    attempt: int = 1,
    promoted: bool = False,
    since: Confusion | None = None,
    iaa: Estimate | TooFew | None = None,
    require_iaa: bool = False,
    flip_rate: Estimate | None = None,
) -> Promotion:
    """Decide for one judge version, overall or in one segment.

    table: all its labels, except those whose disputed rows are shown for tuning.
    attempt: this version's place (1, 2, ...) among the versions ever validated against the
        metric's labels. Store it: a version keeps its number.
    promoted: whether it stands promoted, under this same floor.
    since: the part of `table` that arrived after its latest promotion, if it ever had one. Keep
        passing it after a withdrawal: those labels must then earn the promotion too.
    iaa, flip_rate: from `krippendorff_alpha` and, for pairs, `position_bias(...).effect`.

    Keeping a promotion takes less than earning one, so that noise does not flip the status.
    """
    obstacles = _obstacles(floor, iaa, require_iaa, flip_rate, benefit_of_doubt=promoted)
    if promoted:
        reasons = _contradictions(table, since, floor) + obstacles
        return Promotion("withdrawn" if reasons else "promoted", reasons)
    result = _earn(table, floor, false_promotion_level(attempt))
    if result.promoted and since is not None:
        result = _earn(since, floor, false_promotion_level(attempt))
        prefix = "on the labels since its withdrawn promotion, "
        result = replace(result, reasons=tuple(prefix + reason for reason in result.reasons))
    if obstacles:
        status = result.status if result.status == "not_good_enough" else "blocked"
        return replace(result, status=status, reasons=obstacles + result.reasons)
    return result


def false_promotion_level(attempt: int) -> float:
    """A version's share of the chance to be promoted by luck. All versions' shares sum to 5%."""
    if attempt == 1:
        return FALSE_PROMOTION * FIRST_VERSION_SHARE
    return FALSE_PROMOTION * (1 - FIRST_VERSION_SHARE) / (attempt * (attempt - 1))


def _earn(table: Confusion, floor: float, level: float) -> Promotion:
    found = kappa(table)
    growth = max(MIN_LABELS / max(table.effective_n, 1), MIN_MINORITY / max(table.minority, 1))
    if isinstance(found, TooFew) or (growth > 1 and found.high >= floor):
        return _too_few(table, growth)
    if found.value <= floor:
        hope = "; more labels could still change that" if found.high > floor else ""
        reason = f"kappa {found.value:.3f} does not clear the floor of {floor:g}{hope}"
        return Promotion("not_good_enough", (reason,))
    belief = _Belief.of(table)
    bound = belief.lower(level)
    if bound >= floor:
        return Promotion("promoted", bound=bound)
    growth = 1.05
    while growth < MAX_GROWTH and belief.grown(growth, found.value).lower(level) < floor:
        growth *= 1.05
    more = ceil(table.n * (growth - 1))
    reason = (
        f"kappa is {found.value:.3f}, but its lower bound of {bound:.3f} is under the floor of "
        f"{floor:g}: {'about' if growth < MAX_GROWTH else 'over'} {more:,} more labels needed"
    )
    return Promotion("more_labels", (reason,), bound, more)


def _too_few(table: Confusion, growth: float) -> Promotion:
    labels = "labels" if table.effective_n == table.n else "labels, allowing for their weights"
    counts = (
        TooFew(labels, MIN_LABELS, int(table.effective_n)),
        TooFew("labels outside the commonest class", MIN_MINORITY, table.minority),
    )
    reasons = tuple(str(count) for count in counts if count.have < count.need)
    more = max(ceil(round(table.n * growth, 6)), MIN_LABELS) - table.n
    return Promotion("more_labels", reasons, more_labels=more)


def _contradictions(table: Confusion, since: Confusion | None, floor: float) -> tuple[str, ...]:
    found = kappa(table)
    if isinstance(found, TooFew):
        return (str(found),)
    if found.value < floor:
        return (f"kappa has fallen to {found.value:.3f}, under the floor of {floor:g}",)
    if since is None or since.effective_n < MIN_LABELS or since.minority < MIN_MINORITY:
        return ()
    # A long good record must not hide a judge that has gone bad.
    if _Belief.of(since).upper(FALSE_PROMOTION) < floor:
        return (f"the {since.n} labels since its promotion put kappa under the floor of {floor:g}",)
    return ()


def _obstacles(
    floor: float,
    iaa: Estimate | TooFew | None,
    require_iaa: bool,
    flips: Estimate | None,
    benefit_of_doubt: bool,
) -> tuple[str, ...]:
    reasons = []
    if isinstance(iaa, Estimate):
        if (iaa.high if benefit_of_doubt else iaa.value) < floor:
            reasons.append(f"annotators agree at {iaa.value:.3f}, under the floor of {floor:g}")
    elif require_iaa:
        reasons.append(f"require_iaa is set, with {iaa or 'no agreement between annotators known'}")
    if flips and (flips.low if benefit_of_doubt else flips.value) > MAX_FLIP_RATE:
        reasons.append(
            f"{flips.value:.0%} of pairs flip with their order; the ceiling is {MAX_FLIP_RATE:.0%}"
        )
    return tuple(reasons)


@dataclass(frozen=True, slots=True)
class _Belief:
    """A beta law fitted to the draws of (1 + kappa) / 2: the bounds lie too far out to sample.

    For balanced classes that quantity is the rate of agreement, whose law is exactly a beta.
    """

    mean: float
    strength: float
    labels: float

    @classmethod
    def of(cls, table: Confusion) -> "_Belief":
        draws = (1 + kappa_draws(table)) / 2
        mean = float(draws.mean())
        return cls(mean, mean * (1 - mean) / float(draws.var()) - 1, table.effective_n)

    def grown(self, growth: float, observed_kappa: float) -> "_Belief":
        mean = (self.mean + (growth - 1) * (1 + observed_kappa) / 2) / growth
        return _Belief(mean, self.strength * growth, self.labels * growth)

    def lower(self, level: float) -> float:
        from scipy.special import betaincinv, ndtr

        tail = ndtr(-sqrt(_first_boundary(level) ** 2 + log(self.labels / MIN_LABELS)))
        agreement = betaincinv(self.mean * self.strength, (1 - self.mean) * self.strength, tail)
        return 2 * float(agreement) - 1

    def upper(self, level: float) -> float:
        return -replace(self, mean=1 - self.mean).lower(level)


def _first_boundary(level: float) -> float:
    """The z at which a random walk ever crosses sqrt(z² + log(n / MIN_LABELS)) with `level`."""
    normal, z = NormalDist(), 3.0
    for _ in range(12):
        crossing = normal.cdf(-z) + normal.pdf(z) * (z + normal.pdf(z) / normal.cdf(z))
        z += log(crossing / level) / z
    return z
