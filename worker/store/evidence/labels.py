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
from venire.store.evidence.copies import candidates, copies_named
from venire.store.evidence.picks import DEMO_TAGS
from venire.store.judging.identity import hash_number
from venire.store.judging.outcomes import IS_KEPT

Source = Literal["outcomes", "feedback"]  # as `gold_sources` names them
LabelChange = Literal["added", "replaced", "unchanged", "removed", "ambiguous", "unknown"]

AMBIGUOUS = "This id has been seen with different contents. Say which one with `content_hash`."

_KEY = "metric, req_id, content_hash, annotator, source"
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
    note: str | None = None  # "" removes it. None keeps it, unless the label changes

    @property
    def said(self) -> Row:
        passed = None if self.passed is None else int(self.passed)
        return passed, self.winner, self.score, self.value, self.scale


class _Entry(NamedTuple):
    """The columns of a stored label that follow its key."""

    passed: int | None
    winner: str | None
    score: float | None
    value: float | None
    scale: str | None
    revision: int
    first_revision: int
    labelled_at: float
    tuned_on: int | None
    by_id: int
    note: str | None = None
    noted_at: float | None = None


_COLUMNS = f"{_KEY}, {', '.join(_Entry._fields)}"


def save_labels(
    db: Database, labels: Sequence[Label], known_only: bool = False
) -> list[LabelChange]:
    """Add, replace or undo each label, in order, and say what became of it.

    The request need not be known yet, unless `known_only`. An `ambiguous` or `unknown` label is
    not saved.
    """
    changes = _Changes(db, labels, known_only)
    saved = [changes.apply(label) for label in labels]
    changes.write()
    return saved


class _Changes:
    """Applies labels to a copy of the stored ones, and then writes the difference."""

    def __init__(self, db: Database, labels: Sequence[Label], known_only: bool) -> None:
        self._db, self._known_only = db, known_only
        names = {as_key(label.req_id) for label in labels}
        self._named = copies_named(db, names)
        req_ids = list(names | {it.req_id for copies in self._named.values() for it in copies})
        metrics = {as_key(label.metric) for label in labels}
        self._revisions = {metric: gold_revision(db, metric) for metric in metrics}
        sql = f"SELECT {_COLUMNS} FROM labels WHERE metric = ? AND req_id"
        rows = (row for metric in metrics for row in db.find(sql, req_ids, metric))
        self._before = {row[:5]: _Entry._make(row[5:]) for row in rows}
        self._after = dict(self._before)
        self._opened = {(metric, it) for metric in metrics for it in opened_questions(db, metric)}
        self._newly_opened: set[tuple[str, int]] = set()
        self._undone: Counter[str] = Counter()

    def apply(self, label: Label) -> LabelChange:
        stored, now = self._after, self._db.now
        metric, name, annotator = map(as_key, (label.metric, label.req_id, label.annotator))
        content_hash = as_key(label.content_hash)
        copies = [it for it in self._named.get(name, ()) if content_hash in ("", it.content_hash)]
        found = candidates(copies)
        if len(found) > 1 and not content_hash:
            return "ambiguous"
        key = (metric, *(found[0].key if found else (name, content_hash)), annotator, label.source)
        unbound = (metric, name, "", annotator, label.source)
        by_id = int(bool(found) and not content_hash)
        if key not in stored and unbound in stored:
            stored[key] = stored.pop(unbound)._replace(by_id=by_id)
        old = stored.get(key)
        questions = {(metric, hash_number(it.question)) for it in copies if it.key == key[1:3]}
        if all(part is None for part in label.said):
            if old is None:
                return "unchanged"
            del stored[key]
            self._revisions[metric] += 1
            self._undone.update(_undone(metric, it.in_development_half) for it in copies[:1])
            self._newly_opened |= questions if old.tuned_on else set()
            return "removed"
        if self._known_only and not (found or old):
            return "unknown"
        if old and old[:5] == label.said:
            entry = old._replace(by_id=0) if content_hash else old
        else:
            self._revisions[metric] += 1
            revision = self._revisions[metric]
            was_opened = not questions.isdisjoint(self._newly_opened) or questions & self._opened
            first, tuned_on = (old.first_revision, old.tuned_on) if old else (revision, 0)
            tuned_on = 1 if was_opened else tuned_on
            entry = _Entry._make((*label.said, revision, first, now, tuned_on, by_id, None, None))
        if label.note is not None and (label.note or None) != entry.note:
            entry = entry._replace(note=label.note or None, noted_at=now)
        stored[key] = entry
        return "added" if old is None else "unchanged" if old[:5] == label.said else "replaced"

    def write(self) -> None:
        db, before, after = self._db, self._before, self._after
        for key, entry in before.items():
            if after.get(key) != entry:
                db.defer(f"DELETE FROM labels WHERE {_ONE}", key)
        changed = [key + entry for key, entry in after.items() if before.get(key) != entry]
        db.insert(f"INSERT INTO labels ({_COLUMNS}) VALUES {{values}}", changed)
        db.insert(
            "INSERT INTO opened_questions VALUES {values}", [*self._newly_opened - self._opened]
        )
        for counter, count in self._undone.items():
            next_numbers(db, counter, count)
        for metric, revision in self._revisions.items():
            set_counter(db, revision_counter(metric), revision)


def opened_questions(db: Database, metric: str) -> set[int]:
    """The `hash_number` of each question that lost a label which had been tuned on."""
    sql = "SELECT question FROM opened_questions WHERE metric = ?"
    return {question for (question,) in db.query(sql, [metric])}


def revision_counter(metric: str) -> str:
    return f"labels:{metric}"


def gold_revision(db: Database, metric: str) -> int:
    """How many times a label of this metric has been added, changed or undone."""
    return read_counter(db, revision_counter(metric))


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
    note: str | None

    @property
    def said(self) -> Row:
        return self.passed, self.winner, self.score, self.value

    def fits(self, scale: str | None) -> bool:
        """Whether it was given on this scale, where both scales are known."""
        return not (self.scale and scale) or self.scale == scale


def stored_labels(db: Database, metric: str, req_id: str | None = None) -> list[StoredLabel]:
    """All of a metric's, or those of one request."""
    sql, values = f"SELECT {', '.join(StoredLabel._fields)} FROM labels WHERE metric = ?", [metric]
    if req_id is not None:
        sql, values = f"{sql} AND req_id = ?", [*values, as_key(req_id)]
    return list(map(StoredLabel._make, db.query(sql, values)))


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
            AND COALESCE(tags, '') NOT LIKE ? AND COALESCE(tags, '') NOT LIKE ?
        GROUP BY judge_model, model ORDER BY MAX(seq)
    """
    return db.query(sql, [read_counter(db, "outcomes") - _RECENT, evaluator, version, *DEMO_TAGS])


def external_judges(db: Database, name: str) -> list[Row]:
    """The latest external evaluator, version and metric with this id or metric."""
    sql = """
        SELECT evaluator, eval_ver, metric FROM outcomes
        WHERE source != 'venire' AND (evaluator = ? OR metric = ?) ORDER BY seq DESC LIMIT 1
    """
    return db.query(sql, [name, name])
