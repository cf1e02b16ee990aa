"""Makes one record of a model call whose span and log events are exported apart.

Some instrumentations put the model and the response's id on the span, and the text in events.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from venire.judges import Record
from venire.service.ingest.otlp import LOGS, Export
from venire.service.ingest.parsing import Reading
from venire.sources import Item, Skipped
from venire.sources.items import NO_CONTENT
from venire.store import Store
from venire.store.daemon.span_join import (
    CONTENT,
    LABELS,
    barred,
    drop_contents,
    leave_halves,
    lonely_contents,
)
from venire.store.db.text import as_key

if TYPE_CHECKING:
    from venire.service.ingest.intake import Intake

SPAN_WAIT = 7.0  # the SDKs export spans every 5 seconds
_REMEMBERED = 50_000
_ECHO = Skipped("same_call")
_PURGED = Skipped("purged")

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Record).decode


class Calls:
    def __init__(self, intake: "Intake", store: Store) -> None:
        self._intake = intake
        self._store = store
        self._readings = {"traces": Reading(), "logs": Reading()}
        self._recent: dict[int, str] = {}  # the door that each answer came in by
        self._earlier: dict[int, str] = {}

    async def admit(self, export: Export) -> list[Item]:
        door = "logs" if export.signal is LOGS else "traces"
        items: list[Item] = []
        halves: dict[str, Record] = {}
        for item in await self._readings[door].items(export.documents, len(export.body)):
            if type(item) is not Record:
                items.append(item)
            elif item.response is None:
                if item.span_id and door == "traces":
                    halves[_span(item)] = _labelled(Record(""), item)
                else:
                    items.append(NO_CONTENT)
            elif item.span_id and door == "logs" and not item.model:
                halves[_span(item)] = item
            else:
                items.append(self._unless_echo(item, door))
        joined = await self._join(door, halves) if halves else {}
        items += await self._whole(joined)
        if door == "traces":
            items += [NO_CONTENT] * (len(halves) - len(joined))
        await self._intake.admit(door, items)
        if joined:
            await self._store.write(drop_contents, list(joined))
        return items

    async def release(self, older_than: float = SPAN_WAIT) -> None:
        """Take in the events whose span has not come."""
        while lonely := await self._store.read(lonely_contents, older_than, 200):
            halves = {span: _decode(record) for span, record in lonely.items()}
            halves |= await self._join("logs", halves)  # a crash may have cut their meeting short
            await self._intake.admit("logs", await self._whole(halves))
            await self._store.write(drop_contents, list(lonely))

    async def _whole(self, calls: Mapping[str, Record]) -> list[Item]:
        ids = [record.id for record in calls.values()]
        purged = await self._store.read(barred, ids) if ids else ()
        return [_PURGED if r.id in purged else self._unless_echo(r, "logs") for r in calls.values()]

    async def _join(self, door: str, halves: Mapping[str, Record]) -> dict[str, Record]:
        kind = CONTENT if door == "logs" else LABELS
        if kind == CONTENT:
            self._intake.check_room()
        encoded = {span: _encode(record) for span, record in halves.items()}
        others = await self._store.write(leave_halves, kind, encoded)
        pairs = {span: (halves[span], _decode(other)) for span, other in others.items()}
        return {
            span: _labelled(*pair) if kind == CONTENT else _labelled(*reversed(pair))
            for span, pair in pairs.items()
        }

    def _unless_echo(self, record: Record, door: str) -> Item:
        """An instrumentation may put the same text both on a span and in events."""
        if not record.trace_id:
            return record
        calls = [call.name for call in record.tool_calls]
        mark = hash((record.trace_id, (record.response or "").strip(), *calls))
        first = self._earlier.get(mark) or self._recent.setdefault(mark, door)
        if len(self._recent) >= _REMEMBERED:
            self._earlier, self._recent = self._recent, {}
        return record if first == door else _ECHO


def _span(record: Record) -> str:
    return as_key(f"{record.trace_id}:{record.span_id}")


def _labelled(content: Record, span: Record) -> Record:
    return replace(content, id=span.id, model=span.model, name=span.name, tags=span.tags)
