"""Rollups: sums over the outcomes by hour, day and tags, so that no report reads every outcome.

The table `tallies` sums the standing outcomes up to the watermark in `tallied`; readers add
`UNROLLED_ROWS`. Code that deletes an outcome, or changes a summed column or its standing, must do
so through this module.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from venire.store.db.database import Database

HOUR, DAY = 3600, 86_400
EVER = DAY * 10**7  # further from the epoch than any date
STEP = 4096  # outcomes between two runs of `roll_up`
LONG_TAGS = "*"  # stands in for a list that is too long for a key
BEFORE_STRATA = "before_strata"  # a counter: no stratum counts the outcomes up to this `seq`


def _floor(number: str) -> str:
    """A cast rounds in PostgreSQL and truncates in SQLite."""
    whole = f"CAST({number} AS BIGINT)"
    return f"({whole} - CASE WHEN {whole} > {number} THEN 1 ELSE 0 END)"


def start_of(period: int) -> str:
    return f"((start + {EVER}) / {period} * {period} - {EVER})"


# Each column of a rollup, as an expression over one outcome.
KEYS = {
    "evaluator": "evaluator",
    "eval_ver": "eval_ver",
    "start": f"({_floor('ts')} + {EVER}) / {HOUR} * {HOUR} - {EVER}",
    "metric": "metric",
    "outside": "CASE WHEN source = 'venire' THEN 0 ELSE 1 END",
    "model": "COALESCE(model, '')",
    "tags": "COALESCE(tags, '')",
    "status": "status",
    "cause": "COALESCE(SUBSTR(cause, 1, 40), '')",  # free text, if it is external
    "passed": "COALESCE(passed, -1)",
    "tenth": f"CASE WHEN value BETWEEN 0 AND 1 THEN {_floor('value * 10')} ELSE -1 END",
    "winner": "COALESCE(winner, '')",
    "basis": "basis",
    "flipped": "CASE WHEN REPLACE(flags, 'flipped', '') != flags THEN 1 ELSE 0 END",
}
_VALUE = "CASE WHEN value BETWEEN 0 AND 1 THEN value ELSE 0 END / inclusion_p"
SUMS = {
    "n": "1",
    "w": "1 / inclusion_p",
    "ww": "1 / (inclusion_p * inclusion_p)",
    "wv": _VALUE,
    "wwv": f"{_VALUE} / inclusion_p",
    "wwvv": f"({_VALUE}) * ({_VALUE})",
    "ws": "COALESCE(score, 0) / inclusion_p",
}

# While a run is unsettled, its rows' weights follow its progress, and no rollup holds them.
_OF_OPEN_RUN = (
    "FROM samples WHERE samples.run = open_run AND samples.evaluator = outcomes.evaluator"
)
_ROLLED = "standing = 1 AND open_run IS NULL"
# Whether pooled figures count an outcome, and its chance in them.
STANDS = f"(standing > 0 AND (standing = 1 OR draw < (SELECT covers {_OF_OPEN_RUN})))"
INCLUSION = f"""(CASE WHEN open_run IS NULL THEN inclusion_p ELSE (
    SELECT CASE WHEN (standing = 1 AND covers > inclusion_p)
        OR (standing = 2 AND draw < covers AND covers < inclusion_p)
    THEN covers ELSE inclusion_p END {_OF_OPEN_RUN}
) END)"""


def shaped(where: str, inclusion: str = "inclusion_p", more: str = "") -> str:
    """A query for some outcomes, each in the shape of a rollup."""
    each = ", ".join(f"{expression} AS {name}" for name, expression in (KEYS | SUMS).items())
    each = each.replace("inclusion_p", inclusion)
    own = "seq, ts, judged_at, facets, length, run, position"
    return f"SELECT {each}, {own}{more} FROM outcomes WHERE {where}"


_AFTER_WATERMARK = "seq > (SELECT seq FROM tallied) AND seq <= (SELECT MAX(seq) FROM outcomes)"
# The standing outcomes: all, those that rollups take, and those that no rollup holds as yet.
STANDING_ROWS = f"({shaped(STANDS, INCLUSION)}) AS outcome_rows"
OUTCOME_ROWS = f"({shaped(_ROLLED)}) AS outcome_rows"
UNROLLED_ROWS = f"""(
    {shaped(f"{_ROLLED} AND {_AFTER_WATERMARK}")}
    UNION ALL {shaped(f"open_run > 0 AND {STANDS}", INCLUSION)}
) AS outcome_rows"""

# The daemon's outcomes are also summed by band of chances, each four times the next: see `strata`.
_BAND_LIMITS = [4.0**-power for power in range(10)]
BAND = f"""CASE WHEN run = 0 AND inclusion_p < 1 AND seq > (
    SELECT COALESCE(MAX(value), 0) FROM counters WHERE name = '{BEFORE_STRATA}'
) THEN {" + ".join(f"CASE WHEN inclusion_p < {it!r} THEN 1 ELSE 0 END" for it in _BAND_LIMITS)}
ELSE 0 END"""
BANDED_ROWS = f"({shaped(_ROLLED, more=f', {BAND} AS band')}) AS outcome_rows"


def band_of(chance: float) -> int:
    return sum([chance < limit for limit in _BAND_LIMITS])


_KEYS_BY_GRAIN = dict(zip(KEYS, KEYS, strict=True)) | {
    "start": f"CASE WHEN grain IN ('hour', 'band') THEN start ELSE {start_of(DAY)} END",
    "tags": "CASE WHEN grain IN ('hour', 'day') THEN ''"
    " WHEN LENGTH(evaluator || eval_ver || metric || model || tags) < 600 THEN tags"
    f" ELSE '{LONG_TAGS}' END",
}
_APPLY = f"""
    INSERT INTO tallies (grain, {", ".join([*KEYS, *SUMS])}, first_seq, last_seq)
    SELECT CASE WHEN grain = 'band' THEN grain || band ELSE grain END,
        {", ".join(_KEYS_BY_GRAIN.values())},
        {", ".join(f"{{sign}}SUM({name})" for name in SUMS)}, MIN(first_seq), MAX(last_seq)
    FROM (
        SELECT {", ".join(f"{expression} AS {name}" for name, expression in KEYS.items())},
            {BAND} AS band,
            {", ".join(f"SUM({expression}) AS {name}" for name, expression in SUMS.items())},
            MIN(seq) AS first_seq, MAX(seq) AS last_seq
        FROM outcomes WHERE {{where}} AND {_ROLLED}
        GROUP BY {", ".join(str(index + 1) for index in range(len(KEYS) + 1))}
    ) AS alike
    CROSS JOIN (
        SELECT 'hour' AS grain UNION ALL SELECT 'day'
        UNION ALL SELECT 'tags' UNION ALL SELECT 'band'
    ) AS grains
    WHERE (grain != 'tags' OR tags != '') AND (grain != 'band' OR band > 0)
    GROUP BY {", ".join(str(index + 1) for index in range(len(KEYS) + 1))}
    ON CONFLICT (grain, {", ".join(KEYS)}) DO UPDATE SET
        {", ".join(f"{name} = tallies.{name} + excluded.{name}" for name in SUMS)},
        last_seq = CASE WHEN excluded.last_seq > tallies.last_seq
            THEN excluded.last_seq ELSE tallies.last_seq END,
        first_seq = CASE WHEN excluded.first_seq < tallies.first_seq
            THEN excluded.first_seq ELSE tallies.first_seq END
"""


def rollup_watermark(db: Database) -> int:
    return int(db.query("SELECT seq FROM tallied")[0][0])


def last_seq(db: Database) -> int:
    return int(db.query("SELECT MAX(seq) FROM outcomes")[0][0] or 0)


def roll_up(db: Database) -> None:
    """Sum the outcomes after the watermark, and move it to the latest."""
    watermark, last = rollup_watermark(db), last_seq(db)
    if last > watermark:
        _apply(db, "+", "seq > ? AND seq <= ?", [watermark, last])
        db.defer("UPDATE tallied SET seq = ?", [last])


def roll_up_if_due(db: Database, new: range) -> None:
    """`new` are the numbers of the outcomes just written."""
    if new[-1] // STEP > (new[0] - 1) // STEP:
        roll_up(db)


def delete_outcomes(db: Database, where: str, parameters: Sequence[object] = ()) -> int:
    _apply_up_to_watermark(db, "-", where, parameters)
    _drop_empty(db)
    return db.execute(f"DELETE FROM outcomes WHERE {where}", parameters)


def delete_by_seq(db: Database, seqs: Sequence[object]) -> int:
    return sum(delete_outcomes(db, f"seq {among}", part) for among, part in db.among(seqs))


@contextmanager
def recounted(db: Database, seqs: Sequence[int]) -> Iterator[None]:
    """Keep the sums right across a change to these outcomes. One with a new `seq` counts as new."""
    parts = list(db.among(seqs)) if seqs else []
    for among, part in parts:
        _apply_up_to_watermark(db, "-", f"seq {among}", part)
    yield
    for among, part in parts:
        _apply_up_to_watermark(db, "+", f"seq {among}", part)
    if parts:
        _drop_empty(db)


@contextmanager
def recounted_where(db: Database, where: str) -> Iterator[None]:
    """`recounted` for the outcomes that meet a condition, before the change and after it."""
    _apply_up_to_watermark(db, "-", where, ())
    yield
    _apply_up_to_watermark(db, "+", where, ())
    _drop_empty(db)


def _apply_up_to_watermark(
    db: Database, sign: str, where: str, parameters: Sequence[object]
) -> None:
    # The unary plus stops the planner from preferring the index on `seq` to the caller's.
    _apply(db, sign, f"({where}) AND +seq <= ?", [*parameters, rollup_watermark(db)])


def _apply(db: Database, sign: str, where: str, parameters: Sequence[object]) -> None:
    db.defer(_APPLY.format(sign=sign, where=where), parameters)


def _drop_empty(db: Database) -> None:
    db.defer("DELETE FROM tallies WHERE n = 0")
