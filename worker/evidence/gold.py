"""A gold set: what people said of the rows that one judge version has judged."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, multimode
from zlib import crc32

from venire.config.settings import Validation
from venire.evidence.subject import Subject
from venire.outcome import KEPT, Outcome
from venire.store.database import Database
from venire.store.gold import Pick, StoredLabel, numbered_outcomes, stored_labels, stored_picks
from venire.store.labels import gold_revision, known_contents

DEMO_TAG = "demo"

Said = bool | int | str  # pass or fail, a rubric's level, or a pair's winner
Key = tuple[str, str]


@dataclass(slots=True)
class GoldRow:
    outcome: Outcome  # scored or abstained
    seq: int  # of the outcome
    label: Said  # the annotators' majority, or their median level
    passed: bool  # for a pair: a won
    said: tuple[Said, ...]  # by each annotator
    revision: int  # of the gold set, when a label of this row last changed
    first_revision: int
    weight: float = 1.0  # 1 / (inclusion_p * how much likelier than a uniform pick it was)
    uniform: bool = True  # within its segment, it was picked without regard to its verdict


@dataclass(frozen=True, slots=True)
class GoldSet:
    rows: list[GoldRow]
    revision: int
    sources: tuple[str, ...]
    left_out: dict[str, int]  # labelled requests, by the reason that they are not among `rows`
    req_ids: list[str]  # of all that are labelled
    began: float | None  # when the oldest label came


def gold_set(db: Database, subject: Subject, settings: Validation) -> GoldSet:
    """Costs an index lookup for each label, however many outcomes there are."""
    sources = subject.gold_sources(settings)
    labels = stored_labels(db, subject.metric)
    left_out: Counter[str] = Counter()
    groups = _by_row(db, labels, left_out)
    req_ids = sorted({req_id for req_id, _ in groups})
    judged = {
        (outcome.req_id, outcome.content_hash): (seq, outcome)
        for seq, outcome in numbered_outcomes(db, subject.evaluator, subject.version, req_ids)
    }
    rows = {}
    for key, group in sorted(groups.items()):
        # A producer outside may not know the content.
        found = judged.get(key) or judged.get((key[0], ""))
        row = _row(subject, _admitted(group, sources), found)
        if isinstance(row, str):
            left_out[row] += 1
        else:
            rows[key] = row
    _weigh(rows, stored_picks(db, subject.metric))
    began = min((label.labelled_at for label in labels), default=None)
    revision = gold_revision(db, subject.metric)
    return GoldSet(list(rows.values()), revision, sources, dict(left_out), req_ids, began)


def _by_row(
    db: Database, labels: Sequence[StoredLabel], left_out: Counter[str]
) -> dict[Key, list[StoredLabel]]:
    contents = known_contents(db, list({it.req_id for it in labels if not it.content_hash}))
    if unclear := sum(len(hashes) > 1 for hashes in contents.values()):
        left_out["ambiguous"] = unclear
    groups: defaultdict[Key, list[StoredLabel]] = defaultdict(list)
    for label in labels:
        hashes = [label.content_hash] if label.content_hash else contents.get(label.req_id, [""])
        if len(hashes) == 1:
            groups[label.req_id, min(hashes)].append(label)
    return groups


def _admitted(group: list[StoredLabel], sources: Sequence[str]) -> list[StoredLabel]:
    """An annotator's label outranks feedback."""
    group = [label for label in group if label.source in sources]
    return [label for label in group if label.source == "outcomes"] or group


def _row(
    subject: Subject, labels: list[StoredLabel], found: tuple[int, Outcome] | None
) -> GoldRow | str:
    if not labels:
        return "source_not_gold"
    if found is None:
        return "not_judged"
    seq, outcome = found
    if DEMO_TAG in outcome.tags:
        return "demo"
    if outcome.status not in KEPT:
        return "no_verdict"
    said = [it for label in labels if (it := _meaning(subject, label)) is not None]
    if not said:
        return "other_kind"
    if any(isinstance(it, bool) for it in said):
        said = [_passes(subject, it) for it in said]
    label = _consensus(said, outcome.req_id)
    return GoldRow(
        outcome,
        seq,
        label,
        _passes(subject, label),
        tuple(said) if labels[0].source == "outcomes" else (label,),
        max(label.revision for label in labels),
        min(label.first_revision for label in labels),
    )


def _meaning(subject: Subject, label: StoredLabel) -> Said | None:
    passed = None if label.passed is None else bool(label.passed)
    if subject.kind == "pairwise":
        by_value = {1.0: "a", 0.5: "tie", 0.0: "b"}
        return label.winner or (None if label.value is None else by_value.get(label.value))
    if levels := subject.levels:
        score = label.score
        # Beside `pass`, a value of 0 or 1 only repeats it.
        if score is None and label.value is not None and (passed is None or 0 < label.value < 1):
            score = levels[0] + label.value * (levels[-1] - levels[0])
        if score is not None and levels[0] <= score <= levels[-1]:
            return min(levels, key=lambda level: abs(level - score))
        return passed
    return label.value >= 0.5 if passed is None and label.value is not None else passed


def _passes(subject: Subject, said: Said) -> bool:
    if isinstance(said, str):
        return said == "a"
    return said if isinstance(said, bool) else said >= (subject.threshold or 0)


def _consensus(said: list[Said], req_id: str) -> Said:
    """An even split is settled by lot: dropping the hard rows would flatter the judge."""
    if len(said) == 1:
        return said[0]
    levels = [it for it in said if type(it) is int]
    if levels:
        middle = median(levels)
        nearest = min(abs(level - middle) for level in levels)
        said = [level for level in levels if abs(level - middle) == nearest]
        said = list(set(said))
    leaders = sorted(multimode(said))
    return leaders[crc32(req_id.encode()) % len(leaders)]


def _weigh(rows: dict[Key, GoldRow], picks: dict[Key, Pick]) -> None:
    """Undo the queue's preferences, by the levelled estimator of Farquhar et al. (2021).

    A pick's correction fades as the pool that it came from gets labelled, so that a file
    labelled in full has equal weights in whatever order it was done.
    """
    everyone: defaultdict[str | None, float] = defaultdict(float)
    unconfined: defaultdict[str | None, float] = defaultdict(float)
    later: Counter[str | None] = Counter()
    newest_first = sorted(rows.items(), key=lambda item: -item[1].first_revision)
    for since, (key, row) in enumerate(newest_first):
        segment, pick = row.outcome.model, picks.get(key)
        if pick and pick.strategy != "uniform":
            taken = later[segment] if pick.one_segment else since
            left = max(0.0, 1 - taken / (pick.pool - 1)) if pick.pool > 1 else 0.0
            row.weight += left * (1 / (pick.pool * pick.pick_p) - 1)
            row.uniform = pick.strategy == "starved_segments"
        row.weight /= row.outcome.inclusion_p or 1
        later[segment] += 1
        everyone[segment] += row.weight
        if not (pick and pick.one_segment):
            unconfined[segment] += row.weight
    # Asking for one segment's rows must not make that segment look commoner.
    if unconfined:
        for row in rows.values():
            segment = row.outcome.model
            share = unconfined.get(segment) or everyone[segment] / later[segment]
            row.weight *= share / everyone[segment]
