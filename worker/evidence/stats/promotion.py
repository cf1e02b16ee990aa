"""Whether a judge's outcomes may be called `measured`.

The bound on kappa holds at every number of labels at once (Robbins and Siegmund's one-sided
boundary). So looks need no counting, and the same labels always give the same answer.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, log, sqrt
from statistics import NormalDist
from typing import Literal

from venire.evidence.stats.agreement import Confusion, kappa, kappa_draws
from venire.evidence.stats.estimates import Estimate, TooFew

FALSE_PROMOTION = 0.05
FIRST_VERSION_SHARE = 0.7
MIN_LABELS = 50
MAX_GROWTH = 1000

Status = Literal["promoted", "more_labels", "not_good_enough", "blocked", "withdrawn"]


@dataclass(frozen=True, slots=True)
class PromotionRules:
    """The keys of `evals.validation` that decide a promotion, with their defaults."""

    min_kappa: float = 0.5
    min_labels: int = MIN_LABELS
    min_labels_per_class: int = 10
    max_flip_rate: float = 0.3
    require_iaa: bool = False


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
    rules: PromotionRules,
    *,
    attempt: int = 1,
    segments: int = 1,
    minority: int | None = None,
    promoted: bool = False,
    since: Sequence[Confusion] = (),
    iaa: Estimate | TooFew | None = None,
    flip_rate: Estimate | None = None,
    counted_share: float = 1,
) -> Promotion:
    """Decide for one segment of one judge version.

    attempt: this version's place (1, 2, ...) among those held against the metric's labels.
    segments: how many are being decided. They share the version's chance of luck.
    minority: the labels of the rarer of pass and fail, where `table` has finer classes.
    promoted: whether it stands promoted, under this same floor.
    since: parts of `table` that arrived after its promotion, be that withdrawn or not.
    iaa, flip_rate: from `krippendorff_alpha` and, for pairs, `position_bias(...).effect`.
    counted_share: how much of any further labels will go into `table`.

    Keeping a promotion takes less than earning one, so that noise does not flip the status.
    """
    obstacles = _obstacles(rules, iaa, flip_rate, benefit_of_doubt=promoted)
    minority = table.minority if minority is None else minority
    if promoted:
        reasons = _contradictions(table, since, rules) + obstacles
        return Promotion("withdrawn" if reasons else "promoted", reasons)
    level = false_promotion_level(attempt) / segments
    result = _earn(table, minority, rules, level, counted_share)
    if result.promoted:
        for part in since:
            if isinstance(found := kappa(part), Estimate) and found.value < rules.min_kappa:
                return Promotion("withdrawn", (_gone_bad(part, rules),))
    if obstacles:
        status = result.status if result.status == "not_good_enough" else "blocked"
        return replace(result, status=status, reasons=obstacles + result.reasons)
    return result


def false_promotion_level(attempt: int) -> float:
    """A version's share of the chance to be promoted by luck. All versions' shares sum to 5%."""
    if attempt == 1:
        return FALSE_PROMOTION * FIRST_VERSION_SHARE
    return FALSE_PROMOTION * (1 - FIRST_VERSION_SHARE) / (attempt * (attempt - 1))


def _earn(
    table: Confusion, minority: int, rules: PromotionRules, level: float, share: float
) -> Promotion:
    found, floor = kappa(table), rules.min_kappa
    labels = "labels" if share == 1 else "labels outside the tuning part"
    labels += "" if table.effective_n == table.n else ", allowing for their weights"
    counts = [
        TooFew(labels, rules.min_labels, int(table.effective_n)),
        TooFew("labels of the rarer class", rules.min_labels_per_class, minority),
    ]
    short = [count for count in counts if count.have < count.need]
    if isinstance(found, TooFew):
        return _too_few(table, short or [found], share)
    if short and (found.high if counts[0] in short else found.value) > floor:
        return _too_few(table, short, share)
    if found.value <= floor:
        hope = "; more labels could still change that" if found.high > floor else ""
        reason = f"kappa {found.value:.3f} does not clear the floor of {floor:g}{hope}"
        return Promotion("not_good_enough", (reason, *map(str, short)))
    posterior = _KappaPosterior.of(table, rules)
    bound = posterior.lower(level)
    if bound >= floor:
        return Promotion("promoted", bound=bound)
    growth = 1.05
    while growth < MAX_GROWTH and posterior.grown(growth, found.value).lower(level) < floor:
        growth *= 1.05
    more = ceil(table.n * (growth - 1) / share)
    reason = (
        f"kappa is {found.value:.3f}, but its lower bound of {bound:.3f} is under the floor of "
        f"{floor:g}: {'about' if growth < MAX_GROWTH else 'over'} {more:,} more labels needed"
    )
    return Promotion("more_labels", (reason,), bound, more)


def _too_few(table: Confusion, short: list[TooFew], share: float) -> Promotion:
    more = max(ceil(max(table.n, 1) * it.need / max(it.have, 1)) - table.n for it in short)
    return Promotion("more_labels", tuple(map(str, short)), more_labels=ceil(more / share))


def _contradictions(
    table: Confusion, since: Sequence[Confusion], rules: PromotionRules
) -> tuple[str, ...]:
    found, floor = kappa(table), rules.min_kappa
    if isinstance(found, TooFew):
        return (str(found),)
    if found.value < floor:
        return (f"kappa has fallen to {found.value:.3f}, under the floor of {floor:g}",)
    # A long good record must not hide a judge that has gone bad.
    for part in since:
        telling = part.effective_n >= MIN_LABELS and not isinstance(kappa(part), TooFew)
        if telling and _KappaPosterior.of(part, rules).upper(FALSE_PROMOTION) < floor:
            return (_gone_bad(part, rules),)
    return ()


def _gone_bad(part: Confusion, rules: PromotionRules) -> str:
    return f"the latest {part.n:,} labels put kappa under the floor of {rules.min_kappa:g}"


def _obstacles(
    rules: PromotionRules,
    iaa: Estimate | TooFew | None,
    flips: Estimate | None,
    benefit_of_doubt: bool,
) -> tuple[str, ...]:
    floor, ceiling = rules.min_kappa, rules.max_flip_rate
    reasons = []
    if isinstance(iaa, Estimate):
        if (iaa.high if benefit_of_doubt else iaa.value) < floor:
            reasons.append(f"annotators agree at {iaa.value:.3f}, under the floor of {floor:g}")
    elif rules.require_iaa:
        reasons.append(f"require_iaa is set, with {iaa or 'no agreement between annotators known'}")
    if flips and (flips.low if benefit_of_doubt else flips.value) > ceiling:
        reasons.append(
            f"{flips.value:.0%} of pairs flip with their order; the ceiling is {ceiling:.0%}"
        )
    return tuple(reasons)


@dataclass(frozen=True, slots=True)
class _KappaPosterior:
    """A beta law fitted to the draws of (1 + kappa) / 2: the bounds lie too far out to sample.

    For balanced classes that quantity is the rate of agreement, whose law is exactly a beta.
    """

    mean: float
    strength: float
    labels: float  # as a multiple of those at the first look that could promote

    @classmethod
    def of(cls, table: Confusion, rules: PromotionRules) -> "_KappaPosterior":
        draws = (1 + kappa_draws(table)) / 2
        mean = float(draws.mean())
        labels = table.effective_n / min(rules.min_labels, MIN_LABELS)
        return cls(mean, mean * (1 - mean) / float(draws.var()) - 1, labels)

    def grown(self, growth: float, observed_kappa: float) -> "_KappaPosterior":
        mean = (self.mean + (growth - 1) * (1 + observed_kappa) / 2) / growth
        return _KappaPosterior(mean, self.strength * growth, self.labels * growth)

    def lower(self, level: float) -> float:
        from scipy.special import betaincinv, ndtr

        tail = ndtr(-sqrt(_first_boundary(level) ** 2 + log(self.labels)))
        agreement = betaincinv(self.mean * self.strength, (1 - self.mean) * self.strength, tail)
        return 2 * float(agreement) - 1

    def upper(self, level: float) -> float:
        return -replace(self, mean=1 - self.mean).lower(level)


def _first_boundary(level: float) -> float:
    """The z at which a random walk ever crosses sqrt(z² + log(n / first n)) with `level`."""
    normal, z = NormalDist(), 3.0
    for _ in range(12):
        crossing = normal.cdf(-z) + normal.pdf(z) * (z + normal.pdf(z) / normal.cdf(z))
        z += log(crossing / level) / z
    return z
