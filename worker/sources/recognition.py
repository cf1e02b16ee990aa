"""Which schema a document has."""

from collections.abc import Iterator
from typing import Any

from venire.sources.columns import Columns, FieldMap, from_cells
from venire.sources.formats.documents import ENVELOPES
from venire.sources.fragments import BatchEntry, Fragment, MessageEvent, Span
from venire.sources.items import BadInput, Cells
from venire.sources.schemas import SCHEMAS
from venire.sources.transcript import role_of
from venire.sources.values import objects_in

NOT_AN_OBJECT = "not a JSON object; write one object for each record"

_MAX_LAYOUTS = 500
_MAX_CACHED_KEY_CHARS = 4000


def enveloped(document: dict[str, Any], place: str) -> list[tuple[str, Any]] | None:
    """The records that a document only wraps, as in `{"requests": [...]}`."""
    for key, value in document.items():
        if key in ENVELOPES and type(value) is list and (not value or objects_in(value)):
            return [(f"{place} {key}[{index}]", item) for index, item in enumerate(value)]
    return None


class Layout:
    """All that follows from a document's keys alone. A log has few layouts, so they are kept."""

    def __init__(self, keys: tuple[str, ...], field_map: FieldMap) -> None:
        self.columns = Columns(keys, field_map.paths)
        self.schemas = [schema for schema in SCHEMAS if any(key in keys for key in schema.keys)]
        self.may_wrap = not ENVELOPES.isdisjoint(keys) and not Columns(keys, {}).has_content
        self.only_columns = not (self.schemas or self.may_wrap or field_map.paths)


class Recogniser:
    def __init__(self, field_map: FieldMap, *, needs_answer: bool = False) -> None:
        self._map = field_map
        self._needs_answer = needs_answer
        self._layouts: dict[tuple[str, ...], Layout] = {}
        self.unmatched = {field for field, path in field_map.paths.items() if path}
        self.last_keys: tuple[str, ...] = ()

    def layout_of(self, document: dict[str, Any]) -> Layout:
        keys = tuple(document)
        layout = self._layouts.get(keys)
        if layout is None:
            layout = Layout(keys, self._map)
            if len(self._layouts) >= _MAX_LAYOUTS:
                self._layouts.clear()
            if sum(map(len, keys)) < _MAX_CACHED_KEY_CHARS:
                self._layouts[keys] = layout
        return layout

    def find(self, document: Any, place: str) -> Iterator[tuple[str, Fragment | BadInput]]:
        if type(document) is list and document and all(map(role_of, document)):
            document = {"messages": document}
        if type(document) is list:
            for index, item in enumerate(document):
                yield from self.find(item, f"{place}[{index}]")
        elif isinstance(document, dict):
            try:
                yield from self._find_in(document, place)
            except BadInput as error:
                yield place, error
        elif isinstance(document, (Span, MessageEvent)):  # from protobuf
            yield place, document
        else:
            yield place, BadInput(NOT_AN_OBJECT)

    def _find_in(self, document: Any, place: str) -> Iterator[tuple[str, Fragment | BadInput]]:
        layout = self.layout_of(document)
        self.last_keys = layout.columns.keys
        is_row = type(document) is Cells
        for schema in layout.schemas:
            source = {key: cell or None for key, cell in document.items()} if is_row else document
            if (fragments := schema.read(source)) is not None:
                yield from ((place, self._mapped(fragment, document)) for fragment in fragments)
                return
        wraps = layout.may_wrap and not self._map.found_in(document)
        if wraps and (inner := enveloped(document, place)) is not None:
            for inner_place, item in inner:
                yield from self.find(item, inner_place)
            return
        if self._needs_answer and not layout.columns.complete:
            raise layout.columns.error()
        fields = layout.columns.read(document)
        self._mapped(fields, document)
        if is_row:
            from_cells(fields)
        yield place, fields

    def _mapped(self, fragment: Fragment, document: dict[str, Any]) -> Fragment:
        if not self._map.paths:
            return fragment
        if isinstance(fragment, Span):
            matched = self._map.apply(fragment.fields, fragment.source)
            fragment.is_call = fragment.is_call or "response" in matched
        elif isinstance(fragment, BatchEntry | dict):
            matched = self._map.apply(
                fragment if isinstance(fragment, dict) else fragment.fields, document
            )
        else:
            return fragment
        self.unmatched -= matched
        return fragment
