"""Sums over one run's own outcomes."""

from typing import NamedTuple

from venire.store.db.database import Database
from venire.store.judging.runs import Sample, own_inclusion, sampled_rows


class Bucket(NamedTuple):
    """The outcomes that agree in the fields before `n`."""

    status: str
    cause: str | None
    passed: int | None
    winner: str | None
    basis: str
    stage: str | None
    flags: str | None  # as JSON
    representative: int  # within the part of the sample that was judged without a gap
    n: int
    weight: float  # summed, as are the next two
    squared_weight: float
    weighted_value: float | None
    why: str | None


def buckets_of(db: Database, sample: Sample) -> list[Bucket]:
    rows = db.query(
        "SELECT status, cause, passed, winner, basis, stage, flags,"
        " CASE WHEN draw < ? THEN 1 ELSE 0 END, COUNT(*), SUM(w), SUM(w * w), SUM(w * value),"
        " MIN(CASE WHEN cause IS NOT NULL AND judged_at >= ? THEN reason END)"
        f" FROM (SELECT *, 1 / {own_inclusion(sample)} AS w FROM outcomes"
        f" WHERE {sampled_rows(sample)}) AS own GROUP BY 1, 2, 3, 4, 5, 6, 7, 8",
        [float(sample.covers), db.text_since],
    )
    return [Bucket(*row) for row in rows]
