"""Spans and events straight from OTLP's protobuf: by way of JSON takes three times as long."""

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import ResourceLogs
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, Status
from opentelemetry.proto.trace.v1.trace_pb2 import Span as ProtoSpan

from venire.sources.decoding.media import placeholder
from venire.sources.fragments import MessageEvent, Span
from venire.sources.tracing.conventions import event_of, span_of
from venire.sources.values import as_name, mapping_of

# A slice of a repeated field is a list, and much quicker to go through.

_ERROR = Status.STATUS_CODE_ERROR
_ENTRY_KINDS = (ProtoSpan.SPAN_KIND_SERVER, ProtoSpan.SPAN_KIND_CONSUMER)


def spans_in(resources: Iterable[ResourceSpans], but: Container[str] = ()) -> Iterator[Span]:
    """`but` has the ids of traces to leave out."""
    for resource in resources:
        for scope in resource.scope_spans:
            version = scope.scope.version
            for span in scope.spans:
                if (trace_id := _hex(span.trace_id)) in but:
                    continue
                found = Span(
                    trace_id=trace_id,
                    span_id=_hex(span.span_id),
                    parent_id=_hex(span.parent_span_id),
                    name=as_name(span.name),
                    failed=span.status.code == _ERROR,
                    error=span.status.message or None,
                    is_entry=span.kind in _ENTRY_KINDS,
                    lost_attributes=span.dropped_attributes_count > 0,
                    source=_pairs(span.attributes),
                )
                events = [(event.name, _pairs(event.attributes)) for event in span.events[:]]
                yield span_of(found, span.start_time_unix_nano, events, version)


def events_in(resources: Iterable[ResourceLogs]) -> Iterator[Span | MessageEvent]:
    for resource in resources:
        for scope in resource.scope_logs:
            for entry in scope.log_records:
                if event := event_of(
                    entry.event_name,
                    _hex(entry.trace_id),
                    _hex(entry.span_id),
                    entry.time_unix_nano or entry.observed_time_unix_nano,
                    mapping_of(plain_value(entry.body)),
                    _pairs(entry.attributes),
                ):
                    yield event


def _hex(raw: bytes) -> str:
    return raw.hex() if any(raw) else ""


def _pairs(pairs: Sequence[KeyValue]) -> dict[str, Any]:
    return {pair.key: (value := pair.value).string_value or plain_value(value) for pair in pairs[:]}


def plain_value(value: AnyValue) -> Any:
    match kind := value.WhichOneof("value"):
        case "array_value":
            return [plain_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _pairs(value.kvlist_value.values)
        case "bytes_value":
            return placeholder("")
        case "double_value" if not math.isfinite(value.double_value):
            return None
    return getattr(value, kind) if kind else None
