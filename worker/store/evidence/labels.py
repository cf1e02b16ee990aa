"""Human labels, and the outcomes that they are about.

There is one label for each metric, request, content, annotator and source.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from venire.store.db.counters import next_numbers, read_counter, set_counter
from venire.store.db.database import Database, Row
from venire.store.db.text import as_key
from venire.store.evidence.copies import Copy, candidates, copies_named
from venire.store.judging.outcomes import IS_KEPT

Source = Literal["outcomes", "feedback"]  # as `gold_sources` names them
LabelChange = Literal["added", "replaced", "unchanged", "removed", "ambiguous"]

AMBIGUOUS = "This id has been seen with different contents. Say which one with `content_hash`."

_KEY = "metric, req_id, content_hash, annotator, source"
_COLUMNS = f"""
    {_KEY}, passed, winner, score, value, scale, revision, first_revision, labelled_at, tuned_on,
    by_id
"""
_STORED = f"SELECT {_COLUMNS} FROM labels"
_ONE = " AND ".join(f"{column} = ?" for column in _KEY.split(", "))
_RECENT = 20_000


class Label(msgspec.Struct, frozen=True, gc=False):
    """One annotator's label. With no `passed`, `winner`, `score` or `value`, it removes theirs."""

    req_id: str
    metric: str
    annotator: str = ""
    source: Source = "outcomes"
    content_hash: str = ""
    passed: bool | None = None
    winner: str | None = None  # or a category
    score: float | None = None  # on a rubric's own scale
    value: float | None = None  # 0 to 1; read only where the field that the judge needs is absent
    scale: str | None = None  # of `score`, as `levels_text` writes it

    @property
    def said(self) -> Row:
        passed = None if self.passed is None else int(self.passed)
        return passed, self.winner, self.score, self.value, self.scale


def save_labels(db: Database, labels: Sequence[Label]) -> list[LabelChange]:
    """Add, replace or undo each label, in order, and say what became of it.

    The request need not be known yet. An `ambiguous` label is not saved.
    """
    names = {as_key(label.req_id) for label in labels}
    named = copies_named(db, names)
    req_ids = list(names | {copy.req_id for copies in named.values() for copy in copies})
    metrics = {as_key(label.metric) for label in labels}
    revisions = {metric: gold_revision(db, metric) for metric in metrics}
    before = {
        row[:5]: row[5:]
        for metric in metrics
        for row in db.find(f"{_STORED} WHERE metric = ? AND req_id", req_ids, metric)
    }
    after = dict(before)
    saved = [_apply(after, label, named, revisions, db.now) for label in labels]
    for key, rest in before.items():
        if after.get(key) != rest:
            db.defer(f"DELETE FROM labels WHERE {_ONE}", key)
    changed = [key + rest for key, rest in after.items() if before.get(key) != rest]
    db.insert(f"INSERT INTO labels ({_COLUMNS}) VALUES {{values}}", changed)
    for (metric, development), count in Counter(
        (as_key(label.metric), named[as_key(label.req_id)][0].in_development_half)
        for label, change in zip(labels, saved, strict=True)
        if change == "removed" and as_key(label.req_id) in named
    ).items():
        next_numbers(db, _undone(metric, development), count)
    for metric, revision in revisions.items():
        set_counter(db, f"labels:{metric}", revision)
    return saved


def gold_revision(db: Database, metric: str) -> int:
    """How many times a label of this metric has been added, changed or undone."""
    return read_counter(db, f"labels:{metric}")


def labels_undone(db: Database, metric: str, *, development: bool) -> int:
    return read_counter(db, _undone(metric, development))


def _undone(metric: str, development: bool) -> str:
    return f"undone:{'development' if development else 'test'}:{metric}"


def mark_tuned_on(db: Database, metric: str, labels: Sequence["StoredLabel"] | None = None) -> None:
    """Make these labels, or else all of the metric's, development labels for good."""
    sql = "UPDATE labels SET tuned_on = 1 WHERE"
    if labels is None:
        db.execute(f"{sql} metric = ?", [metric])
    for label in labels or ():
        db.defer(f"{sql} {_ONE}", [metric, *label[:4]])


def _apply(
    stored: dict[Row, Row],
    label: Label,
    named: dict[str, list[Copy]],
    revisions: dict[str, int],
    now: float,
) -> LabelChange:
    metric, name, annotator = map(as_key, (label.metric, label.req_id, label.annotator))
    content_hash = as_key(label.content_hash)
    found = candidates([it for it in named.get(name, ()) if content_hash in ("", it.content_hash)])
    if len(found) > 1 and not content_hash:
        return "ambiguous"
    key = (metric, *(found[0].key if found else (name, content_hash)), annotator, label.source)
    unbound = (metric, name, "", annotator, label.source)
    by_id = int(bool(found) and not content_hash)
    if key not in stored and unbound in stored:
        stored[key] = (*stored.pop(unbound)[:-1], by_id)
    old, undone = stored.get(key), all(part is None for part in label.said)
    if old[:5] == label.said if old else undone:
        if old and content_hash:
            stored[key] = (*old[:-1], 0)
        return "unchanged"
    revisions[metric] += 1
    if undone:
        del stored[key]
        return "removed"
    first_revision, tuned_on = (old[6], old[8]) if old else (revisions[metric], 0)
    stored[key] = (*label.said, revisions[metric], first_revision, now, tuned_on, by_id)
    return "replaced" if old else "added"


class StoredLabel(NamedTuple):
    req_id: str
    content_hash: str
    annotator: str
    source: str
    passed: int | None
    winner: str | None
    score: float | None
    value: float | None
    scale: str | None
    revision: int
    first_revision: int
    labelled_at: float
    tuned_on: int | None  # None: it is from before labels were split by question
    by_id: int  # nothing but its id said which text it is for

    @property
    def said(self) -> Row:
        return self.passed, self.winner, self.score, self.value

    def fits(self, scale: str | None) -> bool:
        """Whether it was given on this scale, where both scales are known."""
        return not (self.scale and scale) or self.scale == scale


def stored_labels(db: Database, metric: str) -> list[StoredLabel]:
    sql = f"SELECT {', '.join(StoredLabel._fields)} FROM labels WHERE metric = ?"
    return list(map(StoredLabel._make, db.query(sql, [metric])))


def versions_judging(
    db: Database, metric: str, req_ids: Sequence[str]
) -> list[tuple[str, str, int, float, int]]:
    """Judge versions with verdicts on these requests: their first seq and time, and how many.

    A version may come more than once, each time for some of the requests.
    """
    sql = f"""
        SELECT evaluator, eval_ver, MIN(seq), MIN(judged_at), COUNT(DISTINCT req_id) FROM outcomes
        WHERE req_id {{}} AND metric = ? AND {IS_KEPT} AND (votes IS NOT NULL OR source != 'venire')
        GROUP BY evaluator, eval_ver
    """
    parts = db.among(req_ids)
    return [row for among, part in parts for row in db.query(sql.format(among), [*part, metric])]


def recent_segments(db: Database, evaluator: str, version: str) -> list[Row]:
    """The judge's and the judged model among the store's latest outcomes, the newest last."""
    sql = f"""
        SELECT judge_model, model FROM outcomes
        WHERE seq > ? AND evaluator = ? AND eval_ver = ? AND {IS_KEPT}
        GROUP BY judge_model, model ORDER BY MAX(seq)
    """
    return db.query(sql, [read_counter(db, "outcomes") - _RECENT, evaluator, version])


def external_judges(db: Database, name: str) -> list[Row]:
    """The latest external evaluator, version and metric with this id or metric."""
    sql = """
        SELECT evaluator, eval_ver, metric FROM outcomes
        WHERE source != 'venire' AND (evaluator = ? OR metric = ?) ORDER BY seq DESC LIMIT 1
    """
    return db.query(sql, [name, name])
