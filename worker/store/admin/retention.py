"""Erases what has outlived `capture.ttl` or `outcomes.retention`, a little at a time."""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial

import anyio

from venire.budget.ledger import DAY
from venire.plan import Capture, Plan
from venire.store.db.counters import read_counter, set_counter
from venire.store.db.database import Database, StoreError
from venire.store.judging.paced import forget_old_paced
from venire.store.judging.rollups import delete_by_seq
from venire.store.judging.second_logs import forget_without_outcomes
from venire.store.store import Store

STEP = 1000  # rows in one transaction, which keeps every other writer waiting

# The rows come from an index on their age, so a step costs the same in a store of any size.
_OLD_BODIES = "SELECT req_id FROM bodies WHERE captured_at < ? ORDER BY captured_at"
_OLD_VOTES = "SELECT vote_key FROM votes WHERE bought_at < ? {} ORDER BY bought_at"
_OLD_OUTCOMES = "SELECT seq FROM outcomes WHERE judged_at < ? {} ORDER BY judged_at"
_HAS_REASONS = "AND (reason IS NOT NULL OR vote_reasons IS NOT NULL)"
_OLD_TEXT = (
    _OLD_BODIES,
    _OLD_VOTES.format("AND reason IS NOT NULL"),
    _OLD_OUTCOMES.format(_HAS_REASONS),
    _OLD_OUTCOMES.format("AND facets IS NOT NULL"),
    "SELECT found_at FROM themes WHERE found_at < ?",
)
# A label is of no use without the verdict that it tests.
_UNLABELLED = """AND NOT EXISTS (
    SELECT 1 FROM labels WHERE labels.metric = outcomes.metric AND labels.req_id = outcomes.req_id
)"""
_ORPHANS = """
    DELETE FROM bodies WHERE NOT EXISTS (
        SELECT 1 FROM outcomes
        WHERE outcomes.req_id = bodies.req_id AND outcomes.content_hash = bodies.content_hash
    ) AND req_id
"""

# A run goes with its last outcome.
_EMPTY_RUNS = """
    SELECT number FROM runs WHERE COALESCE(ended_at, started_at) < ?
        AND NOT EXISTS (SELECT 1 FROM outcomes WHERE open_run = number) AND NOT EXISTS (
            SELECT 1 FROM samples WHERE samples.run = number AND EXISTS (
                SELECT 1 FROM outcomes
                WHERE seq BETWEEN first_seq AND last_seq AND outcomes.run = samples.run
            )
        )
"""

_TTL = "ttl_ms"  # the last that the store was given; -1 is for ever

RetentionStep = Callable[[Database], int]


async def sweep(plan: Plan, write: Callable[[RetentionStep], Awaitable[int]]) -> None:
    """Apply retention and the ttl. `write` runs one step in a transaction."""
    for step in _steps(plan):
        while True:
            began = time.monotonic()
            if await write(step) < STEP:
                break
            # SQLite has no queue for its lock: pause, so that other writers can take it.
            await anyio.sleep(time.monotonic() - began)


def expire_text(store: Store, ttl: float | None) -> None:
    """Hide what is past the ttl from this connection, and erase it if the store can be written.

    With no `ttl` the store's last one holds, so that a reader who has no configuration neither
    sees what has expired nor erases what was meant to stay.
    """
    stated = ttl is not None
    with store.reading() as db:
        last = read_counter(db, _TTL)
        if ttl is None:
            ttl = max(0, last / 1000) if last else Capture().ttl
        due = bool(ttl) and any(db.query(f"{sql} LIMIT 1", [db.now - ttl]) for sql in _OLD_TEXT)
    store.hide_text_after(ttl)
    with suppress(StoreError):  # read-only or busy: the text stays hidden
        if stated and last != _in_ms(ttl):
            with store.writing() as db:
                set_counter(db, _TTL, _in_ms(ttl))
        while due:
            began = time.monotonic()
            with store.writing() as db:
                due = _expire_text(ttl, db) == STEP
            time.sleep(due * (time.monotonic() - began))  # as in `sweep`


def _in_ms(ttl: float) -> int:
    return min(max(1, round(ttl * 1000)), 2**62) if ttl else -1


def _steps(plan: Plan) -> Iterator[RetentionStep]:
    yield partial(_forget_paced, plan.retention)  # before the strata that count them
    if plan.retention:
        yield partial(_drop_old, plan.retention)
    if plan.capture.ttl:
        yield partial(_expire_text, plan.capture.ttl)
    yield partial(_tidy, plan.capture.ttl)


def _forget_paced(retention: float | None, db: Database) -> int:
    return forget_old_paced(db, db.now - retention if retention else 0, STEP)


def _drop_old(retention: float, db: Database) -> int:
    db.require_lock()  # other writers change votes, bodies and counts concurrently
    before = db.now - retention
    seqs = _oldest(db, _OLD_OUTCOMES.format(_UNLABELLED), before)
    old = db.find("SELECT req_id, request FROM outcomes WHERE seq", seqs)
    delete_by_seq(db, seqs)
    db.each(_ORPHANS, list({req_id for req_id, _ in old}))
    forget_without_outcomes(db, list({request for _, request in old if request}))
    votes = _oldest(db, _OLD_VOTES.format(""), before)
    db.each("DELETE FROM votes WHERE vote_key", votes)
    for table in ("strata", "stream_counts"):
        db.defer(f"DELETE FROM {table} WHERE counted_at < ?", [before])
    db.defer("DELETE FROM themes WHERE found_at < ?", [before])
    runs = _oldest(db, _EMPTY_RUNS, before) if len(seqs) < STEP else []
    for table in ("samples", "unsampled"):
        db.each(f"DELETE FROM {table} WHERE run", runs)
    db.each("DELETE FROM runs WHERE number", runs)
    return max(len(seqs), len(votes), len(runs))


def _expire_text(ttl: float, db: Database) -> int:
    db.require_lock()
    before = db.now - ttl
    bodies, votes, outcomes, facets, themes = (_oldest(db, it, before) for it in _OLD_TEXT)
    db.each("DELETE FROM bodies WHERE captured_at < ? AND req_id", bodies, before)
    db.each("UPDATE votes SET reason = NULL WHERE vote_key", votes)
    db.each("UPDATE outcomes SET reason = NULL, vote_reasons = NULL WHERE seq", outcomes)
    db.each("UPDATE outcomes SET facets = NULL WHERE seq", facets)
    db.each("DELETE FROM themes WHERE found_at", themes)
    return max(len(bodies), len(votes), len(outcomes), len(facets))


def _tidy(ttl: float, db: Database) -> int:
    """Record the ttl, and delete the rows of processes that died over a week ago."""
    set_counter(db, _TTL, _in_ms(ttl))
    before = [db.now - 7 * DAY]
    db.defer("DELETE FROM receipts WHERE written_at < ?", before)
    db.defer(
        "DELETE FROM claims WHERE owner IN (SELECT owner FROM owners WHERE expires < ?)", before
    )
    db.defer("DELETE FROM owners WHERE expires < ?", before)
    return 0


def _oldest(db: Database, sql: str, before: float) -> list[object]:
    return [key for (key,) in db.query(f"{sql} LIMIT {STEP}", [before])]
