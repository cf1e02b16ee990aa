"""The pass rate that people would have given, from a judge's verdicts and some labels."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np

from venire.evidence.stats.bootstrap import generator, interval_from, mass_draws
from venire.evidence.stats.estimates import Estimate, TooFew
from venire.evidence.stats.rates import WeightedSums

MIN_LABELS = 30
MAX_UNLABELLED_SHARE = 0.05


@dataclass(frozen=True, slots=True)
class Stratum:
    """A stratum: the outcomes with one verdict (pass, fail or abstained), and their labels."""

    verdict: str
    weight: float  # SUM(1 / inclusion_p) over the outcomes; their count when all were sampled
    squared_weight: float  # SUM(1 / inclusion_p²); likewise
    labels: Sequence[bool]
    label_weights: Sequence[float] | None = None  # 1 / (inclusion_p * the pick's probability)


class TrafficWeight(NamedTuple):
    """The summed weights of the outcomes with one verdict and one judged model."""

    verdict: str
    model: str
    weight: float
    squared_weight: float


class WeightedLabel(NamedTuple):
    """A human label, with its row's verdict, judged model and weight."""

    verdict: str
    model: str
    passed: bool
    weight: float


def corrected_over_models(
    traffic: Sequence[TrafficWeight], labels: Sequence[WeightedLabel]
) -> Estimate | TooFew:
    """`corrected_rate`, with each model's labels weighted to its share of the traffic.

    A judge errs differently on each model's answers, so labels do not carry over between models.
    """
    if len(labels) < MIN_LABELS:
        return TooFew("labels", MIN_LABELS, len(labels))
    judged: defaultdict[tuple[str, str], float] = defaultdict(float)
    labelled: defaultdict[tuple[str, str], float] = defaultdict(float)
    for verdict, model, weight, _ in traffic:
        judged[verdict, model] += weight
    for verdict, model, _, weight in labels:
        labelled[verdict, model] += weight
    models = {model for _, model in labelled}
    strata = []
    for verdict in sorted({verdict for verdict, _ in judged}):
        part = [t for t in traffic if t.verdict == verdict and t.model in models]
        rows = [label for label in labels if label.verdict == verdict]
        weights = [r.weight * judged[verdict, r.model] / labelled[verdict, r.model] for r in rows]
        sums = sum(t.weight for t in part), sum(t.squared_weight for t in part)
        strata.append(Stratum(verdict, *sums, [row.passed for row in rows], weights))
    if unlabelled := [t for t in traffic if t.model not in models]:
        unknown = sum(t.weight for t in unlabelled)
        if unknown > MAX_UNLABELLED_SHARE * sum(judged.values()):
            largest = max(unlabelled, key=lambda t: t.weight).model or "an unnamed model"
            return TooFew(f"labels on answers by {largest}", 1, 0)
        strata.append(Stratum("of unlabelled models", unknown, unknown, []))
    return corrected_rate(strata)


def corrected_rate(strata: Sequence[Stratum]) -> Estimate | TooFew:
    """Each verdict's share of the traffic times the human pass rate among its labels.

    The labels must come from the same population as the outcomes. They need weights only where
    the chance of being labelled differs within a stratum. Unlabelled strata under 5% of the
    traffic, such as a few abstentions, widen the interval as if all could pass or all fail.
    """
    strata = [stratum for stratum in strata if stratum.weight > 0]
    if (have := sum(len(stratum.labels) for stratum in strata)) < MIN_LABELS:
        return TooFew("labels", MIN_LABELS, have)
    labelled = [stratum for stratum in strata if len(stratum.labels)]
    unlabelled = [stratum for stratum in strata if not len(stratum.labels)]
    unknown = sum(s.weight for s in unlabelled) / sum(s.weight for s in strata)
    if unknown > MAX_UNLABELLED_SHARE:
        largest = max(unlabelled, key=lambda stratum: stratum.weight)
        return TooFew(f"labels on rows with the verdict {largest.verdict}", 1, 0)

    traffic, traffic_squared = np.array([(s.weight, s.squared_weight) for s in labelled]).T
    total, passed, squared, passed_squared = np.array(
        [astuple(WeightedSums.of(s.labels, s.label_weights)) for s in labelled], float
    ).T
    rng = generator()
    shares = mass_draws(rng, traffic, traffic_squared, 0.5)
    cells = np.array([passed, total - passed]), np.array([passed_squared, squared - passed_squared])
    masses = mass_draws(rng, *cells, 0.5)
    draws = np.average(masses[:, 0] / masses.sum(axis=1), axis=1, weights=shares)
    known = interval_from(float(np.average(passed / total, weights=traffic)), draws)
    return Estimate(known.value, known.low * (1 - unknown), known.high * (1 - unknown) + unknown)
