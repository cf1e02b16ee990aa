"""What the pages read: outcomes under any filter, the latest request first.

A listing follows the index `outcomes_by_time`, and skips the hours in which the rollups show no
match. A run's listing sorts that run's rows.
"""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from venire.outcome import Outcome
from venire.store.db.database import Database, Row, placeholders
from venire.store.db.text import as_key, tags_from
from venire.store.evidence.copies import outcomes_by_seq
from venire.store.judging.facets import facets_from, visible_facets
from venire.store.judging.rollups import (
    DAY,
    HOUR,
    LONG_TAGS,
    STANDING_ROWS,
    UNROLLED_ROWS,
)
from venire.store.judging.runs import rows_of, run_rows
from venire.store.reporting.counts import Scope, conditions_of

MOST_READ = 20_000  # outcomes that one page may scan
RECENT = 5000  # outcomes whose tools and metadata a filter offers
LENGTH = "length"
_CHUNK = 256

Filters = Mapping[str, Sequence[str | int]]  # the values that fields of a `Count` may have

_JUDGMENTS = (
    "SELECT req_id, content_hash, evaluator, eval_ver, COALESCE(model, ''), seq FROM outcomes"
)
_POSITION = "COALESCE(position, 0)"
_LATEST_FIRST = f"ORDER BY ts DESC, {_POSITION} DESC, seq DESC"
_BEFORE = f"ts >= ? AND ts <= ? AND (ts, {_POSITION}, seq) < (?, ?, ?)"
OF_VERSION_BY_TIME = "eval_ver || '' = ?"  # spelled as in the index, so that a query uses it
_BY_TIME = f"outcomes WHERE {OF_VERSION_BY_TIME}"
# SQLite seeks by the whole of a place only if the time is fixed, so that case is asked apart.
_SAME_TIME = f"""
    SELECT ts, {_POSITION}, seq FROM {_BY_TIME} AND ts = ? AND {_POSITION} <= ?
    AND ({_POSITION} < ? OR seq < ?) ORDER BY {_POSITION} DESC, seq DESC LIMIT ?
"""
_EARLIER = (
    f"SELECT ts, {_POSITION}, seq FROM {_BY_TIME} AND ts >= ? AND ts < ? {_LATEST_FIRST} LIMIT ?"
)


class Place(NamedTuple):
    """Where an outcome sorts: by its request's time, and then by its row in the input."""

    ts: float
    position: int = -1
    seq: int = -1


class Facet(NamedTuple):
    """A tool or a metadata value. An empty `value` picks the rows that have none of the kind."""

    kind: str
    value: str

    def matches(self, facets: str | None) -> bool:
        return self.value in (_decoded(facets).get(self.kind) or [""])


class Lengths(NamedTuple):
    """The shortest responses or the longest, in characters."""

    least: int = 0
    most: int | None = None

    @property
    def name(self) -> str:
        if self.most is None:
            return f"{self.least:,} characters or more"
        return f"up to {self.most:,} characters" if self.most else "0 characters"

    @classmethod
    def named(cls, name: str) -> "Lengths":
        edge = int(re.sub("[^0-9]", "", name) or 0)
        for it in cls(least=edge), cls(most=edge):
            if it.name == name:
                return it
        raise ValueError("a length is like `up to 80 characters` or `900 characters or more`")

    def matches(self, length: int | None) -> bool:
        return length is not None and (
            self.least <= length if self.most is None else length <= self.most
        )


class OutcomePage(NamedTuple):
    outcomes: list[Outcome]
    before: Place | None  # continues the search; None at its end


_decoded = lru_cache(256)(facets_from)


def newest_outcomes(
    db: Database,
    scope: Scope,
    filters: Filters,
    most: int,
    before: Place | None = None,
    reach: int = MOST_READ,
    facet: Facet | Lengths | None = None,
) -> OutcomePage:
    """Fewer than `most` may come with a cursor, if the matches lie far apart."""
    before = min(before or Place(scope.until), Place(scope.until))
    conditions, names = _matching(scope, filters)
    column = visible_facets(db) if isinstance(facet, Facet) else "length"
    select = f"SELECT ts, {_POSITION}, seq, {column}"

    def places(rows: list[Row]) -> list[Place]:
        kept = (row for row in rows if not facet or facet.matches(row[3]))
        return sorted((Place(*row[:3]) for row in kept), reverse=True)

    found, cursor = list[Place](), None
    if scope.sample:
        sql = f"{select} FROM {run_rows(scope.sample)} WHERE {conditions} AND {_BEFORE}"
        values = [*names, scope.since, before.ts, *before, 2**62 if facet else most + 1]
        found = places(db.query(f"{sql} {_LATEST_FIRST} LIMIT ?", values))
    else:
        sql = f"{select} FROM {STANDING_ROWS} WHERE {conditions} AND seq"
        for chunk in _candidates(db, scope, filters, before, min(_CHUNK, reach)):
            found += places(db.find(sql, [place.seq for place in chunk], *names))
            if len(found) > most or (reach := reach - len(chunk)) <= 0:
                cursor = chunk[-1]
                break
    seqs = [place.seq for place in found[:most]]
    stored = outcomes_by_seq(db, seqs)
    outcomes = [stored[seq] for seq in seqs]
    return OutcomePage(outcomes, found[most - 1] if len(found) > most else cursor)


def latest_run(db: Database, scope: Scope) -> str:
    """The id of the run of the latest request that pooled figures count; "" for the stream."""
    conditions, names = conditions_of(scope)
    for chunk in _candidates(db, scope, {}, Place(scope.until), 8):
        sql = f"SELECT ts, {_POSITION}, seq, run FROM {STANDING_ROWS} WHERE {conditions} AND seq"
        if rows := db.find(sql, [place.seq for place in chunk], *names):
            ids = db.query("SELECT id FROM runs WHERE number = ?", [max(rows)[3]])
            return str(ids[0][0]) if ids else ""
    return ""


def offered_values(db: Database, scope: Scope) -> dict[str, Counter[str]]:
    """Under "tag", the tags. Under each kind of facet, its values in the latest outcomes."""
    conditions, names = conditions_of(scope)
    select = f"SELECT tags, {visible_facets(db)} AS facets FROM"
    if scope.sample:
        recent = f"{select} outcomes WHERE {rows_of(scope.sample)} ORDER BY seq DESC"
        rows, version = [], []
    else:
        recent, version = f"{select} {_BY_TIME} {_LATEST_FIRST}", [scope.eval_ver]
        sql = f"SELECT tags, NULL, SUM(n) FROM tallies WHERE grain = 'tags' AND {conditions}"
        rows = db.query(f"{sql} AND tags != ? GROUP BY tags LIMIT ?", [*names, LONG_TAGS, RECENT])
    sql = f"SELECT tags, facets, COUNT(*) FROM ({recent} LIMIT ?) AS recent GROUP BY tags, facets"
    offered: dict[str, Counter[str]] = {}
    for tags, facets, count in rows + db.query(sql, [*version, RECENT]):
        for kind, values in ({"tag": list(tags_from(tags))} | facets_from(facets)).items():
            counts = offered.get(kind) or offered.setdefault(kind, Counter())
            for value in values:
                counts[value] += int(count)
    return offered


def judgments(db: Database, req_ids: Sequence[str]) -> list[Row]:
    return db.find(f"{_JUDGMENTS} WHERE req_id", list({as_key(req_id) for req_id in req_ids}))


def judgments_after(db: Database, seq: int, most: int) -> list[Row]:
    """Like `judgments`, for the next outcomes in the order of their commits."""
    return db.query(f"{_JUDGMENTS} WHERE seq > ? ORDER BY seq LIMIT ?", [seq, most])


def _candidates(
    db: Database, scope: Scope, filters: Filters, before: Place, size: int
) -> Iterator[list[Place]]:
    """The version's outcomes in order, in chunks, without most of those that cannot match."""
    starts: list[int] | None = None
    period = HOUR if scope.tag is None else DAY
    while before.ts >= scope.since:
        ts, position, seq = before
        rows = []
        if position >= 0:
            rows = db.query(_SAME_TIME, [scope.eval_ver, ts, position, position, seq, size])
        if len(rows) < size:
            rows += db.query(_EARLIER, [scope.eval_ver, scope.since, ts, size - len(rows)])
        if rows:
            yield list(map(Place._make, rows))
        if len(rows) < size:
            return
        if starts is None:
            starts = _starts_with_matches(db, scope, filters)
        before = Place(*rows[-1])
        if not (earlier := bisect_right(starts, before.ts)):
            return
        before = min(before, Place(starts[earlier - 1] + period))
        size = min(2 * size, max(size, _CHUNK))


def _starts_with_matches(db: Database, scope: Scope, filters: Filters) -> list[int]:
    """Of the hours that may hold a match; with a tag, of the days."""
    conditions, names = _matching(scope, filters)
    where, values = f"grain = 'hour' AND {conditions}", names
    if scope.tag is not None:
        untagged, fewer = _matching(replace(scope, tag=None), filters)
        where = f"grain = 'tags' AND {untagged} AND (tags = ? OR {conditions})"
        values = [*fewer, LONG_TAGS, *names]
    within = "start > ? AND start < ?"
    times = [int(scope.since) - DAY - 1, int(scope.until) + 1]
    rows = db.query(
        f"SELECT DISTINCT start FROM tallies WHERE {where} AND {within} UNION"
        f" SELECT start FROM {UNROLLED_ROWS} WHERE {conditions} AND {within}",
        [*values, *times, *names, *times],
    )
    period = HOUR if scope.tag is None else DAY
    return sorted({start // period * period for (start,) in rows})


def _matching(scope: Scope, filters: Filters) -> tuple[str, list[object]]:
    conditions, values = conditions_of(scope)
    for column, allowed in filters.items():
        conditions += f" AND {column} IN {placeholders(len(allowed))}"
        values += allowed
    return conditions, values
