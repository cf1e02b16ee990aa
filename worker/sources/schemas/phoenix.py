"""Phoenix's spans: from its REST API, or as the rows of a data frame."""

from collections.abc import Iterator
from typing import Any

from venire.sources.fragments import Fragment, Schema
from venire.sources.literals import structure_in
from venire.sources.parsing import as_text
from venire.sources.schemas.otlp import attributes_of, flat_span
from venire.sources.tracing.functions import add_function
from venire.sources.tracing.indexed import whole_value
from venire.sources.values import first, objects_in

_COLUMN = "attributes."
_KIND = "openinference.span.kind"
# Phoenix gathers indexed attributes into these lists.
_LISTS = (
    *("llm.input_messages", "llm.output_messages", "llm.tools", "retrieval.documents"),
    *(".tool_calls", ".contents", "gen_ai.prompt", "gen_ai.completion"),
)
_WHOLE_VALUES = ("put.value", ".arguments", ".json_schema", ".invocation_parameters", ".content")


def _read(row: dict[str, Any]) -> list[Fragment] | None:
    given = structure_in(row.get("attributes"))
    columns = {key[len(_COLUMN) :]: row[key] for key in row if key.startswith(_COLUMN)}
    if type(given) is list:
        given = attributes_of({"attributes": given})
    if type(given) is not dict and not columns:
        return None
    attributes = dict(_flattened(columns | (given if type(given) is dict else {})))
    if (kind := first(row, "span_kind", "spanKind")) not in (None, "UNKNOWN"):
        attributes.setdefault(_KIND, kind)
    span = flat_span(row, attributes)
    if not (span.span_id and span.trace_id) and _KIND not in attributes:
        return None
    if span.is_call:
        return [span]
    asked, answer = (whole_value(attributes, side) for side in ("input", "output"))
    return [add_function(span, as_text(attributes.get(_KIND)).lower(), asked, answer)]


def _flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The attributes as the tracer set them."""
    for name, given in values.items():
        key = prefix + name
        may_be_a_cell = not prefix and ("." not in key or key.endswith(_LISTS))
        value = structure_in(given) if may_be_a_cell else given
        if type(value) is dict and not key.endswith(_WHOLE_VALUES):
            yield from _flattened(value, f"{key}.")
        elif key.endswith(_LISTS) and (items := objects_in(value)):
            for index, item in enumerate(items):
                yield from _flattened(item, f"{key}.{index}.")
        elif given is not None:
            yield key, given


SCHEMA = Schema(("attributes", "span_kind", "context.span_id", _COLUMN + _KIND), _read)
