"""Single verdicts of pass or fail, for analyses that the rollups cannot serve."""

import msgspec

from venire.judges.scales import WINNERS
from venire.outcome import Outcome
from venire.store.db.database import Database
from venire.store.judging.identity import UNKNOWN_PROMPT
from venire.store.judging.outcomes import COLUMNS, outcome_from
from venire.store.judging.rollups import BAND, HOUR, INCLUSION, STANDS
from venire.store.judging.runs import Sample, covered_rows, own_inclusion, sampled_rows
from venire.store.reporting.browsing import OF_VERSION_BY_TIME
from venire.store.reporting.counts import Scope
from venire.store.reporting.pacing import weight_factors

MOST_ROWS = 200_000  # which bounds the time and memory that an analysis takes


class VerdictRow(msgspec.Struct, gc=False):
    seq: int
    req_id: str
    content_hash: str
    passed: int
    weight: float  # as in a report
    ts: float
    cluster: str | None
    model: str | None
    tags: str | None  # as JSON, like `facets`
    facets: str | None  # "" if it has none; None if they have expired, or 0.1.0 wrote it
    length: int | None  # of the response; a pair has none


def verdict_rows(db: Database, scope: Scope) -> list[VerdictRow]:
    """The latest `MOST_ROWS` of those that a report counts, whatever their model and tags."""
    counted, chance = f"{STANDS} AND {OF_VERSION_BY_TIME}", INCLUSION
    if sample := scope.sample:
        counted = f"{covered_rows(sample)} AND eval_ver = ?"
        chance = own_inclusion(sample)
    metric = [] if scope.external_metric is None else [scope.external_metric]
    origin = "source != 'venire' AND metric = ?" if metric else "source = 'venire'"
    values = [scope.eval_ver, scope.evaluator, *metric, scope.since, scope.until]
    rows = db.query(
        f"SELECT {BAND}, seq, req_id, content_hash, passed, 1 / {chance}, ts, cluster, model, tags,"
        f" CASE WHEN judged_at >= ? AND prompt_hash != {UNKNOWN_PROMPT} THEN COALESCE(facets, '')"
        f" END, CASE WHEN winner IN {WINNERS} THEN NULL ELSE length END"
        f" FROM outcomes WHERE {counted} AND evaluator = ? AND {origin}"
        " AND status = 'scored' AND passed IS NOT NULL AND ts >= ? AND ts < ?"
        " ORDER BY ts DESC, draw, seq LIMIT ?",
        [db.text_since, *values, MOST_ROWS],
    )
    found = [VerdictRow(*row[1:]) for row in rows]
    if factors := weight_factors(db, scope):
        for it, row in zip(found, rows, strict=True):
            it.weight *= factors.get((int(it.ts // HOUR) * HOUR, row[0])) or 1
    return found


def reasons_of(db: Database, seqs: list[int]) -> dict[int, str]:
    """Those that were kept, and have not expired."""
    sql = "SELECT seq, reason FROM outcomes WHERE reason IS NOT NULL AND judged_at >= ? AND seq"
    return dict(db.find(sql, seqs, db.text_since))


def outcomes_by_position(db: Database, sample: Sample) -> dict[int, Outcome]:
    rows = db.query(f"SELECT position, {COLUMNS} FROM outcomes WHERE {sampled_rows(sample)}")
    return {row[0]: outcome_from(row[1:], db.text_since) for row in rows}


def first_fails(db: Database, sample: Sample, most: int) -> list[Outcome]:
    sql = f"SELECT {COLUMNS} FROM outcomes WHERE {sampled_rows(sample)} AND passed = 0"
    rows = db.query(f"{sql} ORDER BY seq LIMIT ?", [most])
    return [outcome_from(row, db.text_since) for row in rows]
