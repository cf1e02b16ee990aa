"""Human labels: one for each metric, request, content, annotator and source."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

import msgspec

from venire.judges.protocol import Winner
from venire.store.counters import next_numbers, read_counter
from venire.store.database import Database, Row

Source = Literal["outcomes", "feedback"]  # as `gold_sources` names them
Saved = Literal["added", "replaced", "unchanged", "removed", "ambiguous"]

AMBIGUOUS = "This id has been seen with different contents. Say which one with `content_hash`."

_KEY = "metric, req_id, content_hash, annotator, source"
_ONE = " AND ".join(f"{column} = ?" for column in _KEY.split(", "))


class Label(msgspec.Struct, frozen=True, gc=False):
    """What one person said. With no `passed`, `winner`, `score` or `value`, it undoes that."""

    req_id: str
    metric: str
    annotator: str = ""
    source: Source = "outcomes"
    content_hash: str = ""
    passed: bool | None = None
    winner: Winner | None = None
    score: float | None = None  # on a rubric's own scale
    value: float | None = None  # 0 to 1; read only where the field that the judge needs is absent

    @property
    def said(self) -> Row:
        passed = None if self.passed is None else int(self.passed)
        return passed, self.winner, self.score, self.value


def save_labels(db: Database, labels: Sequence[Label]) -> list[Saved]:
    """Add, replace or undo each label, in order, and say what became of it.

    The request need not be known yet. An `ambiguous` label is not saved.
    """
    contents = known_contents(db, list({label.req_id for label in labels}))
    return [_save(db, label, contents.get(label.req_id, set())) for label in labels]


def gold_revision(db: Database, metric: str) -> int:
    """How many times a label of this metric has been added, changed or undone."""
    return read_counter(db, f"labels:{metric}")


def known_contents(db: Database, req_ids: Sequence[str]) -> dict[str, set[str]]:
    """The content hashes with which each of these ids has been judged."""
    contents = defaultdict(set)
    sql = "SELECT req_id, content_hash FROM outcomes WHERE source = 'venire' AND req_id "
    for among, part in db.among(req_ids):
        for req_id, content_hash in db.query(sql + among, part):
            contents[req_id].add(content_hash)
    return dict(contents)


def _save(db: Database, label: Label, contents: set[str]) -> Saved:
    if not label.content_hash and len(contents) > 1:
        return "ambiguous"
    content_hash = label.content_hash or next(iter(contents), "")
    key = (label.metric, label.req_id, content_hash, label.annotator, label.source)
    unbound = (label.metric, label.req_id, "", label.annotator, label.source)
    sql = f"SELECT passed, winner, score, value, first_revision FROM labels WHERE {_ONE}"
    old = db.query(sql, key)
    if not old and content_hash and (old := db.query(sql, unbound)):
        db.execute(f"UPDATE labels SET content_hash = ? WHERE {_ONE}", [content_hash, *unbound])
    undone = all(part is None for part in label.said)
    if old[0][:4] == label.said if old else undone:
        return "unchanged"
    (revision,) = next_numbers(db, f"labels:{label.metric}", 1)
    if old:
        db.execute(f"DELETE FROM labels WHERE {_ONE}", key)
    if undone:
        return "removed"
    first = old[0][4] if old else revision
    db.insert("INSERT INTO labels VALUES {values}", [(*key, *label.said, revision, first, db.now)])
    return "replaced" if old else "added"
