"""Makes one record of a model call whose span and log events are exported apart.

Some instrumentations put the model and the response's id on the span, and the text in events.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import repeat

import anyio
import msgspec
from msgspec.structs import replace

from venire.judges import Record
from venire.service.ingest.intake import Intake
from venire.service.ingest.otlp import LOGS, Export
from venire.service.ingest.parsing import Parser
from venire.service.ingest.questions import Questions
from venire.service.ingest.unsampled import Sieve
from venire.service.losses import Losses
from venire.sources import Item, Skipped
from venire.sources.fragments import MessageEvent, Span
from venire.sources.items import NO_CONTENT
from venire.sources.tracing.pieces import Piece
from venire.store import Store
from venire.store.daemon.span_join import (
    CONTENT,
    METADATA,
    drop_contents,
    purged_ids,
    span_key,
    store_parts,
    unjoined_contents,
)

SPAN_WAIT = 7.0  # the SDKs export spans every 5 seconds
_REMEMBERED = 50_000
_DUPLICATE = Skipped("same_call")
_PURGED = Skipped("purged")

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Record).decode


class SpanJoiner:
    """The first part of a call waits in the store, as the second may reach another process."""

    def __init__(self, intake: Intake, store: Store, losses: Losses) -> None:
        self._losses = losses
        self._intake = intake
        self._store = store
        self._sieve = Sieve()
        self._parsers = {"traces": Parser(), "logs": Parser()}
        # By a hash of the answer: the signal that first carried it.
        self._recent: dict[int, str] = {}
        self._earlier: dict[int, str] = {}

    async def admit(self, export: Export) -> list[Item]:
        kinds: Counter[str] = Counter()
        rules, pieces = self._intake.rules, self._intake.pieces()
        sampled = partial(
            export.fragments, None if rules.takes_all else partial(self._sieve.drop, rules)
        )
        signal, fragments, questions = export.signal.name, _counting(sampled, kinds), None
        if export.signal is LOGS:
            questions = Questions(
                await anyio.to_thread.run_sync(list, fragments), self._intake.redact
            )
            fragments = iter(await self._store.read(questions.ready))
        read = await self._parsers[signal].items(
            lambda: zip(repeat("the export"), fragments), len(export.body), pieces=pieces
        )
        items = await self._admit(signal, read, pieces.found)
        await self._intake.pass_unsampled(signal, export.dropped)
        if questions and questions.need_saving:
            await self._store.write(questions.save)
        others = export.entries - kinds["call"] - kinds["question"] - len(export.dropped.calls)
        self._losses.pass_over(signal, "not_a_model_call", others)
        self._losses.pass_over(signal, _DUPLICATE.why, kinds["call"] - len(read))
        return items

    async def _admit(self, signal: str, read: list[Item], pieces: list[Piece]) -> list[Item]:
        items: list[Item] = []
        parts: dict[str, Record] = {}
        for item in read:
            if signal == "logs" and type(item) is Record and self._intake.redact.has_begun(item):
                item = self._intake.redact_part(item)
            if type(item) is not Record:
                items.append(item)
            elif item.response is None and not item.refused:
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
        await self._intake.admit(signal, items, pieces=pieces)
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
        ids = [name for it in calls.values() for name in (it.id, it.span_id) if name]
        purged = await self._store.read(purged_ids, ids) if ids else ()
        return [
            _PURGED if r.id in purged or r.span_id in purged else self._unless_duplicate(r, "logs")
            for r in calls.values()
        ]

    async def _join(self, signal: str, parts: Mapping[str, Record]) -> dict[str, Record]:
        kind = CONTENT if signal == "logs" else METADATA
        if kind == CONTENT:
            self._intake.check_room()
        encoded = {
            span: _encode(self._intake.redact_part(record)) for span, record in parts.items()
        }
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
        # The copy that waited in the store is redacted already.
        answer = self._intake.redact.data((record.response or "").strip())
        key = hash((record.trace_id, answer, *calls))
        first = self._earlier.get(key) or self._recent.setdefault(key, signal)
        if len(self._recent) >= _REMEMBERED:
            self._earlier, self._recent = self._recent, {}
        return record if first == signal else _DUPLICATE


def _counting(fragments: Callable[[], Iterable[object]], kinds: Counter[str]) -> Iterator[object]:
    for each in fragments():
        if isinstance(each, MessageEvent):
            kinds["call" if each.is_answer else "question"] += 1
        elif isinstance(each, Span) and each.is_call:
            kinds["call"] += 1
        yield each


def _span(record: Record) -> str:
    return span_key(record.trace_id, record.span_id)


def _with_metadata(content: Record, span: Record) -> Record:
    return replace(
        content,
        id=span.id,
        model=span.model,
        name=span.name,
        tags=span.tags,
        response_id=span.response_id or content.response_id,
        tools=span.tools or content.tools,
        session=span.session or content.session,
        metadata=span.metadata | content.metadata,
    )
