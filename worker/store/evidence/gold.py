"""The labels of a metric beside the outcomes that they are about."""

from collections.abc import Sequence
from typing import NamedTuple

from venire.outcome import Outcome
from venire.store.db.counters import read_counter
from venire.store.db.database import Database, Row
from venire.store.judging.outcomes import COLUMNS, IS_KEPT, outcome_from

_RECENT = 20_000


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

    @property
    def said(self) -> Row:
        return self.passed, self.winner, self.score, self.value

    def fits(self, scale: str | None) -> bool:
        """A 4 out of 5 is no 4 out of 10."""
        return not (self.scale and scale) or self.scale == scale


def stored_labels(db: Database, metric: str) -> list[StoredLabel]:
    sql = f"SELECT {', '.join(StoredLabel._fields)} FROM labels WHERE metric = ?"
    return list(map(StoredLabel._make, db.query(sql, [metric])))


def numbered_outcomes(
    db: Database, evaluator: str, version: str, req_ids: Sequence[str]
) -> list[tuple[int, Outcome]]:
    sql = f"SELECT seq, {COLUMNS} FROM outcomes WHERE evaluator = ? AND eval_ver = ? AND req_id"
    return [
        (row[0], outcome_from(row[1:], db.text_since))
        for row in db.find(sql, req_ids, evaluator, version)
    ]


def versions_judging(
    db: Database, metric: str, req_ids: Sequence[str]
) -> list[tuple[str, str, int, float, int]]:
    """Judge versions with verdicts on these requests: their first seq and time, and how many.

    A version may come more than once, each time for some of the requests.
    """
    sql = f"""
        SELECT evaluator, eval_ver, MIN(seq), MIN(judged_at), COUNT(*) FROM outcomes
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


def outside_judges(db: Database, name: str) -> list[Row]:
    """The evaluator, version and metric last sent from outside under this id or metric."""
    sql = """
        SELECT evaluator, eval_ver, metric FROM outcomes
        WHERE source != 'venire' AND (evaluator = ? OR metric = ?) ORDER BY seq DESC LIMIT 1
    """
    return db.query(sql, [name, name])
