"""Records from objects that are already parsed: HTTP intake, followed files, the Python API."""

from collections.abc import Iterable, Iterator, Mapping

from venire.sources.columns import FieldMap
from venire.sources.dates import Dates
from venire.sources.items import BadInput, Item, Parsed, Unreadable
from venire.sources.parsing import plain
from venire.sources.recognition import Recogniser
from venire.sources.scope import ReadScope
from venire.sources.scratch import Origin
from venire.sources.tracing.calls import TraceMemory


class Reader:
    """Keep one for as long as traffic flows, on one thread at a time. Its memory is bounded.

    Each call is one batch: records without ids are numbered within it.
    """

    def __init__(self, mapping: Mapping[str, str] = {}) -> None:
        self._map = FieldMap(mapping)
        self._recogniser = Recogniser(self._map)
        self._memory = TraceMemory()

    def read(self, document: object, place: str) -> Iterator[Item]:
        """One document of any shape, a list of them, or `{"requests": [...]}`."""
        return self.read_batch([(place, document)])

    def read_batch(self, documents: Iterable[Parsed]) -> Iterator[Item]:
        """Pairs of place and document, such as the lines of one request."""
        return self.read_parsed(map(_as_json, documents))

    def read_parsed(
        self, documents: Iterable[Parsed], origin: Origin | None = None
    ) -> Iterator[Item]:
        """Like `read_batch`, for what `parse_json` gave, which needs no cleaning."""
        dates = Dates(self._map.day_first)
        with ReadScope(self._recogniser, self._memory) as batch:
            yield from batch.read(documents, dates, origin)
            yield from batch.finish(dates)


def _as_json(row: Parsed) -> Parsed:
    if isinstance(row, Unreadable):
        return row
    try:
        return row[0], plain(row[1])
    except BadInput as fault:
        return Unreadable(row[0], str(fault))
