"""Keeps labels with a request whose id or text is now read differently."""

from collections.abc import Iterable

from venire.store.db.database import Database

Text = tuple[str, str]  # an id and a content hash

_IS = "metric = ? AND req_id = ? AND content_hash = ?"


def move_labels(db: Database, metric: str, moves: Iterable[tuple[Text, Text]]) -> None:
    """From the first text of each pair to the second, unless that has labels of its own.

    No label changes what it says, so the gold set keeps its revision.
    """
    for old, new in moves:
        for table in ("labels", "picks") if old != new else ():
            db.defer(
                f"UPDATE {table} SET req_id = ?, content_hash = ?"
                f" WHERE {_IS} AND NOT EXISTS (SELECT 1 FROM {table} WHERE {_IS})",
                [*new, metric, *old, metric, *new],
            )
