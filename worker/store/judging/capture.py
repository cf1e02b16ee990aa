"""Captured request and response text, kept under `dashboard.capture`."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from venire.judges import Record
from venire.plan import Capture
from venire.store.db.database import Database
from venire.store.db.text import as_json, as_key

_BOTH: dict[str, Any] = {"steps": (), "later": (), "metadata": {}}  # these may hold either side
_REQUEST = _BOTH | {
    "prompt": None,
    "messages": (),
    "context": None,
    "retrieved": None,
    "reference": None,
    "tools": (),
}
_RESPONSE = _BOTH | {
    "response": None,
    "tool_calls": (),
    "response_a": None,
    "response_b": None,
    "state": None,
}


def save_bodies(db: Database, records: Iterable[tuple[Record, str]], capture: Capture) -> None:
    """Keep as much of each (record, content hash) as `capture` asks for."""
    if not (capture.request or capture.response):
        return
    blanks = ({} if capture.request else _REQUEST) | ({} if capture.response else _RESPONSE)
    unique = {(as_key(record.id), content_hash): record for record, content_hash in records}
    db.insert(
        "INSERT INTO bodies VALUES {values} ON CONFLICT (req_id, content_hash) DO UPDATE SET"
        " whole = excluded.whole, record = excluded.record WHERE bodies.whole < excluded.whole",
        [
            (*key, int(not blanks), db.now, as_json(replace(_without_checks(record), **blanks)))
            for key, record in sorted(unique.items())  # in lock order
        ],
    )


def _without_checks(record: Record) -> Record:
    """Their reasons can quote the parts that `capture` leaves out."""
    if record.original is None:
        return record
    return replace(record, original=replace(record.original, checks={}))
