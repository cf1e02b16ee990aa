"""Records from objects that are already parsed: HTTP intake, followed files, the Python API."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import cached_property
from itertools import repeat

from venire.judges import Record
from venire.sources.assembly import assemble
from venire.sources.batch_join import BatchJoin
from venire.sources.columns import FieldMap, from_cells
from venire.sources.dates import Dates
from venire.sources.fragments import BatchEntry, Fragment, MessageEvent, Span
from venire.sources.items import FAILED_CALL, BadInput, Cells, Item, Parsed, Skipped, Unreadable
from venire.sources.parsing import plain
from venire.sources.recognition import Recogniser
from venire.sources.scratch import Occurrences, Origin
from venire.sources.tracing.calls import TraceMemory, Traces
from venire.sources.values import as_name


class Reader:
    """Keep one for as long as traffic flows, on one thread at a time. Its memory is bounded.

    Records without ids are numbered within each call.
    """

    def __init__(self, mapping: Mapping[str, str] = {}) -> None:
        self._map = FieldMap(mapping)
        self._recogniser = Recogniser(self._map)
        self._memory = TraceMemory()

    def read(self, document: object, place: str) -> Iterator[Item]:
        """One document of any schema, a list of them, or `{"requests": [...]}`."""
        return self.read_many([(place, document)])

    def read_many(self, documents: Iterable[Parsed]) -> Iterator[Item]:
        """Pairs of place and document, such as the lines of one request."""
        return self.read_parsed(map(_as_json, documents))

    def read_parsed(
        self, documents: Iterable[Parsed], origin: Origin | None = None
    ) -> Iterator[Item]:
        """Like `read_many`, for what `parse_json` gave, which needs no cleaning."""
        dates = Dates(self._map.day_first)
        with ReadScope(self._recogniser, self._memory) as scope:
            yield from scope.read(documents, dates, origin)
            yield from scope.finish(dates)


def _as_json(row: Parsed) -> Parsed:
    if isinstance(row, Unreadable):
        return row
    try:
        return row[0], plain(row[1])
    except BadInput as error:
        return Unreadable(row[0], str(error))


class ReadScope(ExitStack):
    """Turns documents into items. Spans and batch jobs are joined across all that it reads."""

    def __init__(self, recogniser: Recogniser, memory: TraceMemory) -> None:
        super().__init__()
        self._recogniser = recogniser
        self._memory = memory

    @cached_property
    def _traces(self) -> Traces:
        return self.enter_context(closing(Traces(self._memory)))

    @cached_property
    def _batch_join(self) -> BatchJoin:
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
                    fragments = self._recogniser.find(document, place)
                    yield from map(
                        occurrences.identify, self._items(fragments, dates), repeat(place)
                    )
                    continue
                try:  # the same as above, without the generators, for the commonest lines
                    fields = layout.columns.read(document)
                    if type(document) is Cells:
                        from_cells(fields)
                    item = assemble(fields, dates)
                except BadInput as error:
                    yield Unreadable(place, str(error))
                else:
                    has_id = type(item) is Record and item.id
                    yield item if has_id else occurrences.identify(item, place)

    def finish(self, dates: Dates) -> Iterator[Item]:
        """What had to wait for the end of the input."""
        if "_batch_join" in vars(self):
            for row in self._batch_join.finish():
                yield from [row] if isinstance(row, Unreadable) else self._items([row], dates)
        if "_traces" in vars(self):
            with closing(Occurrences()) as occurrences:
                yield from map(occurrences.identify, self._traces.finish())

    def _items(
        self, fragments: Iterable[tuple[str, Fragment | BadInput]], dates: Dates
    ) -> Iterator[Item]:
        for place, fragment in fragments:
            try:
                if (item := self._item(place, fragment, dates)) is not None:
                    yield item
            except BadInput as error:
                yield Unreadable(place, str(error))

    def _item(self, place: str, fragment: Fragment | BadInput | None, dates: Dates) -> Item | None:
        if isinstance(fragment, BadInput):
            raise fragment
        if isinstance(fragment, BatchEntry):
            fragment = self._batch_join.add(place, fragment)
        elif isinstance(fragment, MessageEvent):
            fragment = self._memory.add_event(fragment)
        if isinstance(fragment, Span):
            fragment.request_id = as_name(fragment.fields.get("id")) or fragment.request_id
            self._traces.add(fragment, _outcome(fragment, dates) if fragment.is_call else None)
            return None
        return assemble(fragment, dates) if isinstance(fragment, dict) else fragment


def _outcome(span: Span, dates: Dates) -> Record | Skipped:
    return FAILED_CALL if span.failed else assemble(span.fields, dates)
