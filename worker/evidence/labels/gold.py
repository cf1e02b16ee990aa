"""The gold set: human labels joined to one judge version's outcomes, and weighted."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from statistics import median_high, median_low, multimode
from typing import Literal
from zlib import crc32

from venire.config.schema.settings import Validation
from venire.evidence.judge_version import JudgeVersion
from venire.evidence.labels.attempts import number_versions
from venire.evidence.labels.binding import counted_copies, group_labels, in_doubt
from venire.judges.scales import Value
from venire.outcome import KEPT, Outcome
from venire.store.db.database import Database
from venire.store.evidence.copies import Copy, outcomes_by_seq
from venire.store.evidence.labels import (
    StoredLabel,
    gold_revision,
    labels_undone,
    mark_tuned_on,
    opened_questions,
    stored_labels,
)
from venire.store.evidence.picks import Key, Pick, stored_picks
from venire.store.evidence.promotions import Version
from venire.store.judging.identity import hash_number

DEMO_TAG = "demo"
_MAX_DEPLETION = 0.05
_SLIPS = 2  # changes to development labels that are never taken for tuning

TunedBy = Literal["tuning", "relabelling", "new_version"]


@dataclass(slots=True)
class GoldRow:
    """An outcome with its human label."""

    outcome: Outcome  # scored or abstained
    seq: int  # of the outcome
    label: Value  # the annotators' majority, or their median level
    passed: bool  # for a pair: a won
    revision: int  # of the gold set, when a label of this row last changed
    first_revision: int
    changed: bool  # a label was replaced, or a later annotator differed from an earlier one
    labels: list[StoredLabel]
    agreeing: list[StoredLabel]  # those of them that say `label`
    question: str  # its case, or else its prompt's hash
    development: bool  # its disputes are shown, and anything may be tuned on it; else a test row
    is_traffic: bool = True  # else it validates the judge, but corrects no pooled rate
    weight: float = 1.0  # 1 / (inclusion_p * how much likelier than a uniform pick it was)
    uniform: bool = True  # within its segment, it was picked without regard to its verdict


@dataclass(frozen=True, slots=True)
class GoldSet:
    """A metric's labelled rows for one judge version, and counts of the labels left out."""

    rows: list[GoldRow]  # one for each outcome; estimate from `one_per_label(rows)`
    revision: int
    sources: tuple[str, ...]
    left_out: dict[str, int]  # labelled requests, by the reason that they are not among `rows`
    attempts: dict[Version, int]  # the versions tried on these labels, this one too, numbered
    tuned: TunedBy | None  # why only the test rows can measure this version
    annotations: list[list[Value]]  # the annotators' labels of each request, judged or not
    in_doubt: list[StoredLabel]  # left out, since they may be meant for another run's rows
    stored: list[StoredLabel]  # all of the metric's, whether they count or not


def blind(rows: Iterable[GoldRow], tuned: TunedBy | None) -> list[GoldRow]:
    """The rows that can measure a judge: all of them, until some have been tuned on."""
    return [row for row in rows if not (tuned and row.development)]


def is_demo(tags: Sequence[str]) -> bool:
    return DEMO_TAG in tags or f"{DEMO_TAG}:true" in tags


def one_per_label(rows: Iterable[GoldRow]) -> list[GoldRow]:
    """One row for each label. Requests with one id and text share a label, so a hash picks one."""
    by_label: defaultdict[Key, list[GoldRow]] = defaultdict(list)
    for row in rows:
        by_label[row.outcome.req_id, row.outcome.content_hash].append(row)
    return [same[0] if len(same) == 1 else _representative(same) for same in by_label.values()]


def _representative(variants: list[GoldRow]) -> GoldRow:
    variants = sorted(variants, key=lambda row: row.seq)
    digest = blake2b(variants[0].outcome.req_id.encode(), digest_size=4, person=b"variant").digest()
    chosen = variants[int.from_bytes(digest) % len(variants)]
    return replace(chosen, weight=sum(row.weight for row in variants))


def gold_set(
    db: Database, judge: JudgeVersion, settings: Validation, run: int | None = None
) -> GoldSet:
    """Read the gold set, with one index lookup for each label. With `run`, only its rows."""
    sources = judge.gold_sources(settings)
    labels = stored_labels(db, judge.metric)
    left_out: Counter[str] = Counter()
    groups, copies = group_labels(db, judge, labels, left_out)
    _drop_unnamed_copies(list(groups.values()))
    untuned = {key[0] for key, group in groups.items() if not any(it.tuned_on for it in group)}
    doubted = _take_doubted(db, judge, groups, copies)
    if doubted:
        left_out["other_run"] = len({(it.req_id, it.content_hash) for it in doubted})
    picks = stored_picks(db, judge.metric)
    counted = counted_copies(copies, picks, run)
    outcomes = outcomes_by_seq(db, {copy.seq for some in counted.values() for copy in some})
    rows: list[tuple[Key, GoldRow]] = []
    annotations, scale = [], judge.scale.stamp
    for key, group in sorted(groups.items()):
        found = [(_with_prompt(it, copies[key]), outcomes[it.seq]) for it in counted.get(key, ())]
        real = [(copy, o) for copy, o in found if not is_demo(o.tags)]
        verdicts = [(copy, o) for copy, o in real if o.status in KEPT]
        usable = [label for label in group if label.fits(scale)]
        rescaled = len(usable) < len(group)
        group = _from_gold_sources(usable, sources)
        values = [it for label in group if (it := label_value(judge, label)) is not None]
        if found and not real:
            left_out["demo"] += 1
            continue
        if values and group[0].source == "outcomes":
            annotations.append(values)
        if not values:
            left_out["other_kind" if group or rescaled else "source_not_gold"] += 1
        elif any(judge.was_shown(o, copy.prompt_hash) for copy, o in found):
            left_out["example"] += 1
        elif not verdicts:
            left_out["no_verdict" if found else "not_judged"] += 1
        else:
            rows += [(key, _row(judge, group, values, *verdict)) for verdict in verdicts]
    newest_first = sorted(rows, key=lambda item: -item[1].first_revision)
    _set_weights([(row, picks.get(key)) for key, row in newest_first])
    gold = [row for _, row in rows]
    opened = {row.question for row in gold if row.development}
    if undone := opened_questions(db, judge.metric):
        opened |= {row.question for row in gold if hash_number(row.question) in undone}
    for row in gold:
        row.development = row.question in opened
    first_labelled_at = min((label.labelled_at for label in labels), default=0)
    attempts = number_versions(db, judge, sorted(untuned), first_labelled_at)
    is_opened = bool(undone) or any(it.tuned_on for it in labels)
    return GoldSet(
        rows=gold,
        revision=gold_revision(db, judge.metric),
        sources=sources,
        left_out=dict(left_out),
        attempts=attempts,
        tuned="tuning" if is_opened else _tuned_by(db, judge, gold, attempts[judge.key]),
        annotations=annotations,
        in_doubt=doubted,
        stored=labels,
    )


def open_development(db: Database, metric: str, gold: GoldSet) -> None:
    """Record that the development rows have been tuned on. Needs a write transaction."""
    labels = [it for row in gold.rows if row.development for it in row.labels if not it.tuned_on]
    mark_tuned_on(db, metric, labels)


def is_development(copies: Sequence[Copy], labels: Iterable[StoredLabel]) -> bool:
    """Going by one row alone. In the gold set, another row of its question can open it too."""
    copy = _with_prompt(copies[0], copies)
    was_shown = (it.tuned_on or (it.tuned_on is None and copy.in_old_quarter) for it in labels)
    return any(was_shown) or copy.in_development_half


def _with_prompt(copy: Copy, others: Sequence[Copy]) -> Copy:
    """0.1.0 kept no hash of the prompt. A newer copy has it, and decides the side of the split."""
    known = next((it for it in (copy, *others) if it.prompt_hash), copy)
    if known is copy:
        return copy
    return copy._replace(prompt_hash=known.prompt_hash, session=known.session)


def _tuned_by(
    db: Database, judge: JudgeVersion, rows: list[GoldRow], attempt: int
) -> TunedBy | None:
    """Tuning by hand leaves no record, so it is inferred from new versions and changed labels."""
    if attempt > 1:
        return "new_version"
    # Corrections made blind fall on both halves alike. Those made from the disputes do not.
    changes = Counter(row.development for row in one_per_label(rows) if row.changed)
    development = changes[True] + labels_undone(db, judge.metric, development=True)
    test = changes[False] + labels_undone(db, judge.metric, development=False)
    return "relabelling" if development > _SLIPS + 2 * test else None


def _take_doubted(
    db: Database,
    judge: JudgeVersion,
    groups: dict[Key, list[StoredLabel]],
    copies: dict[Key, list[Copy]],
) -> list[StoredLabel]:
    """Removes from `groups`, and returns, the labels that may be meant for another run."""
    said = {
        key: bool(judge.scale.passes(value))
        for key, group in groups.items()
        for label in group
        if label.by_id and (value := label_value(judge, label)) is not None
    }
    doubted = []
    for key in in_doubt(db, judge, said, copies):
        group = groups.pop(key)
        doubted += [label for label in group if label.by_id]
        if certain := [label for label in group if not label.by_id]:
            groups[key] = certain
    return doubted


def _drop_unnamed_copies(groups: list[list[StoredLabel]]) -> None:
    """Count a file once if it was imported both with and without an annotator's name."""
    differs: dict[str, bool] = {}
    for group in groups:
        named = {it.annotator: it.said for it in group if it.source == "outcomes"}
        if unnamed := named.pop("", None):
            differs |= {name: differs.get(name) or it != unnamed for name, it in named.items()}
    for group in groups if differs else ():
        if any(differs.get(it.annotator) is False for it in group):
            group[:] = [it for it in group if it.annotator]


def _from_gold_sources(group: list[StoredLabel], sources: Sequence[str]) -> list[StoredLabel]:
    """An annotator's label outranks feedback."""
    group = [label for label in group if label.source in sources]
    return [label for label in group if label.source == "outcomes"] or group


def _row(
    judge: JudgeVersion,
    labels: list[StoredLabel],
    values: list[Value],
    copy: Copy,
    outcome: Outcome,
) -> GoldRow:
    if any(isinstance(it, bool) for it in values):
        values = [bool(judge.scale.passes(it)) for it in values]
    label = _consensus(values, outcome.req_id)
    differed = len(set(values)) > 1 and len({it.labelled_at for it in labels}) > 1
    return GoldRow(
        outcome,
        copy.seq,
        label,
        bool(judge.scale.passes(label)),
        max(it.revision for it in labels),
        min(it.first_revision for it in labels),
        differed or any(it.revision > it.first_revision for it in labels),
        labels,
        labels if len(labels) == 1 else [it for it in labels if label_value(judge, it) == label],
        copy.question,
        is_development([copy], labels),
        bool(copy.is_traffic),
    )


def label_value(judge: JudgeVersion, label: StoredLabel) -> Value | None:
    passed = None if label.passed is None else bool(label.passed)
    return judge.scale.label_value(passed, label.winner, label.score, label.value)


def _consensus(values: list[Value], req_id: str) -> Value:
    """The majority or median. A hash breaks ties: dropping those rows would flatter the judge."""
    if len(values) == 1:
        return values[0]
    levels = [it for it in values if type(it) is int]
    leaders = [median_low(levels), median_high(levels)] if levels else sorted(multimode(values))
    return leaders[crc32(req_id.encode()) % len(leaders)]


def _set_weights(newest_first: list[tuple[GoldRow, Pick | None]]) -> None:
    """Correct for the queue's sampling with the levelled estimator of Farquhar et al. (2021).

    A pick's correction fades as the pool that it came from gets labelled, so that a file
    labelled in full has equal weights in whatever order it was done.
    """
    within: defaultdict[str | None, float] = defaultdict(float)
    traffic: defaultdict[str | None, float] = defaultdict(float)
    later: Counter[str | None] = Counter()
    labels: dict[Key, int] = {}
    for row, pick in newest_first:
        newer = labels.setdefault((row.outcome.req_id, row.outcome.content_hash), len(labels))
        segment = row.outcome.model
        row.weight = corrected = 1 / (row.outcome.inclusion_p or 1)
        if pick and pick.strategy != "uniform" and pick.pool > 1:
            taken = later[segment] if pick.one_segment else newer
            left = max(0.0, 1 - taken / (pick.pool - 1))
            corrected *= 1 + left * (1 / (pick.pool * pick.pick_p) - 1)
            if pick.strategy == "hard_cases" and left:
                row.weight, row.uniform = corrected, False
        later[segment] += 1
        within[segment] += row.weight
        if not (pick and pick.one_segment):
            traffic[segment] += corrected
    # Rescale each segment to its share of the traffic, in case the queue favoured it.
    for row, _ in newest_first if traffic else ():
        segment = row.outcome.model
        share = traffic.get(segment) or within[segment] / later[segment]
        row.weight *= share / within[segment]
    # Once many hard cases have left a pool, even a uniform pick from it is biased to easy rows.
    depleted = 0.0
    for row, pick in reversed(newest_first):
        if pick and not row.uniform:
            depleted += 1 / pick.pool
        row.uniform &= depleted <= _MAX_DEPLETION
