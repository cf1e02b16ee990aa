"""Erases requests, wherever the store holds anything of them."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from venire.judges import Record
from venire.store.daemon.open_units import holding, purge_units
from venire.store.daemon.span_join import CONTENT, METADATA, QUESTION, mark_purged
from venire.store.db.counters import next_numbers
from venire.store.db.database import Database, Row
from venire.store.db.text import as_key
from venire.store.evidence.labels import revision_counter
from venire.store.judging.rollups import delete_outcomes
from venire.store.judging.second_logs import forget_without_outcomes
from venire.store.reporting.revision import PURGES
from venire.store.reporting.themes import accounts_that_failed, erase_themes, theme_work
from venire.store.store import Store

# Each has the column `req_id`.
RESULT_TABLES = ("outcomes", "bodies", "labels", "picks")

CLAIM_WAIT = 15.0  # seconds for a daemon to give a request up, or a dead one's claim to lapse

_decode = msgspec.json.Decoder(Record).decode


class Purged(NamedTuple):
    rows: Counter[str]  # by table
    not_found: list[str]
    being_judged: list[str]  # a daemon still holds them, so they need another purge


def purge(store: Store, req_ids: Sequence[str]) -> Purged:
    """Call `store.scrub()` next, or SQLite's files may still hold traces."""
    with store.reading() as db:
        asked = [as_key(req_id) for req_id in req_ids]
        other_names = db.find("SELECT name, request FROM other_names WHERE name", asked)
        keys = _with_units(db, _with_other_ids(db, asked, {it for _, it in other_names}))
    rows: Counter[str] = Counter()
    seen: set[Row] = set()
    seen.update((as_key(req_id), "") for req_id in _drop_unjoined(store, set(req_ids), rows))
    with store.reading() as db:
        held = list(holding(db, {*req_ids, *keys}))
    if held:
        with store.writing() as db:
            rows["unit_parts"] = purge_units(db, [key for key, _ in held])
    seen.update((as_key(req_id), "") for _, req_id in held)
    deadline = time.monotonic() + CLAIM_WAIT
    while True:
        with store.writing() as db:
            seen |= _contents(db, "queue", keys)
            rows["queue"] += _erase_queued(db, keys)
            busy = {key for key, _ in _contents(db, "queue", keys)}
        if not busy or time.monotonic() > deadline:
            break
        time.sleep(0.2)
    # This reads every vote, so it must not keep the writers waiting.
    with store.reading() as db:
        seen.update(*(_contents(db, table, keys) for table in RESULT_TABLES))
        seen.update(db.find("SELECT trace_id, content_hash FROM outcomes WHERE trace_id", keys))
        themes = theme_work(db, accounts_that_failed(db, keys))
        contents = list({content for _, content in seen} | themes.contents)
        votes = db.find("SELECT vote_key FROM votes WHERE content_hash", contents)
    with store.writing() as db:
        rows["votes"] = db.each("DELETE FROM votes WHERE vote_key", [key for (key,) in votes])
        rows.update(_erase_results(db, keys) + erase_themes(db, themes))
    found = {key for key, _ in [*seen, *other_names]}
    return Purged(
        +rows,
        not_found=[req_id for req_id in req_ids if as_key(req_id) not in found],
        being_judged=[req_id for req_id in req_ids if as_key(req_id) in busy],
    )


def purge_themes(store: Store, account: str) -> None:
    """Erase one evaluator's themes, as the purge of one of its fails does."""
    with store.reading() as db:
        work = theme_work(db, [account])
    with store.writing() as db:
        db.each("DELETE FROM votes WHERE content_hash", list(work.contents))
        erase_themes(db, work)


def _with_other_ids(db: Database, keys: list[str], requests: set[int]) -> list[str]:
    """One call may have been logged under several ids."""
    requests = requests | set(_requests(db, keys))
    others = db.find("SELECT req_id FROM outcomes WHERE request", list(requests))
    return list({*keys, *(key for (key,) in others)})


def _with_units(db: Database, keys: list[str]) -> list[str]:
    """A trace or a session goes with its calls, and a call with its trace and its session."""
    sql = "SELECT req_id FROM outcomes WHERE"
    parts = [key for (key,) in db.find(f"{sql} trace_id", keys)]
    # Rows and sessions may both be numbered. Then an id means the row.
    rows = {key for (key,) in db.find(f"{sql} session_id IS NOT NULL AND req_id", keys)}
    parts += [key for (key,) in db.find(f"{sql} session_id", list({*keys} - rows))]
    wholes = db.find("SELECT trace_id, session_id FROM outcomes WHERE req_id", [*keys, *parts])
    return list({*keys, *parts, *(key for row in wholes for key in row if key)})


def _requests(db: Database, keys: Sequence[str]) -> list[int]:
    return [it for (it,) in db.find("SELECT request FROM outcomes WHERE req_id", keys) if it]


def _drop_unjoined(store: Store, req_ids: set[str], rows: Counter[str]) -> set[str]:
    """A span or its log events may be waiting for the other. Their id is only in the record."""
    with store.reading() as db:
        halves = db.query(
            "SELECT span, record FROM halves WHERE kind IN (?, ?)", [CONTENT, METADATA]
        )
        asked = db.query("SELECT span FROM halves WHERE kind = ?", [QUESTION])
    spans = {span: id for span, record in halves if (id := _decode(record).id) in req_ids}
    spans |= {span: id for (span,) in asked if (id := span.rpartition(":")[2]) in req_ids}
    with store.writing() as db:
        mark_purged(db, req_ids)
        sql = "DELETE FROM halves WHERE kind IN (?, ?, ?) AND span"
        rows["halves"] = db.each(sql, list(spans), CONTENT, METADATA, QUESTION)
    return set(spans.values())


def _contents(db: Database, table: str, keys: Sequence[str]) -> set[Row]:
    return set(db.find(f"SELECT req_id, content_hash FROM {table} WHERE req_id", keys))


def _erase_queued(db: Database, keys: Sequence[str]) -> int:
    """Delete their text. A daemon that has claimed one then notices, and deletes its entry."""
    seqs = {seq for (seq,) in db.find("SELECT seq FROM queue WHERE req_id", keys)}
    db.each("DELETE FROM queue WHERE claimed_until <= ? AND req_id", keys, db.now)
    return db.each("DELETE FROM queued_records WHERE seq", list(seqs))


def _erase_results(db: Database, keys: Sequence[str]) -> Counter[str]:
    for (metric,) in db.find("SELECT DISTINCT metric FROM labels WHERE req_id", keys):
        next_numbers(db, revision_counter(metric), 1)  # the gold set has changed
    next_numbers(db, PURGES, 1)
    rows: Counter[str] = Counter()
    requests = _requests(db, keys)
    for among, part in db.among(keys):
        rows["outcomes"] += delete_outcomes(db, f"req_id {among}", part)
    forget_without_outcomes(db, requests)
    for table in RESULT_TABLES[1:]:
        rows[table] = db.each(f"DELETE FROM {table} WHERE req_id", keys)
    return rows
