"""Decides which outcomes each label is about. A label on the wrong text corrects a rate wrongly."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from math import sqrt

from venire.evidence.judge_version import JudgeVersion
from venire.store.db.database import Database
from venire.store.evidence.copies import (
    Copy,
    candidates,
    copies_named,
    copies_of,
    external_copies,
    traffic_verdicts,
)
from venire.store.evidence.labels import StoredLabel
from venire.store.evidence.picks import Key

_FEW, _FEW_SHARE = 4, 0.05  # so few labels cannot tilt a rate
_TESTED = 256  # labels of one run that are held against the other runs


def are_many(some: int, total: int) -> bool:
    return some >= _FEW and some > _FEW_SHARE * total


def group_labels(
    db: Database, judge: JudgeVersion, labels: Sequence[StoredLabel], left_out: Counter[str]
) -> tuple[dict[Key, list[StoredLabel]], dict[Key, list[Copy]]]:
    """The labels of each request, and its outcomes under this judge."""
    early = {label.req_id for label in labels if not label.content_hash}
    named = {name: candidates(copies) for name, copies in copies_named(db, early).items()}
    unclear = {name for name, found in named.items() if len(found) > 1}
    if are_many(len(unclear), len(named)):  # the rest are the answers that never vary
        unclear = set(named)
    if unclear:
        left_out["ambiguous"] = len(unclear)
    groups: defaultdict[Key, list[StoredLabel]] = defaultdict(list)
    for label in labels:
        if label.content_hash or label.req_id not in named:
            groups[label.req_id, label.content_hash].append(label)
        elif label.req_id not in unclear:
            groups[named[label.req_id][0].key].append(label)
    copies = _copies(db, judge, groups)
    first_keys: dict[object, Key] = {}
    for key, found in sorted(copies.items()):
        # One call may have been labelled under two of its names.
        if found[0].answer_hash and (first := first_keys.setdefault(found[0].answer, key)) != key:
            both = sorted(groups[first] + groups.pop(key), key=lambda label: label.revision)
            groups[first] = list({(it.annotator, it.source): it for it in both}.values())
            copies[first] += copies.pop(key)
    return dict(groups), copies


def _copies(db: Database, judge: JudgeVersion, keys: Collection[Key]) -> dict[Key, list[Copy]]:
    copies: defaultdict[Key, list[Copy]] = defaultdict(list)
    for copy in copies_of(db, *judge.key, keys):
        copies[copy.key].append(copy)
    if judge.definition is None:  # an external outcome has no text, so its id must do
        by_id: defaultdict[str, list[Copy]] = defaultdict(list)
        for copy in external_copies(db, *judge.key, judge.metric, list({key[0] for key in keys})):
            by_id[copy.req_id].append(copy)
        copies |= {key: by_id[key[0]] for key in keys if key not in copies and key[0] in by_id}
    return dict(copies)


def counted_copies(
    copies: Mapping[Key, Sequence[Copy]], picked: Collection[Key], run: int | None
) -> dict[Key, list[Copy]]:
    """The outcomes that each label stands for: in this run, or else one for each request.

    Right answers repeat from night to night and wrong ones vary, so one night's labels would
    flatter the others. A label counts only in runs that have labels of their own, unless the queue
    picked it, which draws from the texts of all runs alike.
    """
    runs = {
        key: {copy.run for copy in found if copy.is_traffic or copy.run == run}
        for key, found in copies.items()
    }
    labelled = {min(some) for some in runs.values() if len(some) == 1}
    counted = {}
    for key, found in copies.items():
        if key not in picked and (own := runs[key] & labelled):
            found = [copy for copy in found if copy.run in own]
        if run is not None:
            counted[key] = [copy for copy in found if copy.run == run]
        else:
            latest = max(found, key=lambda copy: (copy.has_verdict, copy.is_traffic, copy.seq))
            counted[key] = [copy for copy in found if copy.stands] or [latest]
    return counted


def in_doubt(
    db: Database,
    judge: JudgeVersion,
    said: Mapping[Key, bool],
    copies: Mapping[Key, Sequence[Copy]],
) -> set[Key]:
    """Which labels may be meant for another run. `said` has those bound by their id alone.

    Where ids are row numbers, Tuesday's labels bind to Monday's rows if they are imported first.
    Once the ids come back with other text, a run's labels count only if they follow its verdicts
    more than chance would, and more than they follow the other run's. They stay or go together,
    since choosing among them by verdict would flatter the judge.
    """
    by_run: defaultdict[int, dict[Key, tuple[bool, bool]]] = defaultdict(dict)
    for key, label in said.items():
        if judged := [it for it in copies.get(key, ()) if it.passed is not None]:
            first = min(judged, key=lambda copy: (not copy.is_traffic, copy.seq))
            by_run[first.run][key] = label, bool(first.passed)
    doubted = {run for run, rows in by_run.items() if _fit_another_run(db, judge, rows)}
    return {key for key in said if any(copy.run in doubted for copy in copies.get(key, ()))}


def _fit_another_run(
    db: Database, judge: JudgeVersion, rows: Mapping[Key, tuple[bool, bool]]
) -> bool:
    """`rows` have each label, and the verdict that it is bound to."""
    if len(rows) < _FEW:
        return False
    tested = {key[0]: key for key in sorted(rows, key=lambda key: key[1])[:_TESTED]}
    others: defaultdict[int, dict[Key, bool]] = defaultdict(dict)
    same_text: defaultdict[int, dict[Key, bool]] = defaultdict(dict)
    for run, req_id, content_hash, passed in traffic_verdicts(db, *judge.key, list(tested)):
        key = tested[req_id]
        (same_text if key[1] == content_hash else others)[run][key] = bool(passed)
    for run, changed in others.items():
        if not are_many(len(changed), len(tested)):
            continue
        triples = [(*rows[key], other) for key, other in (same_text[run] | changed).items()]
        if sum(label == other != own for label, own, other in triples) < _FEW:
            continue
        with_own = _correlation([(label, own) for label, own, _ in triples])
        with_other = _correlation([(label, other) for label, _, other in triples])
        if with_own <= max(with_other, 2 / sqrt(len(triples))):
            return True
    return False


def _correlation(pairs: Sequence[tuple[bool, bool]]) -> float:
    """The phi coefficient; 0 if either side is constant."""
    n, xs, ys = len(pairs), sum(x for x, _ in pairs), sum(y for _, y in pairs)
    spread = sqrt(xs * (n - xs) * ys * (n - ys))
    return (n * sum(x and y for x, y in pairs) - xs * ys) / spread if spread else 0.0
