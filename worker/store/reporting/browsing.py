"""What the pages read: outcomes, newest first, under any filter.

The rollups give the ranges of `seq` that hold the matches, so no extra index slows the writes.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import ceil, floor
from typing import NamedTuple

from venire.outcome import Outcome
from venire.store.db.database import Database, Row
from venire.store.db.text import as_key
from venire.store.judging.outcomes import COLUMNS, outcome_from
from venire.store.judging.rollups import (
    DAY,
    LONG_TAGS,
    STANDING_ROWS,
    last_seq,
    rollup_watermark,
)
from venire.store.judging.runs import run_rows
from venire.store.reporting.counts import Scope, conditions_of

MOST_READ = 100_000  # outcomes that one page may scan

Filters = Mapping[str, str | int]  # values of the fields of a `Count`


class OutcomePage(NamedTuple):
    outcomes: list[Outcome]
    before: int | None  # continues the search; None at its end


def newest_outcomes(
    db: Database,
    scope: Scope,
    filters: Filters,
    most: int,
    before: int = 2**62,
    reach: int = MOST_READ,
) -> OutcomePage:
    """Fewer than `most` may come with a cursor, if the matches lie far apart."""
    conditions, names = conditions_of(scope)
    shown = run_rows(scope.sample) if scope.sample else STANDING_ROWS
    sql = (
        f"SELECT seq FROM {shown} WHERE seq >= ? AND seq <= ? AND ts >= ? AND ts < ?"
        f" AND {conditions}{_equal(filters)} ORDER BY seq DESC LIMIT ?"
    )
    values = [scope.since, scope.until, *names, *filters.values()]
    seqs: list[int] = []
    cursor = None
    for first, last in _seq_ranges(db, scope, filters, before):
        start = max(first, last - reach + 1)
        seqs += [seq for (seq,) in db.query(sql, [start, last, *values, most + 1 - len(seqs)])]
        reach -= last - start + 1
        if len(seqs) > most or start > first:
            cursor = seqs[most - 1] if len(seqs) > most else start
            break
    rows = db.find(f"SELECT seq, {COLUMNS} FROM outcomes WHERE seq", seqs[:most])
    return OutcomePage(_newest_first(db, rows), cursor)


def _newest_first(db: Database, rows: list[Row]) -> list[Outcome]:
    return [outcome_from(row[1:], db.text_since) for row in sorted(rows, reverse=True)]


def judgments(db: Database, req_ids: Sequence[str]) -> list[Row]:
    sql = "SELECT req_id, content_hash, evaluator, eval_ver, COALESCE(model, ''), seq FROM outcomes"
    return db.find(f"{sql} WHERE req_id", list({as_key(req_id) for req_id in req_ids}))


def _seq_ranges(
    db: Database, scope: Scope, filters: Filters, before: int
) -> Iterator[tuple[int, int]]:
    """Disjoint ranges of `seq` that hold every match, the highest first."""
    if scope.sample:
        yield scope.sample.first_seq, min(scope.sample.last_seq, before - 1)
        return
    conditions, names = conditions_of(scope)
    where, values = f"grain = 'day' AND {conditions}", names
    if scope.tag is not None:
        untagged, fewer = conditions_of(replace(scope, tag=None))
        where = f"grain = 'tags' AND {untagged} AND (tags = ? OR {conditions})"
        values = [*fewer, LONG_TAGS, *names]
    ranges = db.query(
        f"SELECT MAX(last_seq), MIN(first_seq) FROM tallies WHERE {where}{_equal(filters)}"
        " AND start > ? AND start < ? GROUP BY start",
        [*values, *filters.values(), floor(scope.since) - DAY, ceil(scope.until)],
    )
    ranges += db.query(
        "SELECT MAX(seq), MIN(seq) FROM outcomes WHERE open_run > 0 GROUP BY open_run"
    )
    for last, first in sorted([*ranges, (last_seq(db), rollup_watermark(db) + 1)], reverse=True):
        if first <= (last := min(last, before - 1)):
            yield first, last
            before = first


def _equal(filters: Filters) -> str:
    return "".join(f" AND {column} = ?" for column in filters)
