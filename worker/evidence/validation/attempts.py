"""Counts the judge versions that have had a chance to look good on one metric's labels.

A version counts once it has verdicts on labelled rows, whether or not it was validated: else one
could try ten wordings, look at each, and record only the luckiest.
"""

from collections import Counter

from venire.evidence.judge_version import JudgeVersion
from venire.evidence.labels.gold import GoldSet
from venire.evidence.stats.agreement import MIN_LABELS
from venire.store.db.database import Database
from venire.store.evidence.labels import versions_judging
from venire.store.evidence.promotions import Version, stored_attempts


def number_attempts(db: Database, subject: JudgeVersion, gold: GoldSet) -> dict[Version, int]:
    """Each version's place, in the order that they began to judge. A stored place is kept."""
    own = subject.evaluator, subject.version
    places = stored_attempts(db, subject.metric)
    if own in places:
        return places
    first: dict[Version, tuple[int, float]] = {}
    verdicts: Counter[Version] = Counter()
    for evaluator, version, seq, at, count in versions_judging(db, subject.metric, gold.req_ids):
        first[evaluator, version] = min(first.get((evaluator, version), (seq, at)), (seq, at))
        verdicts[evaluator, version] += count
    in_order = sorted(first, key=first.__getitem__)
    # One that was replaced before there was any label was not chosen by its kappa.
    in_use = {it[0]: it for it in in_order if first[it][1] < (gold.began or 0)}
    for it in in_order:
        replaced = it[0] in in_use and first[it] < first[in_use[it[0]]]
        if verdicts[it] >= MIN_LABELS and not replaced:
            places.setdefault(it, len(places) + 1)
    places.setdefault(own, len(places) + 1)
    return places
