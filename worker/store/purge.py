"""Erases requests, wherever the store holds anything of them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from venire.store.counters import next_numbers
from venire.store.database import Database
from venire.store.store import Store
from venire.store.tallies import delete_outcomes
from venire.store.text import as_key

# Each has the columns `req_id` and `content_hash`.
REQUEST_TABLES = ("outcomes", "bodies", "labels", "picks")


class Purged(NamedTuple):
    rows: Counter[str]  # by table
    not_found: list[str]


def purge(store: Store, req_ids: Sequence[str]) -> Purged:
    """Call `store.scrub()` next, or SQLite's files may still hold traces."""
    keys = [as_key(req_id) for req_id in req_ids]
    # This reads every vote, so it must not keep the writers waiting.
    with store.reading() as db:
        seen = {
            row
            for table in REQUEST_TABLES
            for row in db.find(f"SELECT req_id, content_hash FROM {table} WHERE req_id", keys)
        }
        contents = list({content for _, content in seen})
        votes = [
            key for (key,) in db.find("SELECT vote_key FROM votes WHERE content_hash", contents)
        ]
    with store.writing() as db:
        rows = _erase(db, keys, votes)
    found = {key for key, _ in seen}
    return Purged(rows, [req_id for req_id in req_ids if as_key(req_id) not in found])


def _erase(db: Database, keys: Sequence[str], votes: Sequence[bytes]) -> Counter[str]:
    for (metric,) in db.find("SELECT DISTINCT metric FROM labels WHERE req_id", keys):
        next_numbers(db, f"labels:{metric}", 1)  # the gold set has changed
    rows = Counter(votes=db.each("DELETE FROM votes WHERE vote_key", votes))
    for among, part in db.among(keys):
        rows["outcomes"] += delete_outcomes(db, f"req_id {among}", part)
    for table in REQUEST_TABLES:
        rows[table] += db.each(f"DELETE FROM {table} WHERE req_id", keys)
    return rows
