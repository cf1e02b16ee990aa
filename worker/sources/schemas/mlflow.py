"""MLflow's traces: as `Trace.to_json` writes them, or as the rows of `search_traces`."""

from typing import Any

from venire.sources.fragments import Fragment, Schema, Span
from venire.sources.items import BadInput, UnknownSchema
from venire.sources.literals import structure_in
from venire.sources.parsing import as_text, parse_json
from venire.sources.schemas.otlp import flat_span
from venire.sources.tracing.functions import add_function
from venire.sources.values import as_group_id, as_name, first, object_in, objects_in

_CALLS = ("llm", "chat_model")
_METADATA = ("trace_metadata", "request_metadata")
_NO_SPANS = (
    "an MLflow trace whose spans are missing or cut; export it with search_traces("
    'return_type="list"), and write each trace\'s to_json() on a line'
)


def _read(row: dict[str, Any]) -> list[Fragment] | None:
    trace = object_in(row.get("trace")) or row
    info = object_in(trace.get("info")) or row
    logged = object_in(trace.get("data")).get("spans") or row.get("spans")
    spans = objects_in(structure_in(logged))
    metadata = object_in(first(info, *_METADATA))
    if not any("mlflow.traceRequestId" in object_in(span.get("attributes")) for span in spans):
        if not any(key.startswith("mlflow.") for key in metadata):
            return None
        if not spans:
            raise UnknownSchema(_NO_SPANS)
    trace_id = as_name(first(info, "trace_id", "request_id"))
    session = as_group_id(metadata.get("mlflow.trace.session"))
    return [_span(span, trace_id, session) for span in spans]


def _span(row: dict[str, Any], trace_id: str | None, session: str | None) -> Span:
    attributes = {key: _decoded(value) for key, value in object_in(row.get("attributes")).items()}
    span = flat_span(row, attributes)
    span.trace_id = trace_id or span.trace_id  # as assessments name it
    span.session = span.session or session
    if span.is_call and any(copy is not None for copy in span.fields["prompt"]):
        return span  # it came from another tracer, by OTLP
    kind = as_text(attributes.get("mlflow.spanType") or "unknown").lower()
    span.is_call = span.is_call or kind in _CALLS
    span.fields["model"] = span.fields["model"] or first(attributes, "mlflow.llm.model", "model")
    span.fields["tools"] = attributes.get("mlflow.chat.tools")
    asked, answer = map(attributes.get, ("mlflow.spanInputs", "mlflow.spanOutputs"))
    return add_function(span, kind, asked, None if answer == "null" else answer)


def _decoded(value: Any) -> Any:
    """Every attribute is stored as JSON. Objects stay so, as they would be in OTLP."""
    try:
        return parse_json(value.encode()) if type(value) is str and value[:1] == '"' else value
    except BadInput:
        return value


SCHEMA = Schema(("info", "spans", "trace", *_METADATA), _read)
