"""Reads a store into lines, a page at a time."""

import math
from collections.abc import Iterator, Sequence

import msgspec

from venire.judges import Record
from venire.store.admin.transfer.lines import ROWS, BodyLine, Line, OutcomeLine, VoteLine
from venire.store.db.database import Database, Row, placeholders
from venire.store.judging.outcomes import COLUMNS, outcome_from
from venire.store.judging.votes import vote_from

_PAGE = 2000


def export_lines(db: Database, *, reasons: bool = True, bodies: bool = False) -> Iterator[Line]:
    """One reading transaction around this makes the lines a snapshot."""
    for kind, (table, key_length) in ROWS.items():
        fields = kind.__struct_fields__
        yield from (kind(*row) for row in _rows(db, table, fields, key_length))
    columns = ("vote_key", "vote", "reason", "content_hash", "bought_at", "failed_at_limit")
    since = db.text_since if reasons else math.inf
    for key, vote, reason, content_hash, at, limit in _rows(db, "votes", columns, 1):
        quoted = reason if at >= since else None
        yield VoteLine(key.hex(), vote_from(vote, quoted), content_hash, at, limit)
    for row in _rows(db, "outcomes", ("seq", COLUMNS), 1):
        yield OutcomeLine(outcome_from(row[1:], since), row[-1])
    if bodies:
        body = ("req_id", "content_hash", "whole", "captured_at", "record")
        for _, content_hash, whole, at, record in _rows(db, "bodies", body, 2, page=50):
            if at >= db.text_since:
                yield BodyLine(msgspec.json.decode(record, type=Record), content_hash, whole, at)


def unfinished_work(db: Database) -> dict[str, int]:
    tables = {"queued requests": "queued_records", "open batches": "batches"}
    counts = {name: db.query(f"SELECT COUNT(*) FROM {t}")[0][0] for name, t in tables.items()}
    return {name: count for name, count in counts.items() if count}


def _rows(
    db: Database, table: str, columns: Sequence[str], key_length: int, page: int = _PAGE
) -> Iterator[Row]:
    key = ", ".join(columns[:key_length])
    sql = f"SELECT {', '.join(columns)} FROM {table} {{}} ORDER BY {key} LIMIT {page}"
    following = sql.format(f"WHERE ({key}) > {placeholders(key_length)}")
    rows = db.query(sql.format(""))
    while rows:
        yield from rows
        rows = db.query(following, rows[-1][:key_length])
