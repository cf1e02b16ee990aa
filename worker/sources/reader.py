"""Records from objects that are already parsed."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing

from venire.judges import Record
from venire.sources.assembly import assemble
from venire.sources.columns import Columns, FieldMap
from venire.sources.dates import Dates
from venire.sources.items import BadInput, Item, Parsed, Unreadable
from venire.sources.parsing import plain
from venire.sources.scratch import Occurrences


class Reader:
    def __init__(self, mapping: Mapping[str, str] = {}) -> None:
        self._map = FieldMap(mapping)

    def read(self, document: object, place: str) -> Iterator[Item]:
        try:
            document = plain(document)
        except BadInput as fault:
            return iter([Unreadable(place, str(fault))])
        return self.read_batch([(place, document)])

    def read_batch(self, rows: Iterable[Parsed]) -> Iterator[Item]:
        dates = Dates(self._map.day_first)
        with closing(Occurrences()) as occurrences:
            for row in rows:
                if isinstance(row, Unreadable):
                    yield row
                    continue
                place, document = row
                try:
                    if not isinstance(document, dict):
                        raise BadInput("not a JSON object; write one object for each record")
                    fields = Columns(tuple(document), self._map.paths).read(document)
                    self._map.apply(fields, document)
                    item = assemble(fields, dates)
                except BadInput as fault:
                    yield Unreadable(place, str(fault))
                else:
                    needs_id = type(item) is Record and not item.id
                    yield occurrences.identify(item) if needs_id else item  # type: ignore[arg-type]
