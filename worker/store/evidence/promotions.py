"""What human labels have shown of a judge: its promotions, validations and calibrations."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from venire.store.db.counters import next_numbers
from venire.store.db.database import Database

# The models named in the judge's replies, and the model whose answers it judged.
Promoted = frozenset[tuple[str | None, str | None]]
Version = tuple[str, str]  # an evaluator and its `eval_ver`

_OF_VERSION = "evaluator = ? AND eval_ver = ?"


class StoredPromotion(NamedTuple):
    judge_model: str | None
    model: str | None
    kappa_floor: float
    revision: int
    outcome_seq: int
    withdrawn: int


class StoredValidation(NamedTuple):
    seq: int
    validated_at: float
    revision: int
    settings: str
    result: str  # JSON, as `validate --json` has it, less the disputed rows


def promoted_segments(db: Database, evaluator: str, version: str) -> Promoted:
    return promoted_segments_later(db, evaluator, version)()


def promoted_segments_later(db: Database, evaluator: str, version: str) -> Callable[[], Promoted]:
    sql = f"SELECT judge_model, model FROM promotions WHERE {_OF_VERSION} AND withdrawn = 0"
    rows = db.query_later(sql, [evaluator, version])
    return lambda: frozenset(rows())


def promoted_external(db: Database, evaluator: str, version: str, metric: str) -> Promoted:
    return promoted_segments(db, *external_key(evaluator, version, metric))


def external_key(evaluator: str, version: str, metric: str) -> Version:
    """One version of an external producer may send several metrics. Each is validated alone."""
    return evaluator, f"{version}\t{metric}"


def stored_promotions(db: Database, version: Version) -> list[StoredPromotion]:
    sql = f"SELECT {', '.join(StoredPromotion._fields)} FROM promotions WHERE {_OF_VERSION}"
    return list(map(StoredPromotion._make, db.query(sql, version)))


def replace_promotions(db: Database, version: Version, new: Sequence[StoredPromotion]) -> None:
    db.execute(f"DELETE FROM promotions WHERE {_OF_VERSION}", version)
    db.insert("INSERT INTO promotions VALUES {values}", [(*version, *each) for each in new])


def stored_attempts(db: Database, metric: str) -> dict[Version, int]:
    sql = "SELECT evaluator, eval_ver, attempt FROM attempts WHERE metric = ?"
    return {(row[0], row[1]): row[2] for row in db.query(sql, [metric])}


def save_attempts(db: Database, metric: str, attempts: Mapping[Version, int]) -> None:
    rows = [(metric, *version, attempt) for version, attempt in attempts.items()]
    db.insert("INSERT INTO attempts VALUES {values} ON CONFLICT DO NOTHING", rows)


def validations(db: Database, version: Version, most: int = 1) -> list[StoredValidation]:
    """The newest first."""
    sql = f"SELECT {', '.join(StoredValidation._fields)} FROM validations WHERE {_OF_VERSION}"
    rows = db.query(f"{sql} ORDER BY seq DESC LIMIT ?", [*version, most])
    return list(map(StoredValidation._make, rows))


def save_validation(
    db: Database, version: Version, revision: int, settings: str, result: str
) -> None:
    """A result equal to the latest one replaces it."""
    for last in validations(db, version):
        if (last.settings, last.result) == (settings, result):
            db.execute("DELETE FROM validations WHERE seq = ?", [last.seq])
    (seq,) = next_numbers(db, "validations", 1)
    row = (seq, db.now, *version, revision, settings, result)
    db.insert("INSERT INTO validations VALUES {values}", [row])


def stored_fits(db: Database, evaluator: str, version: str) -> dict[str, str]:
    """The latest calibration, as JSON, by the model whose answers were judged."""
    sql = f"SELECT model, fit FROM calibrations WHERE {_OF_VERSION}"
    return dict(db.query(sql, [evaluator, version]))


def replace_fits(db: Database, evaluator: str, version: str, fits: Mapping[str, str]) -> None:
    db.defer(f"DELETE FROM calibrations WHERE {_OF_VERSION}", [evaluator, version])
    rows = [(evaluator, version, model, fit) for model, fit in fits.items()]
    db.insert("INSERT INTO calibrations VALUES {values}", rows)
