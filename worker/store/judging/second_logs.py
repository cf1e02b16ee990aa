"""What the store keeps of a call's second log, where that has no outcome of its own."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from venire.store.db.database import Database, Row
from venire.store.db.text import as_key
from venire.store.judging.identity import all_with


class CallLog(NamedTuple):
    """One log of a call that has a response id or a span id."""

    req_id: str
    response_id: str | None
    span_id: str | None
    trace_id: str | None
    answer_hash: int
    draw: float


def save_other_names(db: Database, repeats: Sequence[CallLog]) -> None:
    """Make the ids of these logs names for their calls' outcomes."""
    rows = {
        (request, as_key(name))
        for log, (request, *known) in _copies(db, repeats, "req_id, response_id, span_id, trace_id")
        for name in log[:4]
        if name and as_key(name) not in known
    }
    db.insert("INSERT INTO other_names VALUES {values} ON CONFLICT DO NOTHING", list(rows))


def drawn_otherwise(db: Database, evaluator: str, logs: Sequence[CallLog]) -> list[Row]:
    """The (request, draw) of those that some run has read under another draw."""
    is_noted = "EXISTS (SELECT 1 FROM unsampled WHERE unsampled.request = outcomes.request)"
    copies = _copies(db, logs, f"evaluator, draw, {is_noted}")
    return [
        (request, log.draw)
        for log, (request, its_evaluator, draw, noted) in copies
        if its_evaluator == evaluator and (noted or draw not in (None, log.draw))
    ]


def save_unsampled(db: Database, rows: Iterable[Row]) -> None:
    """Each row is a request, an evaluator, a run and a draw."""
    distinct = {row[:3]: row for row in rows}
    sql = "INSERT INTO unsampled VALUES {values} ON CONFLICT DO NOTHING"
    db.insert(sql, list(distinct.values()))


def forget_without_outcomes(db: Database, requests: Sequence[object]) -> None:
    for table in ("other_names", "unsampled"):
        has_outcome = f"EXISTS (SELECT 1 FROM outcomes WHERE outcomes.request = {table}.request)"
        db.each(f"DELETE FROM {table} WHERE NOT {has_outcome} AND request", requests)


def _copies(db: Database, logs: Sequence[CallLog], columns: str) -> Iterator[tuple[CallLog, Row]]:
    """Each log with the `request` and `columns` of each outcome of its call."""
    for column in ("response_id", "span_id"):
        by_key: defaultdict[Row, list[CallLog]] = defaultdict(list)
        for log in logs:
            if name := getattr(log, column):
                by_key[as_key(name), log.answer_hash].append(log)
        pair = f"{column}, answer_hash"
        for row in all_with(db, f"{pair}, trace_id, request, {columns}", pair, by_key):
            for log in by_key[row[:2]]:
                if column == "response_id" or not log.trace_id or row[2] in (None, log.trace_id):
                    yield log, row[3:]
