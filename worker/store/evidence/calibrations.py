"""The latest calibration of each judge version, as JSON, by the model whose answers it judged."""

from collections.abc import Mapping

from venire.store.db.database import Database

_WHOSE = "WHERE evaluator = ? AND eval_ver = ?"


def stored_fits(db: Database, evaluator: str, version: str) -> dict[str, str]:
    return dict(db.query(f"SELECT model, fit FROM calibrations {_WHOSE}", [evaluator, version]))


def replace_fits(db: Database, evaluator: str, version: str, fits: Mapping[str, str]) -> None:
    db.defer(f"DELETE FROM calibrations {_WHOSE}", [evaluator, version])
    rows = [(evaluator, version, model, fit) for model, fit in fits.items()]
    db.insert("INSERT INTO calibrations VALUES {values}", rows)
