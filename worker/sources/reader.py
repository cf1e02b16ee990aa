"""Records from objects that are already parsed: HTTP intake, followed files, the Python API."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import cached_property
from itertools import count, repeat
from typing import cast

import msgspec

from venire.judges import Record, Unit
from venire.sources.assembly import assemble, failed_row
from venire.sources.batch_join import BatchJoin
from venire.sources.columns import FieldMap, from_cells
from venire.sources.dates import Dates
from venire.sources.fragments import BatchEntry, Fields, Fragment, MessageEvent, RunUpdate, Span
from venire.sources.gaps import unreadable_row
from venire.sources.grouping import Grouping
from venire.sources.items import FAILED_CALL, BadInput, Cells, Item, Parsed, Unreadable
from venire.sources.last_calls import LastCalls
from venire.sources.parsing import plain
from venire.sources.raw_rows import RawRows
from venire.sources.recognition import Recogniser
from venire.sources.run_join import RunJoin
from venire.sources.scratch import Groups, Occurrences, Origin
from venire.sources.tracing.calls import TraceMemory
from venire.sources.tracing.pieces import Piece, gap_in, piece_of
from venire.sources.tracing.traces import read_trace

_encode = msgspec.json.Encoder().encode
_decode_piece = msgspec.json.Decoder(Piece).decode


class Pieces(msgspec.Struct):
    """Collects the spans that are read, for traces that go on in a later input."""

    for_units: bool
    found: list[Piece] = []


class Reader:
    """Keep one for as long as traffic flows, on one thread at a time. Its memory is bounded.

    Records without ids are numbered within each call. With `units`, each call is a whole input,
    whose traces and sessions are read too. Without, a trace may go on in a later one.
    """

    def __init__(
        self, mapping: Mapping[str, str] = {}, units: Collection[Unit] | None = None
    ) -> None:
        self._units = units
        self._map = FieldMap(mapping)
        self._recogniser = Recogniser(self._map)
        self._memory = TraceMemory()

    def read(self, document: object, place: str) -> Iterator[Item]:
        """One document of any schema, a list of them, or `{"requests": [...]}`."""
        return self.read_many([(place, document)])

    def read_many(self, documents: Iterable[Parsed]) -> Iterator[Item]:
        """Pairs of place and document, such as the lines of one request."""
        return self.read_parsed(map(as_plain, documents))

    def read_parsed(
        self,
        documents: Iterable[Parsed],
        origin: Origin | None = None,
        pieces: Pieces | None = None,
    ) -> Iterator[Item]:
        """Like `read_many`, for what `parse_json` gave, which needs no cleaning."""
        dates = Dates(self._map.day_first)
        with ReadScope(self._recogniser, self._memory, self._units) as scope:
            scope.pieces = pieces
            yield from scope.read(documents, dates, origin)
            yield from scope.finish(dates)


def as_plain(row: Parsed) -> Parsed:
    if isinstance(row, Unreadable) or isinstance(row[1], Record):
        return row
    try:
        return row[0], plain(row[1])
    except BadInput as error:
        return Unreadable(row[0], str(error))


class ReadScope(ExitStack):
    """Turns documents into items. Spans and batch jobs are joined across all that it reads."""

    def __init__(
        self, recogniser: Recogniser, memory: TraceMemory, units: Collection[Unit] | None
    ) -> None:
        super().__init__()
        self._recogniser = recogniser
        self._memory = memory
        self._is_whole = units is not None
        has_units = units and any(unit != "call" for unit in units)
        self._grouping = self.enter_context(closing(Grouping(units or ()))) if has_units else None
        self._last_calls = self.enter_context(closing(LastCalls()))
        self._numbers = count()
        self._old_ids: Occurrences  # of the file that is being read, for `raw.undecoded`
        self.pieces: Pieces | None = None
        self.raw: RawRows | None = None

    @cached_property
    def _traces(self) -> Groups:
        """Spans wait until the input ends, as a trace's may come anywhere in it."""
        return self.enter_context(closing(Groups()))

    @cached_property
    def _batch_join(self) -> BatchJoin:
        return self.enter_context(closing(BatchJoin()))

    @cached_property
    def _run_join(self) -> RunJoin:
        return self.enter_context(closing(RunJoin()))

    def read(
        self, rows: Iterable[Parsed], dates: Dates, origin: Origin | None = None
    ) -> Iterator[Item]:
        """Reads one file, or one request's documents."""
        items = self._with_units(self._read(rows, dates, origin))
        return self._last_calls.without_steps(items) if self._is_whole else items

    def _with_units(self, items: Iterator[Item]) -> Iterator[Item]:
        return self._grouping.with_units(items) if self._grouping else items

    def _read(self, rows: Iterable[Parsed], dates: Dates, origin: Origin | None) -> Iterator[Item]:
        layout_of, raw = self._recogniser.layout_of, self.raw
        with closing(Occurrences(origin)) as occurrences, closing(Occurrences()) as self._old_ids:
            for row in rows:
                if isinstance(row, Unreadable):
                    yield self._noted(row)
                    continue
                place, document = row
                if (
                    not isinstance(document, dict)
                    or not (layout := layout_of(document)).only_columns
                    or type(document.get(layout.first_key)) is dict  # it may be a whole data frame
                ):
                    fragments = self._recogniser.find(document, place)
                    yield from map(
                        occurrences.identify, self._items(fragments, dates), repeat(place)
                    )
                    continue
                fields: Fields | None = None
                try:  # the same as above, without the generators, for the commonest lines
                    if type(document) is Cells:
                        from_cells(fields := layout.columns.read(document))
                    else:
                        columns = layout.columns
                        fields = document if columns.as_they_are else columns.read(document)
                    item = assemble(fields, dates)
                except BadInput as error:
                    yield self._noted(unreadable_row(place, error, fields or {}))
                    continue
                if type(item) is Record:
                    if raw and (undecoded := raw.undecoded):
                        undecoded.note(item, fields, self._old_ids)
                    yield item if item.id else occurrences.identify(item, place)
                else:
                    yield failed_row(fields, dates) if item is FAILED_CALL else item

    def _noted(self, row: Unreadable) -> Unreadable:
        """Tells the traces that the row names that they lack a span."""
        for part in row.parts:
            if part.trace_id:
                self._add_piece(gap_in(part.trace_id))
        return row

    def _add_piece(self, piece: Piece) -> None:
        if self.pieces:
            self.pieces.found.append(piece)
        self._traces.add(piece.span.trace_id or f"#{next(self._numbers):012}", _encode(piece))

    def finish(self, dates: Dates) -> Iterator[Item]:
        """What had to wait for the end of the input."""
        if "_batch_join" in vars(self):
            for row in self._batch_join.finish():
                items = iter([row]) if isinstance(row, Unreadable) else self._items([row], dates)
                yield from self._with_units(items)
        if "_run_join" in vars(self):
            yield from self.read(self._run_join.finish(), dates)
        yield from self._last_calls.finish()
        if "_traces" in vars(self):
            with closing(Occurrences()) as occurrences:
                for _, pieces in self._traces:
                    yield from self._trace(map(_decode_piece, pieces), occurrences)
        if self._grouping:
            yield from self._grouping.finish()

    def _trace(self, pieces: Iterable[Piece], occurrences: Occurrences) -> Iterator[Item]:
        trace = read_trace(pieces, self._memory, is_whole=self._is_whole)
        yield from map(occurrences.identify, trace.calls)
        if self._grouping and (record := trace.record()):
            yield from self._grouping.with_session(cast("Record", occurrences.identify(record)))

    def _items(
        self, fragments: Iterable[tuple[str, Fragment | BadInput]], dates: Dates
    ) -> Iterator[Item]:
        for place, fragment in fragments:
            try:
                if (item := self._item(place, fragment, dates)) is not None:
                    yield item
            except BadInput as error:
                yield self._noted(unreadable_row(place, error, _fields_of(fragment)))

    def _item(self, place: str, fragment: Fragment | BadInput | None, dates: Dates) -> Item | None:
        if isinstance(fragment, BadInput):
            raise fragment
        if isinstance(fragment, RunUpdate):
            self._run_join.add(place, fragment)
            return None
        if isinstance(fragment, BatchEntry):
            fragment = self._batch_join.add(place, fragment)
        elif isinstance(fragment, MessageEvent):
            fragment = self._memory.add_event(fragment)
        if isinstance(fragment, Span):
            for_units = self.pieces.for_units if self.pieces else self._grouping is not None
            piece = piece_of(fragment, dates, for_units=for_units)
            self._memory.note(piece)
            self._add_piece(piece)
            return None
        if not isinstance(fragment, dict):
            return fragment
        item = assemble(fragment, dates)
        if type(item) is Record and self.raw and (undecoded := self.raw.undecoded):
            undecoded.note(item, fragment, self._old_ids)
        return failed_row(fragment, dates) if item is FAILED_CALL else item


def _fields_of(fragment: Fragment | BadInput) -> Fields:
    if isinstance(fragment, Span):
        return {"trace_id": fragment.trace_id}
    return fragment if isinstance(fragment, dict) else {}
