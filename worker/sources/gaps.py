"""Rows that give no record, but that their trace or session must not be judged without."""

import re

from venire.judges import Record
from venire.sources.fragments import Fields
from venire.sources.items import BadInput, CutOff, EndsEarly, Item, Unreadable
from venire.sources.metadata import as_metadata, session_in
from venire.sources.values import as_group_id

HAS_A_GAP = "incomplete", "One of its rows is unreadable. Repair that row."
_GROUP_ID = re.compile(
    rb'"(trace_?id|session_?id|session|conversation_id|thread_id)"'
    rb' ?: ?(?:"([^"\\]{1,256})"|(\d+),)',
    re.IGNORECASE,
)


def unit_parts(item: Item) -> tuple[Record, ...]:
    """What an item adds to traces and sessions."""
    return (item,) if isinstance(item, Record) else item.parts


def is_gap(part: Record) -> bool:
    return part.refused == HAS_A_GAP and part.unit == "call"


def group_of(fields: Fields) -> tuple[str | None, str | None]:
    """The ids of a row's trace and session."""
    session = as_group_id(fields.get("session")) or session_in(as_metadata(fields.get("metadata")))
    return as_group_id(fields.get("trace_id")), session


def unreadable_row(place: str, error: BadInput, fields: Fields) -> Unreadable:
    if isinstance(error, EndsEarly):
        return CutOff(place, str(error))
    trace_id, session = group_of(fields)
    return Unreadable(place, str(error), (_gap(trace_id, session),) if trace_id or session else ())


def unreadable_line(place: str, error: BadInput, line: bytes) -> Unreadable:
    """The ids in a line of broken JSON can mostly still be made out."""
    gaps = [
        _gap(name, None) if key.lower().startswith(b"trace") else _gap(None, name)
        for key, text, number in dict.fromkeys(_GROUP_ID.findall(line))
        if (name := as_group_id((text or number).decode(errors="replace")))
    ]
    return Unreadable(place, str(error), tuple(gaps))


def _gap(trace_id: str | None, session: str | None) -> Record:
    return Record("", trace_id=trace_id, session=session, refused=HAS_A_GAP)
