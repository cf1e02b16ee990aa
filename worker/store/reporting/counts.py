"""Counts of outcomes in any span of time, from the rollups plus the outcomes after them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil, floor
from typing import NamedTuple

from venire.model_names import names_of
from venire.store.db.database import Database, Row, placeholders
from venire.store.db.text import as_json, as_key
from venire.store.judging.facets import visible_facets
from venire.store.judging.rollups import (
    DAY,
    EVER,
    HOUR,
    INCLUSION,
    LONG_TAGS,
    OUTCOME_ROWS,
    STANDING_ROWS,
    STANDS,
    SUMS,
    UNROLLED_ROWS,
    start_of,
)
from venire.store.judging.runs import Sample, covered_rows, own_inclusion, run_rows


@dataclass(frozen=True, slots=True)
class Scope:
    """Some outcomes of one version of one evaluator. Times are those of the requests."""

    evaluator: str
    eval_ver: str
    external_metric: str | None = None  # set where another producer sent the outcomes
    since: float = -EVER
    until: float = EVER  # itself excluded
    model: str | None = None  # '' for the rows that name none
    tag: str | None = None
    other_names: tuple[str, ...] = ()  # that `model` was logged under: see `with_other_names`
    sample: Sample | None = None  # one run's own outcomes, in place of those that stand
    by_facets: bool = False  # counts by tags hold the outcomes' facets instead


class Count(NamedTuple):
    """Sums over one group of outcomes. w is 1 / inclusion_p, v the value and s the score."""

    start: int  # of the period, if one was asked for
    tags: str  # as JSON, if they were asked for
    model: str
    status: str
    cause: str
    passed: int  # -1 without a verdict of pass or fail
    tenth: int  # the value's first decimal, 0 to 10; -1 without a value
    winner: str
    basis: str
    flipped: int
    n: int
    w: float
    ww: float
    wv: float
    wwv: float
    wwvv: float
    ws: float


class StoredVersion(NamedTuple):
    evaluator: str
    eval_ver: str
    metric: str
    outside: bool
    outcomes: int


class _Source(NamedTuple):
    rows: str  # a table and its conditions
    parameters: Sequence[object]


_GROUP_COLUMNS = "model, status, cause, passed, tenth, winner, basis, flipped"
_SUMMED = ", ".join(f"SUM({name})" for name in SUMS).replace("SUM(n)", "CAST(SUM(n) AS BIGINT)")
_HOURLY = _Source("tallies WHERE grain = 'hour'", [])
_UNROLLED = _Source(f"{UNROLLED_ROWS} WHERE TRUE", [])
_SPANS = {"day": DAY, "tags": DAY, "hour": HOUR}


def count_outcomes(
    db: Database, scope: Scope, *, period: int | None = None, by_tags: bool = False
) -> list[Count]:
    """`period` is `HOUR` or `DAY`. Several counts may be of one group: add them up."""
    if scope.sample:
        return count_rows(db, scope, run_rows(scope.sample), period, by_tags)
    if scope.by_facets:  # no rollup has them
        return count_rows(db, scope, STANDING_ROWS, period, by_tags)
    grains = ["hour"] if period == HOUR else ["day", "hour"]
    if by_tags or scope.tag is not None:
        grains = [] if period == HOUR or _has_long_tags(db, scope) else ["tags"]
    sources = [*_rolled_up(db, scope, grains), _within(scope, UNROLLED_ROWS)]
    return _count(db, scope, sources, period, by_tags)


def count_rows(
    db: Database, scope: Scope, rows: str, period: int | None, by_tags: bool
) -> list[Count]:
    """`rows` is shaped like `OUTCOME_ROWS`."""
    return _count(db, scope, [_within(scope, rows)], period, by_tags)


def with_other_names(db: Database, scope: Scope) -> Scope:
    """Widen a scope's model to its routes and snapshots."""
    if not scope.model:
        return scope
    logged = {count.model for count in count_outcomes(db, replace(scope, model=None, tag=None))}
    # A model that pacing left out has no outcome.
    sql = "SELECT DISTINCT model FROM strata WHERE evaluator = ? AND eval_ver = ? AND tag = ''"
    logged.update(model for (model,) in db.query(sql, [scope.evaluator, scope.eval_ver]))
    return replace(scope, other_names=tuple(it for it in logged if scope.model in names_of(it)))


def count_hours(db: Database, scope: Scope, hours: Sequence[int]) -> list[Count]:
    """By hour, for only these. The scope's times and tag must be unset."""
    sources = [
        _Source(f"{rows} AND start {among}", [*parameters, *part])
        for rows, parameters in (_HOURLY, _within(scope, UNROLLED_ROWS))
        for among, part in db.among(hours)
    ]
    return _count(db, scope, sources, HOUR, False)


def latest_hour(db: Database, scope: Scope) -> int | None:
    """The start of the last hour before `scope.until` that has a verdict."""
    conditions, names = conditions_of(scope)
    found = [
        start
        for rows, parameters in (_HOURLY, _UNROLLED)
        for (start,) in db.query(
            f"SELECT start FROM {rows} AND {conditions} AND start < ? AND status = 'scored'"
            " ORDER BY start DESC LIMIT 1",
            [*parameters, *names, ceil(scope.until)],
        )
    ]
    return max(found, default=None)


def stored_versions(db: Database) -> list[StoredVersion]:
    """Every evaluator's versions, the one that was judged last coming last."""
    names = "evaluator, eval_ver, metric, outside"
    rows = db.query(
        f"SELECT {names}, CAST(SUM(n) AS BIGINT) FROM ("
        f"SELECT {names}, n, last_seq FROM tallies WHERE grain = 'day'"
        f" UNION ALL SELECT {names}, n, seq FROM {_UNROLLED.rows}"
        f") AS every GROUP BY {names} ORDER BY MAX(last_seq)",
    )
    return [
        StoredVersion(name, version, metric, bool(out), n) for name, version, metric, out, n in rows
    ]


def judging_times(db: Database, scope: Scope) -> dict[str, tuple[float, ...]]:
    """When each version of the scope's evaluator judged first and last."""
    conditions, names = conditions_of(scope)
    conditions, names = conditions.replace(" AND eval_ver = ?", ""), [names[0], *names[2:]]
    spans = db.query(
        "SELECT eval_ver, MIN(first_seq), MAX(last_seq) FROM ("
        f"SELECT eval_ver, first_seq, last_seq FROM tallies WHERE grain = 'day' AND {conditions}"
        f" UNION ALL SELECT eval_ver, seq, seq FROM {_UNROLLED.rows} AND {conditions}"
        ") AS every GROUP BY eval_ver",
        names * 2,
    )
    sql = (
        "SELECT judged_at FROM outcomes WHERE evaluator = ? AND eval_ver = ?"
        " AND seq BETWEEN ? AND ? ORDER BY seq {} LIMIT 1"
    )
    return {
        span[0]: tuple(
            db.query(sql.format(order), [scope.evaluator, *span])[0][0] for order in ("ASC", "DESC")
        )
        for span in spans
    }


def count_cases(
    db: Database,
    scope: Scope,
    most: int = 2**62,
    *,
    named: bool = False,
    missing_as: bool | None = None,
) -> dict[Row, int]:
    """How many cases have each (tries, passes, weight). A case counts once for each model.

    `named` leaves out the repeats of one id and the calls of one trace, which have no `case`.
    `missing_as` is the verdict to assume for a try that has none.
    """
    if scope.external_metric is not None:  # external outcomes have no `case`
        return {}
    where = "evaluator = ? AND eval_ver = ? AND ts >= ? AND ts < ?"
    values: list[object] = [scope.evaluator, scope.eval_ver, scope.since, scope.until]
    narrower, names = narrowed(scope)
    counted, chance = STANDS, INCLUSION
    if sample := scope.sample:
        counted, chance = covered_rows(sample), own_inclusion(sample)
    passed = "passed" if missing_as is None else f"COALESCE(passed, {int(missing_as)})"
    if not named:  # categories with no pass all count as fails, so a case's tries count as one
        passed = f"COALESCE({passed}, CASE WHEN winner IS NOT NULL THEN 0 END)"
    rated = f"outcomes WHERE {counted} AND {passed} IS NOT NULL AND {where}{narrower}"
    rated += " AND case_id IS NOT NULL" * named
    queries = [
        f"SELECT COUNT(*) AS tries, SUM({passed}) AS passes, MAX(1 / {chance}) AS weight"
        f" FROM {rated} AND cluster IS NOT NULL GROUP BY cluster, model"
    ]
    if sample:  # within one run, a lone row is a case too
        queries.append(f"SELECT 1, {passed}, 1 / {chance} FROM {rated} AND cluster IS NULL")
    rows = db.query(
        "SELECT tries, passes, weight, COUNT(*)"
        f" FROM ({' UNION ALL '.join(queries)} LIMIT ?) AS cases GROUP BY 1, 2, 3",
        [*[*values, *names] * len(queries), most],
    )
    return {row[:3]: row[3] for row in rows}


def tags_of(db: Database, scope: Scope) -> str:
    return f"COALESCE({visible_facets(db)}, '')" if scope.by_facets else "tags"


def seq_bounds(db: Database, scope: Scope) -> Row:
    """The first and last `seq` in the rollups of the scope's hours, whatever their tags."""
    conditions, names = conditions_of(replace(scope, tag=None))
    return db.query(
        "SELECT MIN(first_seq), MAX(last_seq) FROM tallies"
        f" WHERE grain = 'hour' AND start > ? AND start < ? AND {conditions}",
        [floor(scope.since) - HOUR, ceil(scope.until), *names],
    )[0]


def _within(scope: Scope, rows: str) -> _Source:
    return _Source(f"{rows} WHERE ts >= ? AND ts < ?", [scope.since, scope.until])


def _count(
    db: Database, scope: Scope, sources: Sequence[_Source], period: int | None, by_tags: bool
) -> list[Count]:
    conditions, names = conditions_of(scope)
    start, tags = start_of(period) if period else "0", tags_of(db, scope) if by_tags else "''"
    groups = ", ".join([*["1"] * bool(period), *["2"] * by_tags, _GROUP_COLUMNS])
    counts: list[Count] = []
    for rows, parameters in sources:
        sql = (
            f"SELECT {start}, {tags}, {_GROUP_COLUMNS}, {_SUMMED} FROM {rows} AND {conditions}"
            f" GROUP BY {groups}"
        )
        counts += map(Count._make, db.query(sql, [*parameters, *names]))
    return counts


def _rolled_up(db: Database, scope: Scope, grains: Sequence[str]) -> Iterator[_Source]:
    """Whole periods come from the coarsest grain, and the two ends from finer ones."""
    if scope.since >= scope.until:
        return
    if not grains:
        first, last = seq_bounds(db, scope)
        if first is not None:
            rows = f"{OUTCOME_ROWS} WHERE seq >= ? AND seq <= ? AND ts >= ? AND ts < ?"
            yield _Source(rows, [first, last, scope.since, scope.until])
        return
    span = _SPANS[grains[0]]
    begin, end = ceil(scope.since / span) * span, floor(scope.until / span) * span
    if begin >= end:
        yield from _rolled_up(db, scope, grains[1:])
        return
    yield _Source("tallies WHERE grain = ? AND start >= ? AND start < ?", [grains[0], begin, end])
    yield from _rolled_up(db, replace(scope, until=begin), grains[1:])
    yield from _rolled_up(db, replace(scope, since=end), grains[1:])


def _has_long_tags(db: Database, scope: Scope) -> bool:
    conditions, names = conditions_of(replace(scope, tag=None))
    sql = f"SELECT 1 FROM tallies WHERE grain = 'tags' AND tags = ? AND {conditions} LIMIT 1"
    return bool(db.query(sql, [LONG_TAGS, *names]))


def conditions_of(scope: Scope) -> tuple[str, list[object]]:
    narrower, names = narrowed(scope)
    origin = "outside = 0" if scope.external_metric is None else "outside = 1 AND metric = ?"
    metric = [] if scope.external_metric is None else [scope.external_metric]
    where = f"evaluator = ? AND eval_ver = ? AND {origin}{narrower}"
    return where, [scope.evaluator, scope.eval_ver, *metric, *names]


def narrowed(scope: Scope) -> tuple[str, list[object]]:
    where, values = "", list[object]()
    if scope.model is not None:
        values += [as_key(scope.model), *scope.other_names]
        where += f" AND COALESCE(model, '') IN {placeholders(len(values))}"
    if scope.tag is not None:
        # Unlike LIKE, this is case-sensitive in both databases and has no wildcards.
        where += " AND REPLACE(REPLACE(tags, ?, ''), ?, '') != tags"
        quoted = as_json(scope.tag)
        values += [f"[{quoted}", f",{quoted}"]
    return where, values
