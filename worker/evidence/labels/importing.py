"""Checks the rows of a label file against the judges, and saves them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from venire.core import SetupError
from venire.evidence.judge_version import JudgeVersion, find_judge, judges_of
from venire.evidence.labels.rows import LabelRow, levels_cell
from venire.export import unescaped
from venire.plan import Plan
from venire.sources import Unreadable
from venire.store import Store
from venire.store.evidence.labels import (
    AMBIGUOUS,
    Label,
    Source,
    gold_revision,
    known_contents,
    save_labels,
)
from venire.store.evidence.picks import stored_picks

UNDO = "undo"
_PASSED = dict.fromkeys(("pass", "passed", "true", "yes", "y", "1"), True)
_PASSED |= dict.fromkeys(("fail", "failed", "false", "no", "n", "0"), False)
_INTEGER = re.compile(r"([+-]?[0-9]{1,9})(?:[.,]0+)?")
_HASH = re.compile(r"[0-9a-f]{32}")
_CHUNK = 2000


class Imported(msgspec.Struct):
    """The counts of an import, and the rows that it refused."""

    added: int = 0
    replaced: int = 0
    unchanged: int = 0
    removed: int = 0
    blank: int = 0
    not_judged_yet: int = 0  # of those saved; they count once their request is judged
    replaced_unnamed: int = 0  # of those replaced: they had no annotator
    refused: list[Unreadable] = []
    revisions: dict[str, int] = {}  # of each metric's gold set


def import_labels(
    store: Store,
    plan: Plan,
    rows: Sequence[LabelRow | Unreadable],
    metric: str | None = None,
    annotator: str | None = None,
) -> Imported:
    """Save the valid rows. `metric` and `annotator` are defaults for rows that have none."""
    result = Imported(refused=[row for row in rows if isinstance(row, Unreadable)])
    filled = [row for row in rows if isinstance(row, LabelRow) and row.label]
    result.blank = len(rows) - len(filled) - len(result.refused)
    by_metric = _judges_by_metric(store, plan, filled, metric)
    with store.reading() as db:
        exported_ids: dict[str, list[str]] = defaultdict(list)
        for name in {it.metric for it in by_metric.values() if isinstance(it, JudgeVersion)}:
            for req_id, content_hash in stored_picks(db, name):
                exported_ids[content_hash].append(req_id)
        ids = {spelling for row in filled for spelling in (row.req_id, unescaped(row.req_id))}
        ids.update(req_id for row in filled for req_id in exported_ids.get(row.content_hash, ()))
        contents = known_contents(db, list(ids))
    judges = {
        name for it in plan.evaluators for name in (it.id, *(s.model for s in it.judge.seats))
    }
    labels: dict[tuple[str, ...], list[tuple[str, Label]]] = defaultdict(list)
    for row in filled:
        row.annotator = row.annotator or (annotator or "").strip()
        if row.annotator in judges:
            found: Label | str = "its annotator is a judge, and only people's labels are gold"
        else:
            found = _label(row, by_metric[row.metric], contents, exported_ids)
        if isinstance(found, str):
            result.refused.append(Unreadable(row.place, found))
        else:
            key = found.metric, found.req_id, found.content_hash, found.annotator, found.source
            labels[key].append((row.place, found))
    _save(store, list(_without_conflicts(labels.values(), result)), contents, result)
    return result


def _judges_by_metric(
    store: Store, plan: Plan, rows: Sequence[LabelRow], metric: str | None
) -> dict[str, JudgeVersion | str]:
    """For each metric that the rows name, its judge or why there is none."""
    by_metric: dict[str, JudgeVersion | str] = {}
    with store.reading() as db:
        if metric:
            by_metric[""] = find_judge(db, plan, metric)
        for name in {row.metric for row in rows} - {""}:
            try:
                by_metric[name] = find_judge(db, plan, name)
            except SetupError as error:
                by_metric[name] = str(error)
    if not metric and (unnamed := Counter(row.label for row in rows if not row.metric)):
        by_metric[""] = _infer_judge(judges_of(plan), unnamed)
    return by_metric


def _infer_judge(judges: Sequence[JudgeVersion], labels: Counter[str]) -> JudgeVersion:
    def fit(judge: JudgeVersion) -> tuple[int, int]:
        """How well the labels fit. A rubric accepts pass and fail, but ranks lower for them."""
        read = [(_label_fields(judge, label), count) for label, count in labels.items()]
        fitting = [(fields, count) for fields, count in read if fields is not None]
        natural = sum(count for fields, count in fitting if not judge.levels or "score" in fields)
        return natural, sum(count for _, count in fitting)

    best = max(map(fit, judges), default=None)
    metrics = {judge.metric: judge for judge in reversed(judges) if fit(judge) == best}
    if len(metrics) != 1:
        names = ", ".join(reversed(metrics)) or "none is configured"
        raise SetupError(f"Say which judged metric the labels are for, with --metric: {names}.")
    return metrics.popitem()[1]


def _label_fields(judge: JudgeVersion, label: str) -> dict[str, Any] | None:
    """The fields of the `Label` that this text means."""
    if label == UNDO:
        return {}
    if judge.kind == "pairwise":
        return {"winner": label, "passed": label == "a"} if label in ("a", "b", "tie") else None
    if number := _INTEGER.fullmatch(label):
        level = int(number[1])
        if judge.levels:
            fields = {"score": float(level), "passed": judge.passes(level), "scale": judge.scale}
            return fields if level in judge.levels else None
        label = str(level)
    return {"passed": _PASSED[label]} if label in _PASSED else None


def _label(
    row: LabelRow,
    judge: JudgeVersion | str,
    contents: dict[str, set[str]],
    exported_ids: dict[str, list[str]],
) -> Label | str:
    if isinstance(judge, str):
        return judge
    if row.levels not in ("", levels_cell(judge.levels)) and row.label != UNDO:
        return f"its sheet is for a scale that {judge.metric} no longer has; export a new one"
    if (fields := _label_fields(judge, row.label)) is None:
        return f"{row.label[:40]!r} is not a label of {judge.metric}; write {judge.choices}"
    if row.content_hash and not _HASH.fullmatch(row.content_hash):
        return "its `content_hash` is damaged; restore it from the exported sheet, or empty it"
    req_id = row.req_id if row.req_id in contents else unescaped(row.req_id)
    # A spreadsheet turns the id 007 into 7. The hash beside it tells which row it was.
    exported = exported_ids.get(row.content_hash, [])
    known = contents.get(req_id, set())
    if len(exported) == 1 and row.content_hash not in known and not row.own_content:
        req_id = exported[0]
    if not req_id:
        return "it has no `id`; add the request's, or point to it with --map id=COLUMN"
    content_hash = row.content_hash or (row.own_content if row.own_content in known else "")
    source: Source = "feedback" if row.feedback else "outcomes"
    return Label(req_id, judge.metric, row.annotator, source, content_hash, **fields)


def _without_conflicts(
    groups: Iterable[list[tuple[str, Label]]], result: Imported
) -> Iterable[tuple[str, Label]]:
    for group in groups:
        if len({label.said for _, label in group}) == 1:
            yield from group
            continue
        why = "this id has differing labels here; correct one, or give each its `annotator`"
        result.refused += [Unreadable(place, why) for place, _ in group]


def _save(
    store: Store, labels: list[tuple[str, Label]], contents: dict[str, set[str]], result: Imported
) -> None:
    for start in range(0, len(labels), _CHUNK):
        chunk = labels[start : start + _CHUNK]
        with store.writing() as db:
            saved = save_labels(db, [label for _, label in chunk])
            for metric in dict.fromkeys(label.metric for _, label in chunk):
                result.revisions[metric] = gold_revision(db, metric)
        for (place, label), how in zip(chunk, saved, strict=True):
            if how == "ambiguous":
                result.refused.append(Unreadable(place, AMBIGUOUS))
                continue
            setattr(result, how, getattr(result, how) + 1)
            known = contents.get(label.req_id, ())
            judged = label.content_hash in known if label.content_hash else bool(known)
            result.not_judged_yet += not judged and how != "removed"
            result.replaced_unnamed += how == "replaced" and not label.annotator
