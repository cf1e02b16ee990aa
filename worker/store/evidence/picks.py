"""Rows that can be handed out for labelling, and those that have been."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from venire.judges import Record
from venire.store.db.database import Database
from venire.store.judging.outcomes import IS_KEPT
from venire.store.judging.rollups import STANDS

Key = tuple[str, str]  # a request's id and content hash


class Pick(NamedTuple):
    req_id: str
    content_hash: str
    strategy: str
    pick_p: float
    pool: float
    one_segment: int


class Candidate(NamedTuple):
    req_id: str
    content_hash: str
    model: str | None
    ts: float
    status: str
    passed: int | None
    margin: float | None


class Pool(NamedTuple):
    """A judge version's verdicts that have neither an annotator's label nor a lease."""

    evaluator: str
    version: str
    metric: str
    segment: str | None = None  # only this judged model; "" for rows that name none
    with_text: bool = True
    scale: str | None = None  # a label on another scale does not count


_OPEN = f"""
    SELECT {", ".join(Candidate._fields)} FROM outcomes
    WHERE evaluator = ? AND eval_ver = ? AND source = 'venire' AND {IS_KEPT} AND {STANDS}
        AND COALESCE(tags, '') NOT LIKE ? AND COALESCE(tags, '') NOT LIKE ?
        AND NOT EXISTS (
            SELECT 1 FROM labels WHERE metric = ? AND req_id = outcomes.req_id
                AND content_hash IN (outcomes.content_hash, '') AND source = 'outcomes'
                AND COALESCE(scale = ?, TRUE)
        ) AND CASE WHEN answer_hash IS NULL THEN TRUE ELSE NOT EXISTS (
            SELECT 1 FROM outcomes AS log CROSS JOIN labels
            WHERE log.request = outcomes.request AND log.answer_hash = outcomes.answer_hash
                AND labels.req_id IN (log.req_id, log.response_id, log.span_id)
                AND labels.content_hash IN (log.content_hash, '')
                AND labels.metric = ? AND labels.source = 'outcomes' AND COALESCE(scale = ?, TRUE)
        ) END AND NOT EXISTS (
            SELECT 1 FROM picks WHERE metric = ? AND req_id = outcomes.req_id
                AND content_hash = outcomes.content_hash AND lease_expires > ?
        )
"""
# Requests with one id and text share a label, so the first stands for all.
_FIRST = f""" AND NOT EXISTS (
    SELECT 1 FROM outcomes AS twin
    WHERE twin.req_id = outcomes.req_id AND twin.evaluator = outcomes.evaluator
        AND twin.eval_ver = outcomes.eval_ver AND twin.content_hash = outcomes.content_hash
        AND twin.prompt_hash IN (0, outcomes.prompt_hash) AND twin.seq < outcomes.seq
        AND twin.standing > 0 AND twin.{IS_KEPT} {{}}
)"""
_SAME_MODEL = "AND COALESCE(twin.model, '') = COALESCE(outcomes.model, '')"
# Not EXISTS: PostgreSQL would expect one row to pass it, and scan all labels for each row.
_HAS_TEXT = """ AND (
    SELECT whole FROM bodies WHERE req_id = outcomes.req_id AND content_hash = outcomes.content_hash
        AND captured_at >= ?
) > 0"""
DEMO_TAGS = ('%"demo"%', '%"demo:true"%')  # for LIKE. Such rows are never offered
_BODIES = "SELECT COUNT(*) FROM (SELECT 1 FROM bodies LIMIT ?) AS counted"
_FEW_BODIES = 50_000
_LEASE = """
    INSERT INTO picks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (metric, req_id, content_hash)
    DO UPDATE SET strategy = excluded.strategy, pick_p = excluded.pick_p, pool = excluded.pool,
        one_segment = excluded.one_segment, lease_expires = excluded.lease_expires,
        holder = excluded.holder
    WHERE picks.lease_expires <= ?
"""


def open_rows(db: Database, pool: Pool, seqs: Sequence[int] | None = None) -> list[Candidate]:
    """All of the pool, or its part among the outcomes with these numbers."""
    sql = _OPEN + _FIRST.format("" if pool.segment is None else _SAME_MODEL)
    values: list[object] = [
        *pool[:2],
        *DEMO_TAGS,
        *[pool.metric, pool.scale] * 2,
        pool.metric,
        db.now,
    ]
    if pool.with_text:
        sql += _HAS_TEXT
        values.append(db.text_since)
    if pool.segment is not None:
        sql += " AND COALESCE(model, '') = ?"
        values.append(pool.segment)
    if seqs is None:
        if pool.with_text and db.query(_BODIES, [_FEW_BODIES])[0][0] < _FEW_BODIES:
            sql += " AND req_id IN (SELECT req_id FROM bodies)"  # spares a scan of the outcomes
        return list(map(Candidate._make, db.query(sql, values)))
    return list(map(Candidate._make, db.find(f"{sql} AND seq", seqs, *values)))


def lease(
    db: Database, metric: str, picks: Sequence[Pick], until: float, holder: str | None = None
) -> list[Pick]:
    """Record and return the picks, except those that someone else has leased meanwhile."""
    return [pick for pick in picks if db.execute(_LEASE, [metric, *pick, until, holder, db.now])]


def renew_leases(db: Database, metric: str, holder: str, seconds: float) -> list[Key]:
    """Returns the rows that it still holds. One that lapsed may have gone to someone else."""
    held = "WHERE metric = ? AND holder = ?"
    db.defer(f"UPDATE picks SET lease_expires = ? {held}", [db.now + seconds, metric, holder])
    return db.query(f"SELECT req_id, content_hash FROM picks {held}", [metric, holder])


def end_leases(db: Database, metric: str, holder: str, keys: Sequence[Key] | None = None) -> None:
    """The holder's leases on these rows, or else all of them."""
    sql = "UPDATE picks SET lease_expires = 0, holder = NULL WHERE metric = ? AND holder = ?"
    if keys is None:
        db.defer(sql, [metric, holder])
    for key in keys or ():
        db.defer(f"{sql} AND req_id = ? AND content_hash = ?", [metric, holder, *key])


def stored_picks(db: Database, metric: str) -> dict[Key, Pick]:
    sql = f"SELECT {', '.join(Pick._fields)} FROM picks WHERE metric = ?"
    return {(row[0], row[1]): Pick._make(row) for row in db.query(sql, [metric])}


def labels_by_segment(db: Database, pool: Pool) -> dict[str | None, int]:
    sql = """
        SELECT model, COUNT(DISTINCT req_id) FROM outcomes
        WHERE req_id IN (
            SELECT req_id FROM labels
            WHERE metric = ? AND source = 'outcomes' AND COALESCE(scale = ?, TRUE)
        ) AND evaluator = ? AND eval_ver = ?
        GROUP BY model
    """
    return dict(db.query(sql, [pool.metric, pool.scale, pool.evaluator, pool.version]))


def captured(db: Database, req_ids: Sequence[str]) -> dict[Key, Record]:
    sql = "SELECT req_id, content_hash, record FROM bodies WHERE captured_at >= ? AND req_id"
    return {
        (req_id, content_hash): msgspec.json.decode(record, type=Record)
        for req_id, content_hash, record in db.find(sql, req_ids, db.text_since)
    }
