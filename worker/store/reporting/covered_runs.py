"""The runs that a figure covers, their rows, and those that it lacks."""

from collections.abc import Iterable
from typing import NamedTuple

from venire.store.db.database import Database
from venire.store.judging.rollups import EVER, INCLUSION, STANDS, rollup_watermark, shaped
from venire.store.judging.runs import (
    POOLED,
    Sample,
    StoredRun,
    covered_rows,
    load_run,
    rows_of,
    run_rows,
    runs_where,
    sampled_rows,
)
from venire.store.reporting.counts import Count, Scope, count_rows, narrowed, seq_bounds

NOT_REACHED = "not_reached"

# The rollups rule most runs out unread. One with no outcome yet goes by when it began.
_WITHIN = """ AND CASE WHEN last_seq = 0
    THEN (SELECT started_at >= ? AND started_at < ? FROM runs WHERE number = samples.run)
    WHEN complete = 0 OR settled = 0 OR last_seq > ? OR (last_seq >= ? AND first_seq <= ?) THEN (
        SELECT TRUE FROM outcomes
        WHERE seq BETWEEN first_seq AND last_seq AND outcomes.run = samples.run
            AND outcomes.evaluator = samples.evaluator AND ts >= ? AND ts < ? {} LIMIT 1
    ) END"""


def covered_runs(db: Database, scope: Scope) -> list[StoredRun]:
    """Oldest first."""
    if scope.external_metric is not None:
        return []
    if scope.sample:
        return [load_run(db, scope.sample.run)]
    sql, values = POOLED, list[object]([scope.evaluator, scope.eval_ver])
    only, names = narrowed(scope)
    if only or (scope.since, scope.until) != (-EVER, EVER):
        first, last = seq_bounds(db, scope)
        times = scope.since, scope.until
        sql += _WITHIN.format(only)
        values += [*times, rollup_watermark(db), first or 0, last or 0, *times, *names]
    return runs_where(db, f"number IN ({sql})", *values)


def count_unseen(
    db: Database,
    scope: Scope,
    runs: Iterable[StoredRun],
    *,
    period: int | None = None,
    by_tags: bool = False,
) -> list[Count]:
    """What to add to `count_outcomes` so that no outcome stands for a row that was not reached.

    Those rows are known only by their number, so they are spread as their run's outcomes are.
    Each count has an `n` of 0, since it only moves weight.
    """

    def count(where: str, chance: str = "inclusion_p") -> list[Count]:
        return count_rows(db, scope, f"({shaped(where, chance)}) AS some_rows", period, by_tags)

    unseen: list[Count] = []
    for run in runs:
        sample = run.samples[scope.evaluator]
        if sample.finished:
            continue
        if scope.sample:
            weighed = count_rows(db, scope, run_rows(sample), period, by_tags)
            as_sampled = count(rows_of(sample), "sampled_p")
        else:
            standing = f"{covered_rows(sample)} AND {STANDS}"
            weighed = count(standing, INCLUSION)
            chance = f"(CASE WHEN {INCLUSION} > sampled_p THEN {INCLUSION} ELSE sampled_p END)"
            as_sampled = count(standing, chance)
        unseen += [it._replace(w=-it.w) for it in weighed] + as_sampled
        if left := sample.left * (1 if scope.sample else _own_share(run, sample)):
            spread = count(rows_of(sample))
            if not (sample.done or period or by_tags):
                spread = [Count(0, "", "", "", "", -1, -1, "", "", 0, 1, *[0.0] * 6)]
            each = left / sample.rate / max(sample.done, 1)
            unseen += [it._replace(status=NOT_REACHED, passed=-1, w=it.n * each) for it in spread]
    return [it._replace(n=0) for it in unseen]


def _own_share(run: StoredRun, sample: Sample) -> float:
    """Of its input, the share that no other run of the same rows stands for."""
    earlier = end = 0
    for first, last in sample.counted_earlier:  # in order, and they may overlap
        earlier += max(0, last - max(first, end))
        end = max(end, last)
    return max(0.0, 1 - earlier / max(1, run.counts.read + run.counts.unreadable))


class ComparedRow(NamedTuple):
    seq: int
    req_id: str
    case_id: str | None
    prompt_hash: int
    question_hash: int | None
    content_hash: str
    draw: float
    status: str
    cause: str | None
    passed: int | None
    basis: str
    winner: str | None  # or a category


def compared_rows(db: Database, sample: Sample) -> list[ComparedRow]:
    """In the order of the input."""
    sql = f"SELECT {', '.join(ComparedRow._fields)} FROM outcomes WHERE {sampled_rows(sample)}"
    return list(map(ComparedRow._make, db.query(f"{sql} ORDER BY position")))
