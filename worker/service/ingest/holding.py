"""Turns spans and rows into the parts of open traces and sessions, as the store may hold them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from venire.judges import Record, ToolCall, Unit
from venire.service.context import ServiceContext
from venire.service.http.problems import RETRY_LATER, HttpProblem
from venire.service.ingest.unit_rules import (
    ENTRY_WAIT,
    ROOT_WAIT,
    UnitRules,
    is_from_a_span,
)
from venire.sources import Item
from venire.sources.gaps import unit_parts
from venire.sources.tracing.pieces import Piece
from venire.sources.units import unit_id_of
from venire.store.daemon.open_units import Part, are_open, key_of

# Past these, a new unit is kept without its text and refused. At twice these, senders must wait.
MAX_UNITS = 200_000
MAX_BYTES = 2 * 2**30

_NOT_TEXT = (
    *("id", "trace_id", "span_id", "response_id", "session", "case", "unit"),
    *("model", "ts", "tags", "name", "agent", "tool_step", "refused"),
)

_encode = msgspec.json.Encoder().encode


class Held(msgspec.Struct, omit_defaults=True):
    """The content of a part."""

    unit_id: str
    pieces: list[Piece] = []
    records: list[Record] = []  # rows, or the traces of a session
    is_bare: bool = False  # only calls that ask for tools have their text


class Holder:
    def __init__(self, service: ServiceContext, *, maps_case: bool) -> None:
        self._service = service
        self._maps_case = maps_case  # then a call is drawn by what its trace's other spans lack
        self.fullness = 0.0  # the share of the nearer limit that the whole store has reached

    def parts(self, rules: UnitRules, items: Sequence[Item], pieces: Iterable[Piece]) -> list[Part]:
        traces: defaultdict[str, list[Piece]] = defaultdict(list)
        for piece in pieces:
            if piece.span.trace_id:
                traces[piece.span.trace_id].append(piece)
        found = (self._of_spans(rules, trace_id, some) for trace_id, some in traces.items())
        return [*filter(None, found), *(self._of_rows(rules, items) if rules.units else ())]

    async def for_last_calls(self, rules: UnitRules, items: Sequence[Item]) -> list[Part]:
        """Rows that ask for tools wait, and the others of their trace show which is its last.

        A trace with no sign of tools is not opened, so that most logs cost no more than a look-up.
        """
        traces: defaultdict[str, list[Record]] = defaultdict(list)
        for item in items:
            for row in unit_parts(item) if type(item) is not Record or item.trace_id else ():
                name = row.trace_id or ""
                if rules.holds(row) and not rules.samples("trace", row.case or name):
                    traces[name].append(row)
        plain = {
            key_of("trace", it) for it, rows in traces.items() if not any(map(_has_tools, rows))
        }
        if plain:
            plain.difference_update(await self._service.store.read(are_open, list(plain)))
        parts = []
        for name, rows in traces.items():
            if key_of("trace", name) not in plain:
                kept = [self._row(it if it.tool_step else _without_text(it), rules) for it in rows]
                parts.append(
                    self.of_records("trace", name, kept, rules.idle["trace"], is_bare=True)
                )
        return parts

    def check_room(self) -> None:
        """Raises if even parts without text no longer fit."""
        if self.fullness >= 2:
            detail = (
                "Too many traces and sessions are open. Nothing in this body was accepted. "
                "Send it again later, and lower `idle` or `sample_rate`."
            )
            raise HttpProblem(429, "open_units_full", detail, headers=RETRY_LATER)

    def of_records(
        self,
        unit: Unit,
        unit_id: str,
        records: list[Record],
        quiet: float,
        *,
        is_bare: bool = False,
    ) -> Part:
        """The records must be redacted already."""
        ids = [unit_id, *(name for record in records for name in _ids(record))]
        bare = None
        if self.fullness >= 1:
            bare = _encode(Held(unit_id, records=list(map(_without_text, records)), is_bare=True))
        content = _encode(Held(unit_id, records=records, is_bare=is_bare))
        return Part(unit, unit_id, content, ids, quiet, bare=bare)

    def _of_rows(self, rules: UnitRules, items: Sequence[Item]) -> Iterator[Part]:
        groups: defaultdict[tuple[Unit, str], list[Record]] = defaultdict(list)
        for row in (part for item in items for part in unit_parts(item)):
            if not is_from_a_span(row):
                for unit in rules.units:
                    if (name := unit_id_of(unit, row)) and rules.samples(unit, row.case or name):
                        groups[unit, name].append(self._row(row, rules))
        for (unit, name), rows in groups.items():
            yield self.of_records(unit, name, rows, rules.idle[unit])

    def _row(self, row: Record, rules: UnitRules) -> Record:
        checked = rules.call_evaluators if row.tool_step else []
        return self._service.redact.before_joining(row, checked)

    def _of_spans(self, rules: UnitRules, trace_id: str, pieces: list[Piece]) -> Part | None:
        session = next(filter(None, (piece.span.session for piece in pieces)), None)
        is_bare = not (self._maps_case or rules.wants_text(trace_id, session))
        if is_bare and (not rules.wants_last_call(trace_id) or all(map(_is_whole_answer, pieces))):
            return None
        kept = [it if _is_step(it) else _bare(it) for it in pieces] if is_bare else pieces
        held = Held(trace_id, self._redacted(kept, rules), is_bare=is_bare)
        bare = None
        if self.fullness >= 1:
            bare = _encode(Held(trace_id, list(map(_bare, held.pieces)), is_bare=True))
        ids = {trace_id, session, *(name for piece in pieces for name in _piece_ids(piece))}
        quiet = min(rules.idle["trace"], *map(_wait_after, pieces))
        in_session = session if "session" in rules.units else None
        names = sorted(filter(None, ids))
        return Part("trace", trace_id, _encode(held), names, quiet, in_session, bare)

    def _redacted(self, pieces: list[Piece], rules: UnitRules) -> list[Piece]:
        """All at once, since what one span calls a phone number is one in the others too."""
        redact = self._service.redact
        if redact.redactor is None:
            return pieces
        redacted = list(redact.data(pieces))
        for place, (true, masked) in enumerate(zip(pieces, redacted, strict=True)):
            if true.record and masked.record:
                original = redact.before_joining(true.record, rules.call_evaluators).original
                redacted[place] = replace(masked, record=replace(masked.record, original=original))
        return redacted


def _wait_after(piece: Piece) -> float:
    if piece.span.is_open or not (piece.is_root or piece.span.is_entry):
        return float("inf")
    return ROOT_WAIT if piece.is_root else ENTRY_WAIT


def _is_step(piece: Piece) -> bool:
    return bool(piece.record and piece.record.tool_step)


def _has_tools(row: Record) -> bool:
    return bool(row.tool_step or row.tools) or any(turn.role == "tool" for turn in row.messages)


def _is_whole_answer(piece: Piece) -> bool:
    """A trace that is one answered call has nothing to wait for."""
    return piece.is_root and piece.is_call and piece.is_settled and not _is_step(piece)


def _ids(record: Record) -> list[str]:
    return [name for name in (record.id, record.span_id, record.response_id) if name]


def _piece_ids(piece: Piece) -> Iterable[str | None]:
    span = piece.span
    if piece.is_call:
        yield from (span.span_id, span.request_id, span.response_id)
        yield from _ids(piece.record) if piece.record else ()


def _bare(piece: Piece) -> Piece:
    return replace(
        piece,
        span=replace(piece.span, error=None),
        record=piece.record and _without_text(piece.record),
        input=None,
        output=None,
        labels=piece.labels and _without_text(piece.labels),
    )


def _without_text(record: Record) -> Record:
    """Digests stand for the text, as they still show which two spans are one call."""
    asked = [turn.text.strip() for turn in record.turns if turn.role != "system"]
    return Record(
        prompt=_digest(asked) if asked else None,
        response=record.response and _digest(record.response.strip()),
        tool_calls=tuple(ToolCall(call.name) for call in record.tool_calls),
        **{name: getattr(record, name) for name in _NOT_TEXT},
    )


def _digest(value: object) -> str:
    return sha256(_encode(value)).hexdigest()[:16]
