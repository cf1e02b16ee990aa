"""Imports human labels: parses a file, checks its rows against the judges, and saves them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from venire.config.schema.settings import Validation
from venire.core import SetupError
from venire.evidence.judge_version import JudgeVersion, find_judge, judges_of
from venire.evidence.labels.binding import are_many
from venire.evidence.labels.gold import gold_set, is_demo
from venire.evidence.labels.model_scores import why_not_gold
from venire.evidence.labels.notes import with_notes_as_kept
from venire.export import unescaped
from venire.judges import Record, Unit
from venire.judges.checks.text import label_level, label_passes
from venire.plan import Plan
from venire.sources import Unreadable, as_id, read_records, read_rows
from venire.sources.columns import Columns, field_of
from venire.sources.locations import is_stored
from venire.sources.parsing import as_text
from venire.sources.units import alone, unit_id_of
from venire.sources.values import ABSENT, as_name, as_tags, folded, listing, lookup
from venire.store import Store
from venire.store.db.text import as_key
from venire.store.evidence.copies import Copy, candidates, copies_named
from venire.store.evidence.labels import (
    Label,
    Source,
    gold_revision,
    save_labels,
)
from venire.store.evidence.picks import stored_picks
from venire.store.judging.runs import StoredRun, find_run, runs_where

_NAME_COLUMNS = ("label", "annotator", "metric", "content_hash")
OWN_COLUMNS = (*_NAME_COLUMNS, "note")
_HUMAN_SOURCES = ("", "human", "outcomes", "feedback")
_MODEL_SOURCES = ("model", "judge", "llm", "venire", "sidecar")
UNDO = "undo"
# The choices that annotation screens commonly offer.
_SYNONYMS = dict.fromkeys(("correct", "good", "👍"), "pass")
_SYNONYMS |= dict.fromkeys(("incorrect", "bad", "👎"), "fail")
_HASH = re.compile(r"[0-9a-f]{32}")
_CHUNK = 2000
_WHICH = "say which with --run RUN, or with `content_hash`"
_AMBIGUOUS = f"this id has been seen with different contents; {_WHICH}"
_ONLY_UNCHANGED = (
    f"many of these ids have several contents, and the rest are no fair sample; {_WHICH}"
)


@dataclass(slots=True)
class LabelRow:
    """One row of a label file, not yet checked against a judge."""

    place: str
    req_id: str  # as written, perhaps with a spreadsheet escape
    label: str  # in lower case; empty if it is not filled in
    annotator: str
    metric: str
    content_hash: str
    feedback: bool
    levels: str = ""  # of the rubric that its sheet was made for
    note: str = ""
    own_content: str = ""  # the hash of the row's own text, if the file is a labelled log


def levels_cell(levels: Sequence[int]) -> str:
    """A rubric's levels, in a form that no spreadsheet reads as a number, date or formula."""
    return f"({'|'.join(map(str, levels))})"


def read_label_rows(
    path: str | Path, mapping: Mapping[str, str], unit: Unit = "call"
) -> list[LabelRow | Unreadable]:
    """`mapping` locates the label's columns, and the record's if the file is a labelled log."""
    paths = {name: mapping.get(name, name) for name in OWN_COLUMNS}
    of_record = {name: at for name, at in mapping.items() if name not in OWN_COLUMNS}
    rows: list[LabelRow | Unreadable] = []
    keys: dict[str, None] = {}
    has_label = False
    for row in read_rows(path):
        if not isinstance(row, Unreadable):
            keys |= dict.fromkeys(row[1])
            has_label = has_label or lookup(row[1], paths["label"]) is not ABSENT
        rows.append(row if isinstance(row, Unreadable) else _parse(*row, paths, of_record))
    if keys and not has_label:
        raise SetupError(
            f"{path} has no column {paths['label']!r}. Columns found: {listing(keys)}. "
            "Name the one that holds people's labels with --map label=COLUMN."
        )
    if of_record or any(field_of(key) in ("response", "response_a", "messages") for key in keys):
        _read_contents(path, of_record, rows, unit)
    return rows


def _parse(
    place: str, row: dict[str, Any], paths: Mapping[str, str], of_record: Mapping[str, str]
) -> LabelRow | Unreadable:
    def cell(path: str | None) -> Any:
        return None if not path or (value := lookup(row, path)) is ABSENT else value

    found = dict(Columns(tuple(row), {}).pairs)
    label, annotator, metric, content_hash = (
        as_name(cell(paths[it])) or "" for it in _NAME_COLUMNS
    )
    source = folded(as_name(cell("source")) or "")
    if label and is_demo(as_tags(cell(of_record.get("tags", found.get("tags"))))):
        return Unreadable(place, "it is tagged `demo`, and demo data is never gold")
    if source in _MODEL_SOURCES or (source not in _HUMAN_SOURCES and cell("eval_ver")):
        return Unreadable(place, "it is a model's outcome, and only people's labels are gold")
    if label and (why := why_not_gold(row, paths["label"])):
        return Unreadable(place, why)
    req_id = as_id(cell(of_record.get("id", found.get("id")))) or ""
    feedback = source == "feedback"
    levels = as_name(cell("rubric_levels")) or ""
    names = unescaped(annotator), metric, content_hash.lower()
    # A column that `--map` gives to the record holds the judged text, whatever it is called.
    taken = set(map(folded, of_record.values()))
    columns = [paths["note"], "notes"] if paths["note"] == "note" else [paths["note"]]
    notes = (as_text(it) for at in columns if folded(at) not in taken and (it := cell(at)))
    note = unescaped(next(notes, "")).strip()
    return LabelRow(place, req_id, unescaped(label).lower(), *names, feedback, levels, note)


def _key(record: Record, unit: Unit) -> tuple[str, str]:
    """The id and the hash of what a label on this row is for. A part gives only its whole's id."""
    if unit != "call" and (whole := unit_id_of(unit, record)):
        return whole, ""
    record = record if unit == "call" else alone(unit, record)
    return record.id, record.content_hash()


def _read_contents(
    path: str | Path, mapping: Mapping[str, str], rows: list[LabelRow | Unreadable], unit: Unit
) -> None:
    """In a labelled log, identify each row by its text, as `score` did."""
    unsure = [row for row in rows if isinstance(row, LabelRow) and not row.content_hash]
    if not unsure or not is_stored(path):
        return
    try:
        items = read_records([path], mapping)
    except SetupError:
        if mapping.keys() - {"id"}:
            raise
        return
    found = [_key(it, unit) if isinstance(it, Record) else None for it in items]
    if len(found) != len(rows):
        return
    for row, key in zip(rows, found, strict=True):
        if key and isinstance(row, LabelRow) and not row.content_hash:
            row.req_id, row.own_content = (unit == "call" and row.req_id) or key[0], key[1]
    # Where the file uses one id for several texts, each label is for its own row's text.
    texts = Counter(req_id for req_id, _ in {(row.req_id, row.own_content) for row in unsure})
    for row in unsure:
        if texts[row.req_id] > 1:
            row.content_hash = row.own_content


class BoundRun(msgspec.Struct):
    """A run whose rows some labels were bound to."""

    id: str
    name: str | None
    source: str
    labels: int


class Imported(msgspec.Struct):
    """The counts of an import, and the rows that it refused."""

    added: int = 0
    replaced: int = 0
    unchanged: int = 0
    removed: int = 0
    blank: int = 0
    notes: int = 0  # that came with the labels and are kept
    notes_not_kept: int = 0  # since `capture.reasons` is off
    not_judged_yet: int = 0  # of those saved; they count once their request is judged
    replaced_unnamed: int = 0  # of those replaced: they had no annotator
    runs: list[BoundRun] = []
    refused: list[Unreadable] = []
    revisions: dict[str, int] = {}  # of each metric's gold set


def import_labels(
    store: Store,
    plan: Plan,
    rows: Sequence[LabelRow | Unreadable],
    metric: str | None = None,
    annotator: str | None = None,
    run_name: str | None = None,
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
        run = None if run_name is None else find_run(db, run_name)
        by_key = copies_named(db, map(as_key, ids), run.number if run else None)
        named = {name: by_key[as_key(name)] for name in ids if as_key(name) in by_key}
    judges = {
        name for it in plan.evaluators for name in (it.id, *(s.model for s in it.judge.seats))
    }
    labels: dict[tuple[str, ...], list[tuple[str, Label]]] = defaultdict(list)
    for row in filled:
        row.annotator = row.annotator or (annotator or "").strip()
        if row.annotator in judges:
            found: Label | str = "its annotator is a judge, and only people's labels are gold"
        else:
            found = _label(row, by_metric[row.metric], named, exported_ids, run)
        if isinstance(found, str):
            result.refused.append(Unreadable(row.place, found))
        else:
            key = found.metric, found.req_id, found.content_hash, found.annotator, found.source
            labels[key].append((row.place, found))
    usable = _if_fair(list(_without_conflicts(labels.values(), result)), named, result)
    judged_by = {it.metric: it for it in by_metric.values() if isinstance(it, JudgeVersion)}
    misplaced = _misplaced(store, judged_by.values(), [label for _, label in usable])
    _save(store, plan, [*usable, *(("", label) for label in misplaced)], named, result)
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
        by_metric[""] = infer_judge(judges_of(plan), unnamed)
    return by_metric


def infer_judge(judges: Sequence[JudgeVersion], labels: Mapping[str, int]) -> JudgeVersion:
    """The judge of the one metric that best fits these labels, given with their counts."""

    def fit(judge: JudgeVersion) -> tuple[int, int]:
        """How well the labels fit. A rubric accepts pass and fail, but ranks lower for them."""
        read = [(_label_fields(judge, label), count) for label, count in labels.items()]
        fitting = [(fields, count) for fields, count in read if fields is not None]
        natural = sum(
            count for fields, count in fitting if not judge.scale.levels or "score" in fields
        )
        return natural, sum(count for _, count in fitting)

    best = max(map(fit, judges), default=None)
    metrics = {judge.metric: judge for judge in reversed(judges) if fit(judge) == best}
    if len(metrics) != 1:
        names = ", ".join(reversed(metrics)) or "none is configured"
        raise SetupError(f"Say which judged metric the labels are for, with --metric: {names}.")
    return metrics.popitem()[1]


def _label_fields(judge: JudgeVersion, label: str) -> dict[str, Any] | None:
    """The fields of the `Label` that this text means."""
    scale = judge.scale
    if choice := scale.choice_named(label):
        return scale.label_fields(choice)
    if label == UNDO:
        return {}
    if scale.levels and (level := label_level(label)) is not None:
        return scale.label_fields(level) if level in scale.levels else None
    passed = None if scale.choices else label_passes(_SYNONYMS.get(label, label))
    return None if passed is None else scale.label_fields(passed)


def _label(
    row: LabelRow,
    judge: JudgeVersion | str,
    named: Mapping[str, list[Copy]],
    exported_ids: dict[str, list[str]],
    run: StoredRun | None,
) -> Label | str:
    if isinstance(judge, str):
        return judge
    if row.levels not in ("", levels_cell(judge.scale.levels)) and row.label != UNDO:
        return f"its sheet is for a scale that {judge.metric} no longer has; export a new one"
    if (fields := _label_fields(judge, row.label)) is None:
        return f"{row.label[:40]!r} is not a label of {judge.metric}; write {judge.scale.in_words}"
    if row.content_hash and not _HASH.fullmatch(row.content_hash):
        return "its `content_hash` is damaged; restore it from the exported sheet, or empty it"
    req_id = row.req_id if row.req_id in named else unescaped(row.req_id)
    # A spreadsheet turns the id 007 into 7. The hash beside it tells which row it was.
    exported = exported_ids.get(row.content_hash, [])
    known = {copy.content_hash for copy in named.get(req_id, ())}
    if len(exported) == 1 and row.content_hash not in known and not row.own_content:
        req_id = exported[0]
    if not req_id:
        return "it has no `id`; add the request's, or point to it with --map id=COLUMN"
    content_hash = row.content_hash or (row.own_content if row.own_content in known else "")
    if run:
        found = candidates(_with_text(named.get(req_id, ()), content_hash))
        if len(found) > 1 and not content_hash:
            return f"run {run.id} has this id with several contents; add `content_hash`"
        if not found:
            return f"run {run.id} has no outcome with this id{' and text' * bool(content_hash)}"
        content_hash = found[0].content_hash
    source: Source = "feedback" if row.feedback else "outcomes"
    return Label(
        req_id, judge.metric, row.annotator, source, content_hash, note=row.note or None, **fields
    )


def _without_conflicts(
    groups: Iterable[list[tuple[str, Label]]], result: Imported
) -> Iterable[tuple[str, Label]]:
    for group in groups:
        if len({label.said for _, label in group}) == 1:
            yield from group
            continue
        why = "this id has differing labels here; correct one, or give each its `annotator`"
        result.refused += [Unreadable(place, why) for place, _ in group]


def _with_text(copies: Iterable[Copy], content_hash: str) -> list[Copy]:
    return [copy for copy in copies if content_hash in ("", copy.content_hash)]


def _if_fair(
    labels: list[tuple[str, Label]], named: Mapping[str, list[Copy]], result: Imported
) -> list[tuple[str, Label]]:
    """Wrong answers vary most, so saving only the ids with one text would flatter the traffic."""
    unclear = {
        place: len(candidates(named[label.req_id])) > 1
        for place, label in labels
        if not label.content_hash and label.req_id in named
    }
    if not are_many(sum(unclear.values()), len(unclear)):
        return labels
    result.refused += [
        Unreadable(place, _AMBIGUOUS if is_unclear else _ONLY_UNCHANGED)
        for place, is_unclear in unclear.items()
    ]
    return [(place, label) for place, label in labels if place not in unclear]


def _misplaced(store: Store, judges: Iterable[JudgeVersion], labels: list[Label]) -> list[Label]:
    """Undoes the doubted labels that an earlier import of this same sheet bound to other rows."""
    undone = []
    for judge in judges:
        sure: dict[tuple[str, str, str], Label] = {
            (it.req_id, it.annotator, it.source): it
            for it in labels
            if it.metric == judge.metric and it.content_hash
        }
        with store.reading() as db:
            doubted = gold_set(db, judge, Validation()).in_doubt if sure else []
        again = [
            (it, new) for it in doubted if (new := sure.get((it.req_id, it.annotator, it.source)))
        ]
        if all(old.said == new.said[:4] for old, new in again):
            undone += [
                Label(old.req_id, judge.metric, old.annotator, new.source, old.content_hash)
                for old, new in again
                if old.content_hash != new.content_hash
            ]
    return undone


def _save(
    store: Store,
    plan: Plan,
    labels: list[tuple[str, Label]],
    named: Mapping[str, list[Copy]],
    result: Imported,
) -> None:
    bound: Counter[int] = Counter()
    for start in range(0, len(labels), _CHUNK):
        chunk = labels[start : start + _CHUNK]
        with store.writing() as db:
            saved = save_labels(db, with_notes_as_kept(db, plan, [label for _, label in chunk]))
            for metric in dict.fromkeys(label.metric for _, label in chunk):
                result.revisions[metric] = gold_revision(db, metric)
        for (place, label), how in zip(chunk, saved, strict=True):
            if how == "ambiguous":
                result.refused.append(Unreadable(place, _AMBIGUOUS))
                continue
            setattr(result, how, getattr(result, how) + 1)
            if how != "removed":
                found = candidates(_with_text(named.get(label.req_id, ()), label.content_hash))
                bound.update(copy.run for copy in found[:1])
                result.not_judged_yet += not found
                result.notes += bool(label.note) and plan.capture.reasons
                result.notes_not_kept += bool(label.note) and not plan.capture.reasons
            result.replaced_unnamed += how == "replaced" and not label.annotator
    with store.reading() as db:
        runs = [run for number in sorted(bound) for run in runs_where(db, "number = ?", number)]
    result.runs = [BoundRun(run.id, run.name, run.source, bound[run.number]) for run in runs]
