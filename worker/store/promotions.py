"""Where human labels have validated a judge."""

from venire.store.database import Database

# The models named in the judge's replies, and the model whose answers it judged.
Promoted = frozenset[tuple[str | None, str | None]]


def promoted_segments(db: Database, evaluator: str, version: str) -> Promoted:
    sql = "SELECT judge_model, model FROM promotions WHERE evaluator = ? AND eval_ver = ?"
    return frozenset(db.query(sql, [evaluator, version]))
