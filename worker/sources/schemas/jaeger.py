"""A trace as Jaeger's UI and query API give it."""

from typing import Any

from venire.sources.fragments import Fragment, Schema, Span
from venire.sources.parsing import as_text
from venire.sources.tracing.conventions import span_of
from venire.sources.values import as_name, objects_in


def _read(trace: dict[str, Any]) -> list[Fragment] | None:
    return [_span(span) for span in objects_in(trace["spans"])] if "spans" in trace else None


def _span(span: dict[str, Any]) -> Span:
    tags = _tags(span.get("tags"))
    parents = [ref.get("spanID") for ref in objects_in(span.get("references"))]
    logs = [_tags(log.get("fields")) for log in objects_in(span.get("logs"))]
    return span_of(
        Span(
            trace_id=_hex(span.get("traceID"), 32),
            span_id=_hex(span.get("spanID"), 16),
            parent_id=_hex(parents[0] if parents else span.get("parentSpanID"), 16),
            name=as_name(span.get("operationName")),
            failed=tags.get("error") is True or tags.get("otel.status_code") == "ERROR",
            is_entry=tags.get("span.kind") in ("server", "consumer"),
            lost_attributes=bool(tags.get("otel.dropped_attributes_count")),
            source=tags,
        ),
        span.get("startTime"),
        [(log.get("event"), log) for log in logs],
    )


def _tags(pairs: Any) -> dict[str, Any]:
    return {as_text(pair.get("key")): pair.get("value") for pair in objects_in(pairs)}


def _hex(value: Any, digits: int) -> str:
    """Jaeger drops leading zeros."""
    return name.lower().zfill(digits) if (name := as_name(value)) else ""


SCHEMA = Schema(("traceID",), _read)
