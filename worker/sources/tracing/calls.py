"""One record for each model call in a trace, however many spans and events describe it."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

from venire.judges import Record, Turn
from venire.sources.decoding.requests import LACKS_HISTORY
from venire.sources.fragments import MessageEvent, Span
from venire.sources.items import Skipped
from venire.sources.tracing.indexed import with_content
from venire.sources.tracing.pieces import Piece
from venire.sources.tracing.tree import SpanTree

_MAX_REMEMBERED = 20_000
_MAX_FINGERPRINTS = 32
_TWIN_GAP = timedelta(seconds=1)
_MAX_WAITING_BYTES = 32 * 2**20


def _fingerprints(call: Piece) -> set[int]:
    """Two spans, one inside the other, describe one call if they share a fingerprint."""
    if (record := call.record) is None:
        return {hash(call.skipped)}
    if record.refused:
        return set()
    names = tuple(each.name for each in record.tool_calls)
    asked = tuple(turn.text.strip() for turn in record.turns if turn.role != "system")
    fingerprints = {hash((asked, record.tool_step))} if asked else set()
    if record.response is not None:
        fingerprints.add(hash((record.response.strip(), names)))
    return fingerprints


class TraceMemory:
    """What later requests must know of earlier ones. Bounded: the oldest entries are forgotten."""

    def __init__(self) -> None:
        self._fingerprints: OrderedDict[tuple[str, str], tuple[int, ...]] = OrderedDict()
        self._asked: OrderedDict[tuple[str, str], _Question] = OrderedDict()
        self._asked_bytes = 0
        self._owners: OrderedDict[int, str] = OrderedDict()
        self._recent: OrderedDict[int, tuple[str, datetime]] = OrderedDict()

    def claim(self, key: object, owner: str) -> bool:
        """Whether this owner is the first to have come with the key. It may come again."""
        first = self._owners.setdefault(hash(key), owner)
        if len(self._owners) > 3 * _MAX_REMEMBERED:
            self._owners.popitem(last=False)
        return first == owner

    def note(self, piece: Piece) -> None:
        """Marks a call that an earlier piece has given another trace."""
        if piece.record and (identity := _identity(piece.record)):
            self.claim(piece.record.response_id, piece.span.trace_id)
            piece.is_repeat = not self.claim(identity, piece.span.trace_id)
        if piece.record and piece.record.response is not None and piece.start:
            piece.is_repeat |= self._has_twin(piece.record, piece.span.trace_id, piece.start)

    def _has_twin(self, record: Record, trace_id: str, start: datetime) -> bool:
        """LangChain's span of a stream or a long chat has no response id, and its own trace.

        The span of the client inside it has the id, began just after it, and is exported first.
        """
        answer = hash((record.response, *(call.name for call in record.tool_calls)))
        exchange = hash((answer, record.prompt))
        if record.response_id:
            for key in (answer, exchange):
                self._recent.pop(key, None)
                self._recent[key] = trace_id, start
            while len(self._recent) > _MAX_REMEMBERED:
                self._recent.popitem(last=False)
            return False
        twin = self._recent.get(answer if record.refused else exchange)
        return bool(twin and twin[0] != trace_id and timedelta() <= twin[1] - start < _TWIN_GAP)

    def is_claimed(self, key: object) -> bool:
        return hash(key) in self._owners

    def fingerprints_below(self, trace_id: str, span_id: str) -> tuple[int, ...]:
        return self._fingerprints.get((trace_id, span_id), ())

    def remember(self, trace_id: str, span_id: str, fingerprints: set[int]) -> None:
        earlier = self._fingerprints.pop((trace_id, span_id), ())
        self._fingerprints[trace_id, span_id] = (*fingerprints, *earlier)[:_MAX_FINGERPRINTS]
        if len(self._fingerprints) > _MAX_REMEMBERED:
            self._fingerprints.popitem(last=False)

    def add_event(self, event: MessageEvent) -> Span | None:
        """A call's messages are logged when it starts, its answer often in a later export."""
        key = event.trace_id, event.span_id
        question = self._asked.pop(key, None) or _Question()
        self._asked_bytes -= question.size
        question.add(event)
        self._asked[key] = question
        self._asked_bytes += question.size
        while self._asked_bytes > _MAX_WAITING_BYTES:
            self._asked_bytes -= self._asked.popitem(last=False)[1].size
        if not event.is_answer:
            return None
        asked = with_content([msgspec.json.decode(message) for _, message in question.messages])
        answer = [event.message] if asked else with_content([event.message])
        fields = {"prompt": asked, "response": answer, "ts": event.time}
        return Span(trace_id=key[0], span_id=key[1], is_call=True, is_event=True, fields=fields)


class _Question:
    """Kept after its answer, since an exporter may send that again."""

    def __init__(self) -> None:
        self.messages: dict[tuple[Any, bytes], None] = {}
        self.answered = False
        self.size = 0

    def add(self, event: MessageEvent) -> None:
        message = msgspec.json.encode(event.message)
        key = str(event.time) if event.time else object(), message
        if event.is_answer:
            self.answered = True
        elif key not in self.messages:
            if self.answered:
                self.messages, self.answered, self.size = {}, False, 0
            self.messages[key] = None
            self.size += len(message) + 300
        self.size = max(self.size, 1000)  # an entry's own overhead


class TraceCalls:
    def __init__(self, trace_id: str, memory: TraceMemory, tree: SpanTree) -> None:
        self._id = trace_id
        self._memory = memory
        self._tree = tree
        self._ancestors = tree.ancestors
        self.parents = tree.parents
        self.calls = {node: piece for node, piece in tree.pieces.items() if piece.is_call}

    def items(self) -> Iterator[tuple[str, Record | Skipped]]:
        """Each call with its innermost span, in the order that they began."""
        fingerprints = {node: _fingerprints(call) for node, call in self.calls.items()}
        for node in [
            node
            for node in fingerprints
            if self._was_read_above(node, fingerprints[node]) or self._prints_no_text(node)
        ]:
            del self.calls[node]
        below = self._fingerprints_below(fingerprints)
        wrappers = {
            node
            for node, call in self.calls.items()
            if below[node] & fingerprints[node] or (below[node] and not call.is_settled)
        }
        sequels = {
            piece.span.parent_id
            for piece in self._tree.pieces.values()
            if piece.span.continues and not piece.is_call
        }
        seen: set[object] = set()
        previous = None
        for node in self._tree.by_start(self.calls):
            call = self.calls[node]
            outer = [each for each in self._ancestors(node) if each in self.calls]
            is_echo = not call.is_settled and any(
                each not in wrappers and fingerprints[node] <= fingerprints[each] for each in outer
            )
            identity = (call.span.response_id or node, frozenset(fingerprints[node]))
            if node in wrappers or is_echo or identity in seen or self._is_repeat(node, call):
                continue
            seen.add(identity)
            if call.record is None:
                assert call.skipped
                yield node, call.skipped
                continue
            around = [self.calls[each] for each in outer if each in wrappers]
            if call.is_settled:
                self._memory.remember(self._id, f"read {node}", fingerprints[node])
            is_sequel = node in sequels or any(each.span.continues for each in (call, *around))
            previous = _continued(_merged(call.span, call.record, around), previous, is_sequel)
            yield node, previous

    def _is_repeat(self, node: str, call: Piece) -> bool:
        """Two instrumentors may each give a call a span, in one trace or in two."""
        if (record := call.record) is None:
            return False
        if record.refused:  # but another span may have it whole
            is_claimed = bool(record.response_id) and self._memory.is_claimed(record.response_id)
            return call.is_repeat or is_claimed
        identity = _identity(record)
        owner = call.span.span_id
        return call.is_repeat or bool(
            identity and not self._memory.claim((self._id, identity), owner)
        )

    def _prints_no_text(self, node: str) -> bool:
        """Agno's span says "None" for a call that, by the span around it, only asks for tools."""
        record = self.calls[node].record
        if record is None or record.response != "None":
            return False
        outer = (self.calls[each].record for each in self._ancestors(node) if each in self.calls)
        return bool((around := next(outer, None)) and around.tool_step)

    def _was_read_above(self, node: str, fingerprints: set[int]) -> bool:
        """A wrapper in another service can be exported before its child."""
        return any(
            not fingerprints.isdisjoint(self._memory.fingerprints_below(self._id, f"read {each}"))
            for each in self._ancestors(node)
            if each not in self.parents
        )

    def _fingerprints_below(self, fingerprints: dict[str, set[int]]) -> dict[str, set[int]]:
        below: dict[str, set[int]] = defaultdict(set)
        for node in self.parents:
            earlier = self._memory.fingerprints_below(self._id, node)
            is_settled = node in self.calls and self.calls[node].is_settled
            if earlier or is_settled:
                below[node].update(earlier)
                rising = {*earlier, *(fingerprints[node] if is_settled else ())}
                for ancestor in self._ancestors(node):
                    below[ancestor] |= rising
        # A child ends, and so is exported, before its parent.
        for node in below.keys() - self.parents.keys():
            self._memory.remember(self._id, node, below[node])
        return below


def _identity(record: Record) -> object:
    """The same for two spans of one call. The texts are in it, as some servers repeat an id."""
    if not record.response_id or record.response is None or record.refused:
        return None
    names = (call.name for call in record.tool_calls)
    return record.response_id, (record.prompt or "").strip(), record.response.strip(), *names


def _merged(span: Span, record: Record, wrappers: list[Piece]) -> Record:
    """The innermost view of a call, with what only its wrappers know."""
    request_id, response_id, name = span.request_id, span.response_id, span.name
    for wrapper in wrappers:
        request_id = request_id or wrapper.span.request_id
        response_id = response_id or wrapper.span.response_id
        name = name or wrapper.span.name
        if (outer := wrapper.record) is None:
            continue
        if outer.turns and not record.turns and not outer.refused:
            media = record.has_media or outer.has_media
            record = replace(record, prompt=outer.prompt, messages=outer.messages, has_media=media)
        record = replace(
            record,
            model=record.model or outer.model,
            tags=record.tags or outer.tags,
            tools=record.tools or outer.tools,
            metadata=outer.metadata | record.metadata,
            agent=record.agent or outer.agent,
            response_id=record.response_id or outer.response_id,
            tool_step=record.tool_step and (outer.tool_step or not outer.tool_calls),
        )
    return replace(
        record,
        id=request_id or response_id or span.span_id,
        name=name,
        trace_id=span.trace_id or record.trace_id,
        span_id=span.span_id or None,
    )


def _continued(record: Record, previous: Record | None, is_sequel: bool) -> Record:
    """Some agents log only what is new in a call, so a tool's result comes with no question."""
    new = tuple(turn for turn in record.turns if turn.role != "system")
    has_result = bool(new) and new[0].role == "tool"
    if not (has_result and previous and previous.tool_calls):
        lacks_history = (is_sequel or has_result) and not record.refused
        return replace(record, refused=LACKS_HISTORY) if lacks_history else record
    asked_for = Turn("assistant", previous.response or "", previous.tool_calls)
    if len(previous.tool_calls) == 1 and new[0].name is None:
        new = (replace(new[0], name=previous.tool_calls[0].name), *new[1:])
    return replace(
        record,
        prompt=record.prompt or previous.prompt,
        messages=(*previous.turns, asked_for, *new),
        has_media=record.has_media or previous.has_media,
        refused=record.refused or previous.refused,
    )
