"""Makes one record of a model call whose span and log events are exported apart.

Some instrumentations put the model and the response's id on the span, and the text in events.
"""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from venire.judges import Record
from venire.service.ingest.intake import Intake
from venire.service.ingest.otlp import LOGS, Export
from venire.service.ingest.parsing import Parser
from venire.sources import Item, Skipped
from venire.sources.items import NO_CONTENT
from venire.store import Store
from venire.store.daemon.span_join import (
    CONTENT,
    METADATA,
    drop_contents,
    purged_ids,
    store_parts,
    unjoined_contents,
)
from venire.store.db.text import as_key

SPAN_WAIT = 7.0  # the SDKs export spans every 5 seconds
_REMEMBERED = 50_000
_DUPLICATE = Skipped("same_call")
_PURGED = Skipped("purged")

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Record).decode


class SpanJoiner:
    """The first part of a call waits in the store, as the second may reach another process."""

    def __init__(self, intake: Intake, store: Store) -> None:
        self._intake = intake
        self._store = store
        self._parsers = {"traces": Parser(), "logs": Parser()}
        self._recent: dict[
            int, str
        ] = {}  # by a hash of the answer: the signal that first carried it
        self._earlier: dict[int, str] = {}

    async def admit(self, export: Export) -> list[Item]:
        signal = "logs" if export.signal is LOGS else "traces"
        items: list[Item] = []
        parts: dict[str, Record] = {}
        for item in await self._parsers[signal].items(export.documents, len(export.body)):
            if type(item) is not Record:
                items.append(item)
            elif item.response is None:
                if item.span_id and signal == "traces":
                    parts[_span(item)] = _with_metadata(Record(""), item)
                else:
                    items.append(NO_CONTENT)
            elif item.span_id and signal == "logs" and not item.model:
                parts[_span(item)] = item
            else:
                items.append(self._unless_duplicate(item, signal))
        joined = await self._join(signal, parts) if parts else {}
        items += await self._as_items(joined)
        if signal == "traces":
            items += [NO_CONTENT] * (len(parts) - len(joined))
        await self._intake.admit(signal, items)
        if joined:
            await self._store.write(drop_contents, list(joined))
        return items

    async def flush(self, older_than: float = SPAN_WAIT) -> None:
        """Admit the events that have waited too long for their span."""
        while waiting := await self._store.read(unjoined_contents, older_than, 200):
            parts = {span: _decode(record) for span, record in waiting.items()}
            parts |= await self._join("logs", parts)  # a crash may have interrupted a join
            await self._intake.admit("logs", await self._as_items(parts))
            await self._store.write(drop_contents, list(waiting))

    async def _as_items(self, calls: Mapping[str, Record]) -> list[Item]:
        ids = [record.id for record in calls.values()]
        purged = await self._store.read(purged_ids, ids) if ids else ()
        return [
            _PURGED if r.id in purged else self._unless_duplicate(r, "logs") for r in calls.values()
        ]

    async def _join(self, signal: str, parts: Mapping[str, Record]) -> dict[str, Record]:
        kind = CONTENT if signal == "logs" else METADATA
        if kind == CONTENT:
            self._intake.check_room()
        encoded = {span: _encode(record) for span, record in parts.items()}
        others = await self._store.write(store_parts, kind, encoded)
        pairs = {span: (parts[span], _decode(other)) for span, other in others.items()}
        return {
            span: _with_metadata(*pair) if kind == CONTENT else _with_metadata(*reversed(pair))
            for span, pair in pairs.items()
        }

    def _unless_duplicate(self, record: Record, signal: str) -> Item:
        """An instrumentation may put the same text both on a span and in events."""
        if not record.trace_id:
            return record
        calls = [call.name for call in record.tool_calls]
        key = hash((record.trace_id, (record.response or "").strip(), *calls))
        first = self._earlier.get(key) or self._recent.setdefault(key, signal)
        if len(self._recent) >= _REMEMBERED:
            self._earlier, self._recent = self._recent, {}
        return record if first == signal else _DUPLICATE


def _span(record: Record) -> str:
    return as_key(f"{record.trace_id}:{record.span_id}")


def _with_metadata(content: Record, span: Record) -> Record:
    return replace(
        content,
        id=span.id,
        model=span.model,
        name=span.name,
        tags=span.tags,
        response_id=span.response_id or content.response_id,
        tools=span.tools or content.tools,
    )
