"""Spans straight from OTLP's protobuf, which is many times faster than by way of JSON."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, Status

from venire.sources.conventions import span_of
from venire.sources.found import Span
from venire.sources.media import placeholder
from venire.sources.values import as_name

_ERROR = Status.STATUS_CODE_ERROR


def spans_in(resources: Iterable[ResourceSpans]) -> Iterator[Span]:
    for resource in resources:
        for scope in resource.scope_spans:
            for span in scope.spans:
                found = Span(
                    trace_id=_hex(span.trace_id),
                    span_id=_hex(span.span_id),
                    parent_id=_hex(span.parent_span_id),
                    name=as_name(span.name),
                    failed=span.status.code == _ERROR,
                    source=_pairs(span.attributes[:]),
                )
                events = [(event.name, _pairs(event.attributes)) for event in span.events[:]]
                yield span_of(found, span.start_time_unix_nano, events)


def _hex(raw: bytes) -> str:
    return raw.hex() if any(raw) else ""


def _pairs(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: (value := pair.value).string_value or _plain(value) for pair in pairs}


def _plain(value: AnyValue) -> Any:
    match kind := value.WhichOneof("value"):
        case "array_value":
            return [_plain(item) for item in value.array_value.values]
        case "kvlist_value":
            return _pairs(value.kvlist_value.values)
        case "bytes_value":
            return placeholder("")
        case "double_value" if not math.isfinite(value.double_value):
            return None
    return getattr(value, kind) if kind else None
