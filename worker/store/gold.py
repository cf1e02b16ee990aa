"""The labels of a metric beside the outcomes that they are about."""

from collections.abc import Sequence
from typing import NamedTuple

from venire.outcome import Outcome
from venire.store.database import Database
from venire.store.outcomes import COLUMNS, outcome_from


class StoredLabel(NamedTuple):
    req_id: str
    content_hash: str
    annotator: str
    source: str
    passed: int | None
    winner: str | None
    score: float | None
    value: float | None
    revision: int
    first_revision: int
    labelled_at: float


class Pick(NamedTuple):
    req_id: str
    content_hash: str
    strategy: str
    pick_p: float
    pool: float
    one_segment: int
    lease_expires: float


def stored_labels(db: Database, metric: str) -> list[StoredLabel]:
    sql = f"SELECT {', '.join(StoredLabel._fields)} FROM labels WHERE metric = ?"
    return list(map(StoredLabel._make, db.query(sql, [metric])))


def stored_picks(db: Database, metric: str) -> dict[tuple[str, str], Pick]:
    sql = f"SELECT {', '.join(Pick._fields)} FROM picks WHERE metric = ?"
    return {(row[0], row[1]): Pick._make(row) for row in db.query(sql, [metric])}


def numbered_outcomes(
    db: Database, evaluator: str, version: str, req_ids: Sequence[str]
) -> list[tuple[int, Outcome]]:
    sql = f"SELECT seq, {COLUMNS} FROM outcomes WHERE evaluator = ? AND eval_ver = ? AND req_id "
    return [
        (row[0], outcome_from(row[1:]))
        for among, part in db.among(req_ids)
        for row in db.query(sql + among, [evaluator, version, *part])
    ]
