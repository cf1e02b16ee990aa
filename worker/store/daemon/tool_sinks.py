"""The scores of each tracing tool, sent or waiting. A score has one row, for its latest outcome."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from venire.outcome import Outcome
from venire.store.db.counters import read_counter, set_counter
from venire.store.db.database import Database
from venire.store.db.text import as_key
from venire.store.judging.outcomes import COLUMNS, outcome_from
from venire.store.judging.rollups import last_seq
from venire.store.judging.runs import IS_TRAFFIC

PATIENCE = 3600  # seconds for which a score that the tool did not take is offered again
_REMEMBERED = 60 * 24 * 3600  # seconds for which a delivered score is not sent again
_LEAST_WAIT = 10
_STEP = 1000

# Not `announced`: a rerun that goes back to an earlier judge must bring its scores back too.
_COUNTS = f"source = 'venire' AND {IS_TRAFFIC}"
_IS_VERDICT = f"status = 'scored' AND {_COUNTS}"
_STAGE = """
    INSERT INTO sink_scores AS old VALUES {values} ON CONFLICT (sink, score_id) DO UPDATE SET
        seq = excluded.seq, digest = excluded.digest, staged_at = excluded.staged_at,
        due_at = CASE WHEN old.due_at IS NULL AND old.digest = excluded.digest THEN NULL
            WHEN old.due_at < excluded.due_at THEN old.due_at ELSE excluded.due_at END
"""
_DUE = "FROM sink_scores WHERE sink = ? AND due_at <= ?"
_ONE = "sink = ? AND score_id = ?"


class Entry(NamedTuple):
    score_id: str
    ts: float
    seq: int
    digest: int


class Due(NamedTuple):
    entry: Entry
    outcome: Outcome | None  # None if it has been deleted
    counts: bool = False  # it is a verdict, and its run has not been removed or replaced


def has_work(db: Database, sink: str) -> bool:
    is_behind = last_seq(db) > read_counter(db, sink)
    return is_behind or bool(db.query(f"SELECT 1 {_DUE} LIMIT 1", [sink, db.now]))


def next_outcomes(db: Database, sink: str) -> list[tuple[int, Outcome]]:
    """Moves the sink's cursor past some outcomes. `stage` them in the same transaction."""
    after, last = read_counter(db, sink), last_seq(db)
    if after >= last:
        return []
    sql = f"SELECT seq, {_COUNTS}, {COLUMNS} FROM outcomes WHERE seq > ? ORDER BY seq LIMIT ?"
    rows = db.query(sql, [after, _STEP])
    set_counter(db, sink, rows[-1][0] if rows else last)
    old = "SELECT score_id FROM sink_scores WHERE sink = ? AND due_at IS NULL AND staged_at < ?"
    db.defer(
        f"DELETE FROM sink_scores WHERE sink = ? AND score_id IN ({old} LIMIT {_STEP})",
        [sink, sink, db.now - _REMEMBERED],
    )
    return [(row[0], outcome_from(row[2:], db.text_since)) for row in rows if row[1]]


def known(db: Database, sink: str, score_ids: Sequence[str]) -> set[str]:
    sql = "SELECT score_id FROM sink_scores WHERE sink = ? AND score_id"
    return {key for (key,) in db.find(sql, score_ids, sink)}


def verdicts_near(db: Database, outcomes: Sequence[Outcome]) -> list[tuple[int, Outcome]]:
    """Those that count, of the same requests and traces, oldest first."""
    sql = f"SELECT seq, {COLUMNS} FROM outcomes WHERE {_IS_VERDICT} AND"
    rows = db.find(f"{sql} req_id", [as_key(o.req_id) for o in outcomes])
    rows += db.find(f"{sql} trace_id", [as_key(o.trace_id) for o in outcomes if o.trace_id])
    by_seq = {row[0]: row[1:] for row in rows}
    return [(seq, outcome_from(by_seq[seq], db.text_since)) for seq in sorted(by_seq)]


def review_scores(db: Database, run: int) -> None:
    """Makes a removed run's scores due, so that each is replaced or withdrawn."""
    is_its = "EXISTS (SELECT 1 FROM outcomes WHERE outcomes.seq = sink_scores.seq AND run = ?)"
    db.defer(f"UPDATE sink_scores SET due_at = ? WHERE {is_its}", [db.now, run])


def stage(db: Database, sink: str, entries: Sequence[Entry]) -> None:
    latest = {entry.score_id: entry for entry in entries}
    db.insert(_STAGE, [(sink, *entry, db.now, db.now) for entry in latest.values()])


def take_due(db: Database, sink: str, most: int) -> list[Due]:
    """They stay due, but go to the back, so that a page which always fails holds up no other."""
    sql = f"SELECT {', '.join(Entry._fields)} {_DUE} ORDER BY due_at, seq DESC LIMIT ?"
    entries = list(map(Entry._make, db.query(sql, [sink, db.now, most])))
    sql = "UPDATE sink_scores SET due_at = ? WHERE sink = ? AND score_id"
    db.each(sql, [it.score_id for it in entries], db.now, sink)
    sql = f"SELECT seq, {_IS_VERDICT}, {COLUMNS} FROM outcomes WHERE seq"
    rows = db.find(sql, [it.seq for it in entries])
    found = {row[0]: (outcome_from(row[2:], db.text_since), bool(row[1])) for row in rows}
    return [Due(it, *found[it.seq]) if it.seq in found else Due(it, None) for it in entries]


def mark_delivered(db: Database, sink: str, entries: Collection[Entry]) -> None:
    """If another process has staged a newer verdict meanwhile, that is due, perhaps again."""
    sql = "UPDATE sink_scores SET due_at = CASE WHEN digest = ? THEN NULL ELSE staged_at END"
    for entry in entries:
        db.defer(f"{sql} WHERE {_ONE}", [entry.digest, sink, entry.score_id])


def put_off(db: Database, sink: str, entries: Collection[Entry]) -> list[Entry]:
    """Doubles each one's wait, up to `PATIENCE`. Returns those that have waited longer."""
    sql = "SELECT score_id, staged_at FROM sink_scores WHERE sink = ? AND score_id"
    waited = {key: db.now - at for key, at in db.find(sql, [it.score_id for it in entries], sink)}
    for entry in entries:
        due_at = db.now + min(max(_LEAST_WAIT, waited.get(entry.score_id, 0)), PATIENCE)
        sql = f"UPDATE sink_scores SET due_at = ? WHERE {_ONE} AND seq = ?"
        db.defer(sql, [due_at, sink, entry.score_id, entry.seq])
    return [it for it in entries if waited.get(it.score_id, 0) > PATIENCE]


def drop(db: Database, sink: str, entries: Collection[Entry]) -> None:
    """The row stays, for its `ts`. Its digest is cleared, so any later verdict is sent."""
    for entry in entries:
        sql = f"UPDATE sink_scores SET due_at = NULL, digest = 0 WHERE {_ONE} AND seq = ?"
        db.defer(sql, [sink, entry.score_id, entry.seq])
