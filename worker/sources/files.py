"""Records and rows from files, folders and standard input."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from venire.core import SetupError
from venire.sources.columns import FieldMap, field_of
from venire.sources.dates import Dates
from venire.sources.formats import STDIN, name_of, read_container
from venire.sources.items import Item, Parsed, Unreadable
from venire.sources.lookahead import Lookahead
from venire.sources.recognition import NOT_AN_OBJECT, Recogniser, enveloped
from venire.sources.scope import ReadScope
from venire.sources.tracing.calls import TraceMemory
from venire.sources.values import folded

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
_SURVEYED_IN_FILE = 10_000
_SURVEYED_IN_PIPE = 200  # these have to be kept in memory
_SHEET_COLUMNS = ("id", "label", "annotator", "metric")

Row = tuple[str, dict[str, Any]]


def read_records(paths: Sequence[str | Path], mapping: Mapping[str, str] = {}) -> Iterator[Item]:
    """Streams every file's items. A SetupError comes from this call, before any item."""
    field_map = FieldMap(mapping)
    mapped = {folded(part) for path in field_map.paths.values() for part in _heads(path)}
    read = partial(
        read_container, is_column=lambda key: bool(field_of(key)) or folded(key) in mapped
    )
    survey = Lookahead(field_map)
    sources = [_surveyed(file, read, survey) for path in paths for file in _files(path)]
    survey.check_mapping()
    return _items(sources, field_map)


def read_rows(path: str | Path) -> Iterator[Row | Unreadable]:
    """A sheet's rows, whatever they hold. `Req ID` becomes `req_id`; a table's cells are text."""
    for file in _files(path):
        for row in read_container(file, lambda key: folded(key) in _SHEET_COLUMNS):
            if isinstance(row, Unreadable):
                yield row
                continue
            place, value = row
            is_wrapper = type(value) is dict and not any(map(field_of, value))
            inner = enveloped(value, place) if is_wrapper and isinstance(value, dict) else None
            yield from (_row(*each) for each in ([row] if inner is None else inner))


def _row(place: str, value: object) -> Row | Unreadable:
    if not isinstance(value, dict):
        return Unreadable(place, NOT_AN_OBJECT)
    row = {"_".join(key.lower().split()): cell for key, cell in value.items()}
    if len(row) < len(value):
        return Unreadable(place, "two keys differ only in case or spacing; rename one")
    return place, row


def _heads(path: str) -> tuple[str, ...]:
    return (path, path.partition(".")[0]) if path else ()


def _files(path: str | Path) -> list[str | Path]:
    if str(path) == STDIN or not os.path.isdir(path):  # noqa: PTH112 (never raises)
        return [path]
    files = sorted(
        file
        for file in Path(path).rglob("*")
        if file.name.lower().removesuffix(".gz").endswith(_SUFFIXES)
        and not any(part.startswith((".", "~$")) for part in file.relative_to(path).parts)
        and file.is_file()
    )
    if not files:
        raise SetupError(
            f"{name_of(path)}: no {', '.join(_SUFFIXES)} file in this folder; name the files."
        )
    return [*files]


def _surveyed(
    file: str | Path, read: Callable[[str | Path], Any], survey: Lookahead
) -> tuple[Iterable[Parsed], Dates]:
    if str(file) != STDIN and os.path.isfile(file):  # noqa: PTH113 (never raises)
        with closing(read(file)) as rows:
            return read(file), survey.check_file(name_of(file), islice(rows, _SURVEYED_IN_FILE))
    pipe = read(file)
    kept: list[Parsed] = []

    def keeping() -> Iterator[Parsed]:
        for row in islice(pipe, _SURVEYED_IN_PIPE):
            kept.append(row)
            yield row

    return chain(kept, pipe), survey.check_file(name_of(file), keeping())


def _items(sources: list[tuple[Iterable[Parsed], Dates]], field_map: FieldMap) -> Iterator[Item]:
    with ReadScope(Recogniser(field_map), TraceMemory()) as batch:
        for rows, dates in sources:
            yield from batch.read(rows, dates)
        yield from batch.finish(Dates(field_map.day_first))
