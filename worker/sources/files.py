"""Records and rows from files, folders, buckets and standard input."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from venire.core import SetupError
from venire.judges import Unit
from venire.sources.columns import FieldMap, field_of, heads_of
from venire.sources.dates import AmbiguousDate, Dates
from venire.sources.formats import read_file
from venire.sources.fragments import Span
from venire.sources.hints import map_hint
from venire.sources.items import BadInput, Item, Parsed, UnknownSchema, Unreadable
from venire.sources.locations import files_in, is_stored, name_of
from venire.sources.raw_rows import RawRows
from venire.sources.reader import ReadScope
from venire.sources.recognition import NOT_AN_OBJECT, Recogniser, enveloped
from venire.sources.tracing.calls import TraceMemory
from venire.sources.values import folded, listing, snake_case

_LOOKAHEAD_IN_FILE = 10_000
_LOOKAHEAD_IN_PIPE = 200  # these have to be kept in memory
_SHEET_COLUMNS = ("id", "label", "annotator", "metric")

Row = tuple[str, dict[str, Any]]


def read_records(
    paths: Sequence[str | Path],
    mapping: Mapping[str, str] = {},
    on_unused: Callable[[list[str]], None] | None = None,
    raw: RawRows | None = None,
    *,
    units: Collection[Unit] = (),
) -> Iterator[Item]:
    """Streams every file's items. A SetupError comes from this call, before any item.

    Once the reading ends, `on_unused` is given the columns that no field took, if there are any.
    Calls are always read, and traces and sessions too if they are in `units`.
    """
    field_map = FieldMap(mapping)
    mapped = {folded(part) for path in field_map.paths.values() for part in heads_of(path)}
    read = partial(
        read_file,
        is_column=lambda key: bool(field_of(key)) or folded(key) in mapped,
        rows_path=field_map.rows,
    )
    lookahead = Lookahead(field_map)
    sources = [_checked(file, read, lookahead) for path in paths for file in files_in(path)]
    lookahead.check_mapping()
    if raw is None:
        return _items(sources, field_map, on_unused, units)
    hashed: list[tuple[Iterable[Parsed], Dates]] = [(raw.hashed(rows), it) for rows, it in sources]
    return raw.counted(_items(hashed, field_map, on_unused, units, raw))


def read_rows(path: str | Path) -> Iterator[Row | Unreadable]:
    """A sheet's rows, whatever they hold. `Req ID` becomes `req_id`; a table's cells are text."""
    for file in files_in(path):
        for row in read_file(file, lambda key: folded(key) in _SHEET_COLUMNS):
            if isinstance(row, Unreadable):
                yield row
                continue
            place, value = row
            is_wrapper = type(value) is dict and {*map(field_of, value)} <= {None, "metadata"}
            inner = enveloped(value, place) if is_wrapper and isinstance(value, dict) else None
            yield from (_row(*each) for each in ([row] if inner is None else inner))


def _row(place: str, value: object) -> Row | Unreadable:
    if not isinstance(value, dict):
        return Unreadable(place, NOT_AN_OBJECT)
    row = {snake_case(key): cell for key, cell in value.items()}
    if len(row) < len(value):
        return Unreadable(place, "two keys differ only in case or spacing; rename one")
    return place, row


def _checked(
    file: str | Path, read: Callable[[str | Path], Any], lookahead: "Lookahead"
) -> tuple[Iterable[Parsed], Dates]:
    if is_stored(file):
        with closing(read(file)) as rows:
            return read(file), lookahead.check_file(name_of(file), islice(rows, _LOOKAHEAD_IN_FILE))
    pipe = read(file)
    kept: list[Parsed] = []

    def keeping() -> Iterator[Parsed]:
        for row in islice(pipe, _LOOKAHEAD_IN_PIPE):
            kept.append(row)
            yield row

    return chain(kept, pipe), lookahead.check_file(name_of(file), keeping())


def _items(
    sources: list[tuple[Iterable[Parsed], Dates]],
    field_map: FieldMap,
    on_unused: Callable[[list[str]], None] | None,
    units: Collection[Unit],
    raw: RawRows | None = None,
) -> Iterator[Item]:
    recogniser = Recogniser(field_map)
    try:
        with ReadScope(recogniser, TraceMemory(), units) as scope:
            scope.raw = raw
            for rows, dates in sources:
                yield from scope.read(rows, dates)
            yield from scope.finish(Dates(field_map.day_first))
    finally:
        if on_unused and recogniser.unused:
            on_unused(list(recogniser.unused))


class Lookahead:
    """Reads the top of each file, so that an unclear layout stops a run before it spends."""

    def __init__(self, field_map: FieldMap) -> None:
        self._map = field_map
        self._recogniser = Recogniser(field_map, needs_answer=True)
        self._keys: dict[str, None] = {}

    def check_file(self, name: str, rows: Iterable[Parsed]) -> Dates:
        """Reads only as far as it must. Returns what it has learned of the file's dates."""
        dates = Dates(self._map.day_first)
        unknown: UnknownSchema | None = None
        ambiguous: str | None = None
        recognised = False
        for row in rows:
            if isinstance(row, Unreadable):
                continue
            for place, fragment in self._recogniser.find(row[1], row[0]):
                if isinstance(fragment, BadInput):
                    unknown = unknown or (fragment if isinstance(fragment, UnknownSchema) else None)
                    continue
                recognised = True
                self._note_keys(fragment.source if isinstance(fragment, Span) else None)
                if isinstance(fragment, dict):
                    ambiguous = _ambiguity(place, fragment.get("ts"), dates) or ambiguous
            dates_known = not ambiguous or dates.day_first is not None
            if recognised and dates_known and not self._recogniser.unmatched:
                return dates
        if unknown and not recognised:
            raise SetupError(f"{name}: {unknown}.")
        if ambiguous and dates.day_first is None:
            raise SetupError(ambiguous)
        return dates

    def check_mapping(self) -> None:
        if self._keys and (fields := sorted(self._recogniser.unmatched)):
            options = map_hint(**{field: self._map.paths[field] for field in fields})
            raise SetupError(
                f"{options} matches nothing in the first records. Keys found: "
                f"{listing(self._keys)}. Correct the path (a nested key is written a.b.0.c)."
            )

    def _note_keys(self, keys: Iterable[str] | None) -> None:
        if len(self._keys) < 100:
            self._keys.update(dict.fromkeys(self._recogniser.last_keys if keys is None else keys))


def _ambiguity(place: str, ts: object, dates: Dates) -> str | None:
    try:
        if ts:
            dates.read(ts)
    except AmbiguousDate as error:
        return f"{place}: {error}."
    except BadInput:  # any other error is that row's alone
        pass
    return None
