"""OTLP traces and logs as JSON, and Grafana Tempo's export of the same."""

import re
from base64 import b64decode
from collections.abc import Iterator
from typing import Any

from venire.sources.decoding.media import placeholder
from venire.sources.fragments import Fragment, MessageEvent, Schema, Span
from venire.sources.literals import structure_in
from venire.sources.parsing import as_text
from venire.sources.tracing.conventions import event_of, span_of
from venire.sources.values import as_name, first, mapping_of, object_in, objects_in, text_or_none

_TRACE_KEYS = ("resourceSpans", "resource_spans", "batches")
_LOG_KEYS = ("resourceLogs", "resource_logs")
_ENTRY_KINDS = (2, 5, "SPAN_KIND_SERVER", "SPAN_KIND_CONSUMER")
_BASE64_ID = re.compile(r"[\w+/-]{11}=|[\w+/-]{22}==", re.ASCII)


def _read_traces(export: dict[str, Any]) -> Iterator[Fragment] | None:
    resources = first(export, *_TRACE_KEYS) or mapping_of(export.get("trace")).get("resourceSpans")
    if not objects_in(resources) and export.keys().isdisjoint(_TRACE_KEYS[:2]):
        return None
    return (
        _span(span, version)
        for resource in objects_in(resources)
        for scope in objects_in(
            first(resource, "scopeSpans", "scope_spans", "instrumentationLibrarySpans")
        )
        for version in [as_name(mapping_of(scope.get("scope")).get("version")) or ""]
        for span in objects_in(scope.get("spans"))
    )


def _read_logs(export: dict[str, Any]) -> Iterator[Fragment]:
    for resource in objects_in(first(export, *_LOG_KEYS)):
        for scope in objects_in(first(resource, "scopeLogs", "scope_logs")):
            for entry in objects_in(first(scope, "logRecords", "log_records")):
                if found := _event(entry):
                    yield found


def _span(span: dict[str, Any], tracer_version: str) -> Span:
    events = objects_in(span.get("events"))
    return span_of(
        Span(
            trace_id=hex_id(first(span, "traceId", "trace_id")),
            span_id=hex_id(first(span, "spanId", "span_id")),
            parent_id=hex_id(first(span, "parentSpanId", "parent_span_id")),
            name=as_name(span.get("name")),
            failed=mapping_of(span.get("status")).get("code") in (2, "STATUS_CODE_ERROR"),
            error=text_or_none(mapping_of(span.get("status")).get("message")),
            is_entry=span.get("kind") in _ENTRY_KINDS,
            lost_attributes=bool(first(span, "droppedAttributesCount", "dropped_attributes_count")),
            source=attributes_of(span),
        ),
        first(span, "startTimeUnixNano", "start_time_unix_nano"),
        [(event.get("name"), attributes_of(event)) for event in events],
        tracer_version,
    )


def flat_span(row: dict[str, Any], attributes: dict[str, Any]) -> Span:
    """A span that a trace store exports by itself, under OTLP's names or the Python SDK's."""
    context = object_in(row.get("context"))

    def named(name: str, other: str) -> str:
        return hex_id(first(row, name, f"context.{name}", other) or first(context, name, other))

    logged = object_in(row.get("status"))
    status = first(row, "status_code", "statusCode") or first(logged, "code", "status_code")
    events = objects_in(structure_in(row.get("events")))
    return span_of(
        Span(
            trace_id=named("trace_id", "traceId"),
            span_id=named("span_id", "spanId"),
            parent_id=hex_id(first(row, "parent_id", "parent_span_id", "parentId")),
            name=as_name(row.get("name")),
            failed=status in (2, "ERROR", "STATUS_CODE_ERROR"),
            error=text_or_none(row.get("status_message") or logged.get("message")),
            source=attributes,
        ),
        first(row, "start_time", "start_time_unix_nano", "startTime"),
        [(it.get("name"), object_in(it.get("attributes")) or attributes_of(it)) for it in events],
    )


def _event(entry: dict[str, Any]) -> Span | MessageEvent | None:
    time = first(entry, "timeUnixNano", "time_unix_nano")
    if time in (None, 0, "0"):
        time = first(entry, "observedTimeUnixNano", "observed_time_unix_nano")
    return event_of(
        first(entry, "eventName", "event_name"),
        hex_id(first(entry, "traceId", "trace_id")),
        hex_id(first(entry, "spanId", "span_id")),
        time,
        mapping_of(_value(entry.get("body"))),
        attributes_of(entry),
    )


def attributes_of(holder: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a span, event or log record, as plain values."""
    return _pairs(holder.get("attributes"))


def _pairs(pairs: Any) -> dict[str, Any]:
    values = {}
    for pair in objects_in(pairs):
        key, wrapped = pair.get("key"), pair.get("value")
        if type(key) is str and type(wrapped) is dict and "stringValue" in wrapped:
            values[key] = wrapped["stringValue"]  # most are, and calls are the cost here
        else:
            values[as_text(key)] = _value(wrapped)
    return values


def _value(wrapped: Any) -> Any:
    if type(wrapped) is not dict:
        return wrapped
    kind, value = next((pair for pair in wrapped.items() if pair[1] is not None), ("", None))
    if kind.startswith("array"):
        return [_value(item) for item in objects_in(mapping_of(value).get("values"))]
    if kind.startswith("kvlist"):
        return _pairs(mapping_of(value).get("values"))
    if kind.startswith("int") and type(value) is str and re.fullmatch(r"-?\d{1,19}", value):
        return int(value)
    return placeholder("") if kind.startswith("bytes") else value


def hex_id(value: Any) -> str:
    """OTLP's JSON has ids in hex; protobuf's generic JSON has them in base64. Empty if unset."""
    name = (as_name(value) or "").removeprefix("0x")
    if name.endswith("=") and _BASE64_ID.fullmatch(name):
        name = b64decode(name, b"-_").hex()
    return name.lower() if name.strip("0") else ""


TRACES = Schema((*_TRACE_KEYS, "trace"), _read_traces)
LOGS = Schema(_LOG_KEYS, _read_logs)
