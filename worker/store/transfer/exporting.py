"""Reads a store into lines, a page at a time."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from venire.judges import Record
from venire.store.database import Database, Row, placeholders
from venire.store.outcomes import COLUMNS, outcome_from
from venire.store.transfer.lines import ROWS, BodyLine, Line, OutcomeLine, VoteLine
from venire.store.votes import vote_from

_PAGE = 2000


def export_lines(db: Database, *, reasons: bool = True, bodies: bool = False) -> Iterator[Line]:
    """One reading transaction around this makes the lines a snapshot."""
    for kind, (table, key_length) in ROWS.items():
        fields = kind.__struct_fields__
        yield from (kind(*row) for row in _rows(db, table, fields, key_length))
    columns = ("vote_key", "vote", "reason", "content_hash", "bought_at", "failed_at_limit")
    for key, vote, reason, *rest in _rows(db, "votes", columns, 1):
        yield VoteLine(key.hex(), vote_from(vote, reason if reasons else None), *rest)
    for row in _rows(db, "outcomes", ("seq", "judged_at", COLUMNS), 1):
        outcome = outcome_from(row[2:] if reasons else (*row[2:-1], None))
        yield OutcomeLine(outcome if reasons else replace(outcome, reason=None), row[1])
    if bodies:
        body = ("req_id", "content_hash", "whole", "captured_at", "record")
        for _, *rest, record in _rows(db, "bodies", body, 2, page=50):
            yield BodyLine(msgspec.json.decode(record, type=Record), *rest)


def left_behind(db: Database) -> dict[str, int]:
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
