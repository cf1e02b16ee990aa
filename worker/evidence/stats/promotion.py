"""The statistical test for promotion: whether a judge's outcomes may be called `measured`.

The lower bound on kappa is a confidence sequence (Robbins and Siegmund's one-sided boundary). It
holds at every number of labels at once, so validating often does not raise the error rate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, log, sqrt
from statistics import NormalDist
from typing import Literal

from venire.config.schema.settings import Validation
from venire.evidence.stats.agreement import Confusion, kappa, kappa_draws
from venire.evidence.stats.estimates import Estimate, TooFew

FALSE_PROMOTION = 0.05
FIRST_VERSION_SHARE = 0.7
DEFAULT_MIN_LABELS = Validation.model_fields["min_labels"].default
MAX_GROWTH = 1000

PromotionStatus = Literal["promoted", "more_labels", "not_good_enough", "blocked", "withdrawn"]


@dataclass(frozen=True, slots=True)
class PromotionDecision:
    """The decision for one segment, with its reasons."""

    status: PromotionStatus
    reasons: tuple[str, ...] = ()  # why it is not promoted, for the user
    bound: float | None = None  # the lower bound on kappa that was compared with the floor
    more_labels: int | None = None  # a forecast, if further labels resemble these

    @property
    def promoted(self) -> bool:
        return self.status == "promoted"


def decide(
    table: Confusion,
    rules: Validation,
    *,
    attempt: int = 1,
    segments: int = 1,
    minority: int | None = None,
    promoted: bool = False,
    since: Sequence[Confusion] = (),
    iaa: Estimate | TooFew | None = None,
    flip_rate: Estimate | None = None,
    counted_share: float = 1,
) -> PromotionDecision:
    """Decide for one segment of one judge version.

    attempt: this version's number (1, 2, ...) among those tested on the metric's labels.
    segments: how many are being decided. They share the version's error rate.
    minority: the labels of the rarer of pass and fail, where `table` has finer classes.
    promoted: whether it is promoted now, under this same floor.
    since: parts of `table` that arrived after its last promotion, even a withdrawn one.
    iaa, flip_rate: from `krippendorff_alpha` and, for pairs, `flip_rate`.
    counted_share: the share of further labels that will go into `table`.

    Keeping a promotion takes less than earning one, so that noise does not flip the status.
    """
    blockers = _blockers(rules, iaa, flip_rate, promoted=promoted)
    minority = table.minority if minority is None else minority
    if promoted:
        reasons = _withdrawal_reasons(table, since, rules) + blockers
        return PromotionDecision("withdrawn" if reasons else "promoted", reasons)
    level = false_promotion_level(attempt) / segments
    result = _test_for_promotion(table, minority, rules, level, counted_share)
    if result.promoted:
        for part in since:
            if isinstance(found := kappa(part), Estimate) and found.value < rules.min_kappa:
                return PromotionDecision("withdrawn", (_recent_drop(part, rules),))
    if blockers:
        status = result.status if result.status == "not_good_enough" else "blocked"
        return replace(result, status=status, reasons=blockers + result.reasons)
    return result


def lower_bound(table: Confusion, rules: Validation, attempt: int, segments: int) -> float | None:
    """The bound on kappa that `decide` holds against the floor. None if the labels are too few."""
    if table.effective_n < rules.min_labels or isinstance(kappa(table), TooFew):
        return None
    return _KappaPosterior.of(table, rules).lower(false_promotion_level(attempt) / segments)


def false_promotion_level(attempt: int) -> float:
    """The nth version's share of the 5% chance of a false promotion (alpha spending)."""
    if attempt == 1:
        return FALSE_PROMOTION * FIRST_VERSION_SHARE
    return FALSE_PROMOTION * (1 - FIRST_VERSION_SHARE) / (attempt * (attempt - 1))


def _test_for_promotion(
    table: Confusion, minority: int, rules: Validation, level: float, share: float
) -> PromotionDecision:
    found, floor = kappa(table), rules.min_kappa
    labels = "labels" if share == 1 else "test labels"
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
        return PromotionDecision("not_good_enough", (reason, *map(str, short)))
    posterior = _KappaPosterior.of(table, rules)
    bound = posterior.lower(level)
    if bound >= floor:
        return PromotionDecision("promoted", bound=bound)
    growth = 1.05
    while growth < MAX_GROWTH and posterior.grown(growth, found.value).lower(level) < floor:
        growth *= 1.05
    more = ceil(table.n * (growth - 1) / share)
    reason = (
        f"kappa is {found.value:.3f}, but its lower bound of {bound:.3f} is under the floor of "
        f"{floor:g}: {'about' if growth < MAX_GROWTH else 'over'} {more:,} more labels needed"
    )
    return PromotionDecision("more_labels", (reason,), bound, more)


def _too_few(table: Confusion, short: list[TooFew], share: float) -> PromotionDecision:
    more = max(ceil(max(table.n, 1) * it.need / max(it.have, 1)) - table.n for it in short)
    return PromotionDecision("more_labels", tuple(map(str, short)), more_labels=ceil(more / share))


def _withdrawal_reasons(
    table: Confusion, since: Sequence[Confusion], rules: Validation
) -> tuple[str, ...]:
    found, floor = kappa(table), rules.min_kappa
    if isinstance(found, TooFew):
        return (str(found),)
    if found.value < floor:
        return (f"kappa has fallen to {found.value:.3f}, under the floor of {floor:g}",)
    # Test the latest labels alone too: many good old ones could hide a recent drop.
    for part in since:
        enough = part.effective_n >= DEFAULT_MIN_LABELS and not isinstance(kappa(part), TooFew)
        if enough and _KappaPosterior.of(part, rules).upper(FALSE_PROMOTION) < floor:
            return (_recent_drop(part, rules),)
    return ()


def _recent_drop(part: Confusion, rules: Validation) -> str:
    return f"the latest {part.n:,} labels put kappa under the floor of {rules.min_kappa:g}"


def _blockers(
    rules: Validation, iaa: Estimate | TooFew | None, flips: Estimate | None, promoted: bool
) -> tuple[str, ...]:
    floor, ceiling = rules.min_kappa, rules.max_flip_rate
    reasons = []
    if isinstance(iaa, Estimate):
        if (iaa.high if promoted else iaa.value) < floor:
            reasons.append(f"annotators agree at {iaa.value:.3f}, under the floor of {floor:g}")
    elif rules.require_iaa:
        reasons.append(f"require_iaa is set, with {iaa or 'no agreement between annotators known'}")
    if flips and (flips.low if promoted else flips.value) > ceiling:
        reasons.append(
            f"{flips.value:.0%} of pairs flip with their order; the ceiling is {ceiling:.0%}"
        )
    return tuple(reasons)


@dataclass(frozen=True, slots=True)
class _KappaPosterior:
    """A beta distribution fitted to the draws of (1 + kappa) / 2.

    The bounds lie too far in the tail to read from draws. With balanced classes that quantity is
    the rate of agreement, whose posterior is exactly a beta.
    """

    mean: float
    strength: float
    labels: float  # as a multiple of the fewest that could promote

    @classmethod
    def of(cls, table: Confusion, rules: Validation) -> "_KappaPosterior":
        draws = (1 + kappa_draws(table)) / 2
        mean = float(draws.mean())
        labels = table.effective_n / min(rules.min_labels, DEFAULT_MIN_LABELS)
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
