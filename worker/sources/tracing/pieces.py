"""A span, decoded: all that its trace needs of it, in a form that can be stored."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from venire.judges import Record
from venire.sources.assembly import assemble, context_text
from venire.sources.dates import Dates
from venire.sources.decoding import Copies, Cut, Decoded, decode_request, decode_response
from venire.sources.decoding.messages import MessageDecoder
from venire.sources.decoding.requests import LACKS_HISTORY
from venire.sources.decoding.text import is_prose
from venire.sources.fragments import Span
from venire.sources.items import FAILED_CALL, BadInput, Skipped
from venire.sources.literals import structure_in
from venire.sources.metadata import as_metadata, session_in
from venire.sources.turns import turns_of
from venire.sources.units import hash_of
from venire.sources.values import as_group_id, as_id, as_name, as_tags

_OPERATION = re.compile(r"^(?:invoke_agent|execute_tool) ")


class Piece(msgspec.Struct, omit_defaults=True):
    span: Span  # without its content
    start: datetime | None = None
    record: Record | None = None  # of a model call
    skipped: Skipped | None = None  # why a model call has no record
    is_gap: bool = False  # it stands for a span that could not be read
    is_repeat: bool = False  # another trace has the same call
    input: Any = None  # a tool's arguments, a retriever's query, or what a run was asked
    output: str | None = None
    cut: str | None = None  # why the output is not whole
    labels: Record | None = None  # the case, tags, metadata and reference of a span around calls
    text_hash: str = ""  # of what it adds to a whole trace; redaction leaves it as it is

    @property
    def actor(self) -> str | None:
        return self.span.actor or (self.span.name and _OPERATION.sub("", self.span.name))

    @property
    def is_root(self) -> bool:
        return not self.span.parent_id and not self.span.is_event

    @property
    def is_call(self) -> bool:
        return self.record is not None or self.skipped is not None

    @property
    def is_settled(self) -> bool:
        """Whether a call says how it ended. If not, a span around it or inside it may."""
        return self.record is None or (self.record.response is not None and not self.record.refused)


def piece_of(span: Span, dates: Dates, *, for_units: bool) -> Piece:
    """Without `for_units`, text that only a whole trace would show is left out."""
    piece = _decoded(span, dates, for_units)
    if for_units and piece.record:
        piece.text_hash = piece.record.content_hash()
    elif for_units and (piece.input or piece.output or span.kind or piece.skipped):
        piece.text_hash = hash_of(piece.input, piece.output, span.failed, span.error)
    return piece


def gap_in(trace_id: str) -> Piece:
    return Piece(Span(trace_id=trace_id, span_id="", is_event=True), is_gap=True)


def _decoded(span: Span, dates: Dates, for_units: bool) -> Piece:
    fields = span.fields
    bare = replace(span, fields={}, source={})
    bare.request_id = as_name(fields.get("id")) or span.request_id
    bare.session = as_group_id(fields.get("session")) or span.session
    piece = Piece(bare)
    is_outer = span.kind == "agent" or span.is_entry or not span.parent_id
    if span.is_call:
        outcome = FAILED_CALL if span.failed else assemble(fields, dates)
        if isinstance(outcome, Record):
            if outcome.refused == LACKS_HISTORY:  # unless its trace has those turns
                outcome, bare.continues = replace(outcome, refused=None), True
            piece.record, piece.start = outcome, outcome.ts
            bare.session = bare.session or outcome.session
            if not span.stands_in:
                return piece
        else:
            piece.skipped = outcome
    with suppress(BadInput):  # only the order of the steps depends on it
        piece.start = dates.read(ts) if (ts := fields.get("ts")) else None
    if is_outer or span.is_call:
        piece.labels = _labels(fields, span)
        bare.session = bare.session or session_in(piece.labels.metadata)
    asked, gave = fields.get("prompt"), fields.get("response")
    if span.kind == "retriever" or (span.kind == "tool" and for_units):
        _add_result(piece, _best(asked), _best(gave))
    elif for_units and (asked or gave) and piece.skipped in (None, FAILED_CALL):
        has_output = is_outer and (span.stands_in or not span.is_call)
        _add_ends(piece, asked, gave if has_output else None)
    return piece


def _labels(fields: dict[str, Any], span: Span) -> Record:
    return Record(
        "",
        case=as_id(fields.get("case")),
        tags=() if fields.get("tags") is None else as_tags(fields["tags"]),
        metadata=as_metadata(fields.get("metadata")),
        reference=MessageDecoder().data(fields.get("reference")),
        agent=as_name(fields.get("agent")),
        # A run whose calls all fail must still count against its model.
        model=as_name(fields.get("model")) if span.is_call else None,
    )


def _best(value: Any) -> Any:
    copies = [each for each in value if each is not None] if type(value) is Copies else [value]
    return next((each for each in copies if type(each) is not Cut), next(iter(copies), None))


def _add_result(piece: Piece, asked: Any, gave: Any) -> None:
    decoder = MessageDecoder()
    decoder.begin("tool")
    piece.input = None if type(asked) is Cut else decoder.data(structure_in(asked))
    if type(gave) is Cut:
        piece.cut = gave.why
    elif gave is not None:
        is_tool = piece.span.kind == "tool"
        piece.output = decoder.text(gave) if is_tool else context_text(decoder, _documents(gave))
        if type(defect := decoder.decoded.defect) is Cut:
            piece.cut = defect.why


def _documents(value: Any) -> Any:
    wrapper = structure_in(value)
    if type(wrapper) is dict and len(wrapper) == 1 and type(next(iter(wrapper.values()))) is list:
        return next(iter(wrapper.values()))
    return value


def _add_ends(piece: Piece, asked: Any, gave: Any) -> None:
    """What a run was asked and gave back. A framework's state, logged as either, is neither."""
    request = decode_request(asked)
    questions = [turn.text for turn in turns_of(request.messages) if turn.role == "user"]
    if questions and _is_text(request, questions[-1]):
        piece.input = questions[-1]
    answer = decode_response(gave, request)
    last = turns_of(answer.messages)[-1:]
    if last and last[0].role == "assistant" and not (last[0].tool_calls or answer.failed):
        piece.output = last[0].text if _is_text(answer, last[0].text) else None


def _is_text(decoded: Decoded, text: str) -> bool:
    is_words = is_prose(text) and text.strip() not in ("", "None", "null") and text[0] not in "[{"
    return not decoded.defect and (decoded.is_chat or is_words)
