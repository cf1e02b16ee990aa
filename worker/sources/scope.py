"""Turns parsed documents into items. All that grows with the input lives and ends here."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from functools import cached_property
from itertools import repeat

from venire.judges import Record
from venire.sources.assembly import assemble
from venire.sources.batch_join import BatchJoin
from venire.sources.columns import from_cells
from venire.sources.dates import Dates
from venire.sources.fragments import Found, Half, MessageEvent, Span
from venire.sources.items import FAILED_CALL, BadInput, Cells, Item, Parsed, Skipped, Unreadable
from venire.sources.recognition import Recogniser
from venire.sources.scratch import Occurrences, Origin
from venire.sources.tracing.calls import TraceMemory, Traces
from venire.sources.values import as_name


class ReadScope(ExitStack):
    """Spans and the halves of a batch job are joined across all that one ReadScope reads."""

    def __init__(self, recogniser: Recogniser, memory: TraceMemory) -> None:
        super().__init__()
        self._recogniser = recogniser
        self._memory = memory

    @cached_property
    def _traces(self) -> Traces:
        return self.enter_context(closing(Traces(self._memory)))

    @cached_property
    def _halves(self) -> BatchJoin:
        return self.enter_context(closing(BatchJoin()))

    def read(
        self, rows: Iterable[Parsed], dates: Dates, origin: Origin | None = None
    ) -> Iterator[Item]:
        """Reads one file, or one request's documents."""
        layout_of = self._recogniser.layout_of
        with closing(Occurrences(origin)) as occurrences:
            for row in rows:
                if isinstance(row, Unreadable):
                    yield row
                    continue
                place, document = row
                if (
                    not isinstance(document, dict)
                    or not (layout := layout_of(document)).only_columns
                ):
                    found = self._recogniser.find(document, place)
                    yield from map(occurrences.identify, self._items(found, dates), repeat(place))
                    continue
                try:  # the same as above, without the generators, for the commonest lines
                    fields = layout.columns.read(document)
                    if type(document) is Cells:
                        from_cells(fields)
                    item = assemble(fields, dates)
                except BadInput as fault:
                    yield Unreadable(place, str(fault))
                else:
                    has_id = type(item) is Record and item.id
                    yield item if has_id else occurrences.identify(item, place)

    def finish(self, dates: Dates) -> Iterator[Item]:
        """What had to wait for the end of the input."""
        if "_halves" in vars(self):
            for row in self._halves.finish():
                yield from [row] if isinstance(row, Unreadable) else self._items([row], dates)
        if "_traces" in vars(self):
            with closing(Occurrences()) as occurrences:
                yield from map(occurrences.identify, self._traces.finish())

    def _items(self, found: Iterable[tuple[str, Found | BadInput]], dates: Dates) -> Iterator[Item]:
        for place, piece in found:
            try:
                if (item := self._item(place, piece, dates)) is not None:
                    yield item
            except BadInput as fault:
                yield Unreadable(place, str(fault))

    def _item(self, place: str, piece: Found | BadInput | None, dates: Dates) -> Item | None:
        if isinstance(piece, BadInput):
            raise piece
        if isinstance(piece, Half):
            piece = self._halves.add(place, piece)
        elif isinstance(piece, MessageEvent):
            piece = self._memory.add_event(piece)
        if isinstance(piece, Span):
            piece.request_id = as_name(piece.fields.get("id")) or piece.request_id
            self._traces.add(piece, _outcome(piece, dates) if piece.is_call else None)
            return None
        return assemble(piece, dates) if isinstance(piece, dict) else piece


def _outcome(span: Span, dates: Dates) -> Record | Skipped:
    return FAILED_CALL if span.failed else assemble(span.fields, dates)
