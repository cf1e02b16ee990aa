"""Which judge versions have been tried on a metric's labels."""

from collections import Counter
from collections.abc import Sequence

from venire.evidence.judge_version import JudgeVersion
from venire.evidence.stats.estimates import MIN_LABELS
from venire.store.db.database import Database
from venire.store.evidence.labels import versions_judging
from venire.store.evidence.promotions import Version, stored_attempts
from venire.store.judging.external import OWN_VERSION


def number_versions(
    db: Database, judge: JudgeVersion, untuned_ids: Sequence[str], first_labelled_at: float
) -> dict[Version, int]:
    """Number the versions tested on a metric's labels, in the order that they began to judge.

    A version counts once it has verdicts on labelled rows that were not tuned on, validated or
    not. Otherwise one could try ten wordings and record only the luckiest. A stored number never
    changes, and follows the `eval_ver` under any name.
    """
    own = judge.key
    numbers = stored_attempts(db, judge.metric)
    if own in numbers:
        return numbers
    first: dict[Version, tuple[int, float]] = {}
    verdicts: Counter[Version] = Counter()
    for evaluator, version, seq, at, count in versions_judging(db, judge.metric, untuned_ids):
        first[evaluator, version] = min(first.get((evaluator, version), (seq, at)), (seq, at))
        verdicts[evaluator, version] += count
    in_order = sorted(first, key=first.__getitem__)
    # A version that was replaced before the first label cannot have been chosen by its kappa.
    in_use = {it[0]: it for it in in_order if first[it][1] < first_labelled_at}
    for it in in_order:
        replaced = it[0] in in_use and first[it] < first[in_use[it[0]]]
        if verdicts[it] >= MIN_LABELS and not replaced:
            _number(numbers, it)
    _number(numbers, own)
    return numbers


def _number(numbers: dict[Version, int], version: Version) -> None:
    is_hash = OWN_VERSION.fullmatch(version[1])  # two external producers may both say "v1"
    same = [number for it, number in numbers.items() if is_hash and it[1] == version[1]]
    numbers.setdefault(version, min(same, default=max(numbers.values(), default=0) + 1))
