"""Which schema a document has."""

from collections.abc import Container, Iterable, Iterator
from itertools import islice
from typing import Any

from venire.judges import Record
from venire.sources.columns import Columns, FieldMap, from_cells
from venire.sources.decoding import role_of
from venire.sources.formats.documents import ENVELOPES
from venire.sources.fragments import BatchEntry, Fragment, MessageEvent, RunUpdate, Schema, Span
from venire.sources.hints import map_hint
from venire.sources.items import BadInput, Cells, UnknownSchema
from venire.sources.parsing import embedded
from venire.sources.schemas import SCHEMAS
from venire.sources.values import lookup, objects_in, snake_case

NOT_AN_OBJECT = "not a JSON object; write one object for each record"

_MAX_LAYOUTS = 500
_MAX_UNUSED = 100
_MAX_CACHED_KEY_CHARS = 4000


def enveloped(document: dict[str, Any], place: str) -> list[tuple[str, Any]] | None:
    """The records that a document only wraps, as in `{"requests": [...]}`."""
    for key, value in document.items():
        if key in ENVELOPES and type(value) is list and (not value or objects_in(value)):
            return [(f"{place} {key}[{index}]", item) for index, item in enumerate(value)]
    return None


def _rows_hint(document: Any) -> str:
    """Names the longest list of objects in a document, which may be its records."""
    lists = _lists_in(document, depth=3)
    path = max(lists, key=lists.__getitem__, default="")
    return f". If the records are the list at {path!r}, pass {map_hint(rows=path)}" if path else ""


def _lists_in(value: Any, depth: int) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for key, child in value.items() if type(value) is dict and depth else ():
        if len(key) <= 40 and key.isprintable():
            lengths |= {f"{key}.{path}": n for path, n in _lists_in(child, depth - 1).items()}
            if rows := objects_in(child):
                lengths[key] = len(rows)
    return lengths


def _data_frame_rows(document: dict[str, Any], *, is_export: bool) -> list[dict[str, Any]] | None:
    """By default, pandas writes JSON as an object for each column, keyed by the rows' index."""
    index = next(iter(document.values()), None)
    if type(index) is not dict or not index:
        return None
    # Objects that share other keys may be one record, as in {"input": {"text": …}, "output": …}.
    is_numbered = all(type(row) is str and row.isdecimal() for row in index)
    if not (is_numbered or (is_export and len(document) >= 4)):
        return None
    if any(type(cells) is not dict or cells.keys() != index.keys() for cells in document.values()):
        return None
    return [{name: cells[row] for name, cells in document.items()} for row in index]


def _named_cells(layout: "Layout", row: Cells) -> dict[str, Any]:
    return {name: cell or None for name, cell in zip(layout.names, row.values(), strict=True)}


def _schemas_with(keys: tuple[str, ...]) -> list[Schema]:
    return [
        schema
        for schema in SCHEMAS
        if any(key in keys for key in schema.keys)
        or (schema.key_pattern and any(map(schema.key_pattern.match, keys)))
    ]


class Layout:
    """All that follows from a document's keys alone. A log has few layouts, so they are kept."""

    def __init__(self, keys: tuple[str, ...], field_map: FieldMap) -> None:
        self.columns = Columns(keys, field_map.paths, field_map.named)
        self.first_key = keys[0] if keys else ""
        # In a spreadsheet, an export's `run_type` may have become `Run Type`.
        schemas = _schemas_with(keys)
        self.names = keys if schemas else tuple(map(snake_case, keys))
        self.schemas = schemas or _schemas_with(self.names)
        self.may_wrap = not ENVELOPES.isdisjoint(keys) and not Columns(keys, {}).has_content
        self.only_columns = not (self.schemas or self.may_wrap or field_map.paths or field_map.rows)


class Recogniser:
    def __init__(self, field_map: FieldMap, *, needs_answer: bool = False) -> None:
        self._map = field_map
        self._needs_answer = needs_answer
        self._layouts: dict[tuple[str, ...], Layout] = {}
        self.unmatched = {field for field, path in field_map.paths.items() if path}
        self.last_keys: tuple[str, ...] = ()
        self.unused: dict[str, None] = {}  # the columns of users' own rows that no field took

    def layout_of(self, document: dict[str, Any]) -> Layout:
        keys = tuple(document)
        layout = self._layouts.get(keys)
        if layout is None:
            layout = Layout(keys, self._map)
            if layout.only_columns:
                self._note_unused(layout)
            if len(self._layouts) >= _MAX_LAYOUTS:
                self._layouts.clear()
            if sum(map(len, keys)) < _MAX_CACHED_KEY_CHARS:
                self._layouts[keys] = layout
        return layout

    def find(self, document: Any, place: str) -> Iterator[tuple[str, Fragment | BadInput]]:
        if not (path := self._map.rows):
            return self._find(document, place)
        if type(rows := lookup(document, path)) is str:
            rows = embedded(rows)
        if type(rows) is list:
            return self._find(rows, f"{place} {path}")
        why = f"{map_hint(rows=path)} names no list{_rows_hint(document)}"
        return iter([(place, UnknownSchema(why))])

    def _note_unused(self, layout: Layout, used: Container[str] = ()) -> None:
        if layout.columns.has_content or used:
            names = (key for key in layout.columns.unused if key not in used)
            self.unused.update(dict.fromkeys(islice(names, _MAX_UNUSED - len(self.unused))))

    def _find(self, document: Any, place: str) -> Iterator[tuple[str, Fragment | BadInput]]:
        if type(document) is list and document and all(map(role_of, document)):
            document = {"messages": document}
        if type(document) is list:
            for index, item in enumerate(document):
                yield from self._find(item, f"{place}[{index}]")
        elif isinstance(document, dict):
            try:
                yield from self._find_in(document, place)
            except BadInput as error:
                yield place, error
        elif isinstance(document, (Span, MessageEvent, Record)):  # from protobuf, or the API
            yield place, document
        else:
            yield place, BadInput(NOT_AN_OBJECT)

    def _find_in(self, document: Any, place: str) -> Iterator[tuple[str, Fragment | BadInput]]:
        layout = self.layout_of(document)
        self.last_keys = layout.columns.keys
        is_row = type(document) is Cells
        if rows := _data_frame_rows(document, is_export=bool(layout.schemas)):
            yield from self._find(rows, place)
            return
        for schema in layout.schemas:
            source = _named_cells(layout, document) if is_row else document
            if (fragments := self._read(schema, source)) is not None:
                if schema.columns:
                    self._note_unused(layout, schema.columns)
                yield from ((place, self._mapped(fragment, document)) for fragment in fragments)
                return
        wraps = layout.may_wrap and not self._map.found_in(document)
        if wraps and (inner := enveloped(document, place)) is not None:
            for inner_place, item in inner:
                yield from self._find(item, inner_place)
            return
        if not (layout.columns.complete if self._needs_answer else layout.columns.has_content):
            raise UnknownSchema(f"{layout.columns.error()}{_rows_hint(document)}")
        self._note_unused(layout)
        fields = layout.columns.read(document)
        self._mapped(fields, document)
        if is_row:
            from_cells(fields)
        yield place, fields

    def _read(self, schema: Schema, source: dict[str, Any]) -> Iterable[Fragment | BadInput] | None:
        try:
            return schema.read(source)
        except UnknownSchema:
            if "response" in self._map.paths:  # the user has said how to read it
                return None
            raise

    def _mapped(
        self, fragment: Fragment | BadInput, document: dict[str, Any]
    ) -> Fragment | BadInput:
        if not self._map.paths:
            return fragment
        if isinstance(fragment, Span):
            matched = self._map.apply(fragment.fields, fragment.source)
            fragment.is_call = fragment.is_call or "response" in matched
        elif isinstance(fragment, RunUpdate):  # it is mapped once it is whole
            matched = set(self._map.found_in(document))
        elif isinstance(fragment, BatchEntry | dict):
            matched = self._map.apply(
                fragment if isinstance(fragment, dict) else fragment.fields, document
            )
        else:
            return fragment
        self.unmatched -= matched
        return fragment
