"""Sets the daemon's outcomes against the requests that it counted.

A stratum is an hour and a band of chances. Where pacing was at work, its outcomes are weighted to
stand for just the requests in it, and one from which nothing was taken is not covered.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil, floor
from typing import NamedTuple

from venire.store.db.database import Database
from venire.store.db.text import as_key, tags_from
from venire.store.judging.rollups import (
    BANDED_ROWS,
    HOUR,
    SUMS,
    last_seq,
    rollup_watermark,
    start_of,
)
from venire.store.reporting.counts import (
    Count,
    Scope,
    conditions_of,
    count_outcomes,
    narrowed,
    tags_of,
)


class Gap(NamedTuple):
    """Numbers of requests that have no outcome, in one group. They are eligible ones."""

    start: int  # of the period, if one was asked for
    tags: tuple[str, ...]  # if they were asked for
    model: str
    waiting: float = 0  # what the queue stands for
    uncovered: float = 0  # in strata from which nothing was taken
    untaken: float = 0  # in strata from which nothing of this model or tag was taken
    unweighed: float = 0  # beyond what the weights add up to; negative if they exceed the count
    thinned: float = 0  # in the other strata
    heaviest: float = 0  # the most that one outcome stands for there


_VERSION = "evaluator = ? AND eval_ver = ?"
_PACED_STRATA = f"""(
    SELECT start AS paced_hour, band AS paced_band, SUM(eligible) / NULLIF(SUM(w), 0) AS factor,
        SUM(eligible) / NULLIF(SUM(taken), 0) AS each_for
    FROM strata WHERE {_VERSION} AND tag = '' AND start >= ? AND start <= ?
    GROUP BY start, band HAVING SUM(paced) > 0
) AS paced_strata"""
# The queue has no versions: the one that was run last will judge it.
_QUEUED = f"""
    queue WHERE evaluator = (SELECT evaluator FROM attended WHERE {_VERSION}) AND ts >= ? AND ts < ?
"""
_GROUPS = ", ".join(Count._fields[2 : Count._fields.index("n")])
_CORRECTIONS = ", ".join(
    f"SUM({name} * ({'factor * factor' if name.startswith('ww') else 'factor'} - 1))"
    for name in list(SUMS)[1:]
)
_GAP_SUMS = """
    SUM(CASE WHEN factor IS NULL THEN eligible ELSE 0 END),
    SUM(CASE WHEN taken = 0 THEN eligible ELSE 0 END),
    SUM(eligible - w * COALESCE(factor, 0)),
    SUM(CASE WHEN factor IS NULL THEN 0 ELSE thinned END),
    MAX(CASE WHEN thinned > 0 THEN COALESCE(each_for, 0) ELSE 0 END)
"""


def weighted_counts(
    db: Database, scope: Scope, *, period: int | None = None, by_tags: bool = False
) -> list[Count]:
    """`count_outcomes`, with the weights that the counted requests give."""
    counts = count_outcomes(db, scope, period=period, by_tags=by_tags)
    return reweighted(db, scope, counts, period, by_tags)


def reweighted(
    db: Database, scope: Scope, counts: list[Count], period: int | None, by_tags: bool = False
) -> list[Count]:
    if not (strata := _paced_strata(db, scope)):
        return counts
    keys = Count._fields.index("n")
    sums: dict[tuple[object, ...], list[float]] = {}
    for count in counts:
        sums[count[:keys]] = _added(sums.get(count[:keys]), count[keys:])  # type: ignore[arg-type]
    conditions, names = conditions_of(scope)
    selected, groups = _grouping(period, tags_of(db, scope) if by_tags else None, _GROUPS)
    for rows, parameters in _banded(db, scope):
        sql = (
            f"SELECT {selected}, 0, {_CORRECTIONS} FROM {rows}"
            f" AND start = paced_hour AND factor IS NOT NULL AND {conditions} GROUP BY {groups}"
        )
        for row in db.query(sql, [*strata, *parameters, *names]):
            if row[:keys] in sums:
                sums[row[:keys]] = _added(sums[row[:keys]], row[keys:])
    return [Count._make((*key, *values)) for key, values in sums.items()]


def weight_factors(db: Database, scope: Scope) -> dict[tuple[int, int], float]:
    """By hour and band, what `reweighted` multiplies an outcome's weight by."""
    if not (strata := _paced_strata(db, scope)):
        return {}
    sql = f"SELECT paced_hour, paced_band, factor FROM {_PACED_STRATA} WHERE factor IS NOT NULL"
    return {(hour, band): factor for hour, band, factor in db.query(sql, strata)}


def count_gaps(
    db: Database, scope: Scope, *, period: int | None = None, by_tags: bool = False
) -> list[Gap]:
    """A stratum counts whole if the scope's times touch it."""
    if not _has_stream(scope):
        return []
    gaps = _waiting(db, scope, period, by_tags)
    if strata := _paced_strata(db, scope):
        models, names = narrowed(replace(scope, tag=None))
        # The strata count each tag alone, so one tag's rows cannot be broken down by another.
        tags = "tag != ''" if by_tags and scope.tag is None else "tag = ?"
        names += [as_key(scope.tag or "")] * tags.count("?")
        selected, groups = _grouping(period, "tag" if by_tags else None, "model")
        rows = db.query(
            f"SELECT {selected}, {_GAP_SUMS} FROM strata JOIN {_PACED_STRATA}"
            f" ON start = paced_hour AND band = paced_band WHERE {_VERSION}"
            f" AND last_ts >= ? AND first_ts < ?{models} AND {tags} GROUP BY {groups}",
            [*strata, *strata[:2], scope.since, scope.until, *names],
        )
        gaps += [Gap(start, (tag,) * by_tags, model, 0, *sums) for start, tag, model, *sums in rows]
    return gaps


def count_buckets(db: Database, scope: Scope) -> dict[str, int]:
    """What became of the rows that the daemon read. Empty for one model or tag."""
    if not _has_stream(scope) or (scope.model, scope.tag) != (None, None):
        return {}
    sql = (
        f"SELECT bucket, CAST(SUM(n) AS BIGINT) FROM stream_counts WHERE {_VERSION}"
        " AND last_ts >= ? AND first_ts < ? GROUP BY bucket"
    )
    return dict(db.query(sql, [scope.evaluator, scope.eval_ver, scope.since, scope.until]))


def count_waiting(db: Database, scope: Scope) -> int:
    sql = f"SELECT COUNT(*) FROM {_QUEUED}"
    return int(db.query(sql, [scope.evaluator, scope.eval_ver, scope.since, scope.until])[0][0])


def _has_stream(scope: Scope) -> bool:
    return scope.external_metric is None and scope.sample is None


def _paced_strata(db: Database, scope: Scope) -> list[object]:
    """The parameters of `_PACED_STRATA`, or none if nothing in the scope was paced."""
    if not _has_stream(scope):
        return []
    version = scope.evaluator, scope.eval_ver
    paced = f"FROM strata WHERE paced > 0 AND {_VERSION} AND start > ? AND start < ?"
    ((first, last),) = db.query(
        f"SELECT (SELECT MIN(start) {paced}), (SELECT MAX(start) {paced})",
        [*version, floor(scope.since) - HOUR, ceil(scope.until)] * 2,
    )
    return [] if first is None else [*version, first, last]


def _banded(db: Database, scope: Scope) -> Iterator[tuple[str, list[object]]]:
    """Whole hours come from the rollups, and the rest from the outcomes."""
    outcomes = (
        f"{BANDED_ROWS} CROSS JOIN {_PACED_STRATA}"
        " WHERE band = paced_band AND seq > ? AND seq <= ? AND ts >= ? AND ts < ?"
    )
    if scope.by_facets:  # no rollup has them
        yield outcomes, [0, last_seq(db), scope.since, scope.until]
        return
    begin, end = ceil(scope.since / HOUR) * HOUR, floor(scope.until / HOUR) * HOUR
    # With the CROSS JOINs and the `+ 0`, SQLite looks each row up by its hour, and scans no range.
    rows = "tallies WHERE grain = 'band' || paced_band AND paced_hour + 0 BETWEEN ? AND ?"
    yield f"{_PACED_STRATA} CROSS JOIN {rows}", [begin, end - HOUR]
    yield outcomes, [rollup_watermark(db), last_seq(db), scope.since, scope.until]
    for hour in {floor(time / HOUR) * HOUR for time in (scope.since, scope.until) if time % HOUR}:
        ((first, last),) = db.query(
            "SELECT MIN(first_seq), MAX(last_seq) FROM tallies"
            f" WHERE grain = 'hour' AND {_VERSION} AND start = ?",
            [scope.evaluator, scope.eval_ver, hour],
        )
        if first is not None:
            yield outcomes, [first - 1, last, max(scope.since, hour), min(scope.until, hour + HOUR)]


def _waiting(db: Database, scope: Scope, period: int | None, by_tags: bool) -> list[Gap]:
    conditions, names = narrowed(scope)
    selected, groups = _grouping(period, "tags" if by_tags else None, "model")
    rows = db.query(
        f"SELECT {selected}, SUM(1 / inclusion_p) FROM ("
        "SELECT CAST(ts AS BIGINT) AS start, model, tags, inclusion_p"
        f" FROM {_QUEUED}{conditions}) AS waiting GROUP BY {groups}",
        [scope.evaluator, scope.eval_ver, scope.since, scope.until, *names],
    )
    return [Gap(start, tags_from(tags), model, weight) for start, tags, model, weight in rows]


def _grouping(period: int | None, tags: str | None, columns: str) -> tuple[str, str]:
    """What to select, and what to group by."""
    selected = [start_of(period) if period else "0", tags or "''", columns]
    return ", ".join(selected), ", ".join([*["1"] * bool(period), *["2"] * bool(tags), columns])


def _added(sums: Sequence[float] | None, more: Sequence[float]) -> list[float]:
    return [a + b for a, b in zip(sums, more, strict=True)] if sums else list(more)
