"""Langfuse exports: a trace with its observations, or observations one by one."""

from typing import Any

from venire.sources.columns import side_fields
from venire.sources.decoding import Copies, stored_as_json
from venire.sources.fragments import Fields, Fragment, Schema, Span
from venire.sources.parsing import as_text
from venire.sources.tracing.kinds import KINDS
from venire.sources.values import as_group_id, as_name, first, mapping_of, objects_in, text_or_none

_TYPES = (
    *("GENERATION", "SPAN", "EVENT", "AGENT", "TOOL", "CHAIN"),
    *("RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL"),
)
_SESSION = ("sessionId", "session_id")
_SPAN_COPY = ("attributes", "resourceAttributes", "scope")
_TRACE_COLUMNS = frozenset(("bookmarked", "htmlPath"))


def _read_trace(export: dict[str, Any]) -> list[Fragment] | None:
    trace = mapping_of(export.get("trace")) or export
    observations = objects_in(export.get("observations") or trace.get("observations"))
    spans = [_span(each, trace) for each in observations if each.get("type") in _TYPES]
    calls = [span.fields for span in spans if span.is_call]
    if calls or (spans and trace.get("output") is None):
        own = _fields(trace, trace)
        if calls:
            _add_copies(calls, own)
        _add_ends(spans, own)
        return [*spans]
    is_trace = trace is not export or not _TRACE_COLUMNS.isdisjoint(trace)
    if not is_trace or not trace.keys() >= {"input", "output", "timestamp"}:
        return None
    added = side_fields(trace)  # such as a column of references
    return [added | _fields(trace, trace) | {"id": trace.get("id"), "ts": trace["timestamp"]}]


def _add_copies(calls: list[Fields], trace: Fields) -> None:
    """A trace's own text is that of its only call, or of its last if no call has any."""
    if len(calls) == 1 or not any(call["prompt"] or call["response"] for call in calls):
        last = max(reversed(calls), key=lambda call: as_text(call["ts"]))
        for field in ("prompt", "response"):
            last[field] = Copies((last[field], trace[field]))


def _add_ends(spans: list[Span], trace: Fields) -> None:
    """What a trace was asked and gave back is that of its root."""
    for span in spans:
        if not (span.parent_id or span.is_call or span.kind in ("tool", "retriever")):
            for field in ("prompt", "response"):
                span.fields[field] = span.fields[field] or trace[field]


def _read_observation(row: dict[str, Any]) -> list[Fragment] | None:
    return [_span(row, {})] if row.get("type") in _TYPES else None


def _span(observation: dict[str, Any], trace: dict[str, Any]) -> Span:
    parent = first(observation, "parentObservationId", "parent_observation_id")
    return Span(
        trace_id=as_name(first(observation, "traceId", "trace_id") or trace.get("id")) or "",
        span_id=as_name(observation.get("id")) or "",
        parent_id=as_name(parent) or "",
        name=as_name(observation.get("name")),
        is_call=observation["type"] == "GENERATION",
        kind=KINDS.get(observation["type"].lower()),
        session=as_group_id(first(observation, *_SESSION) or first(trace, *_SESSION)),
        failed=observation.get("level") == "ERROR",
        error=text_or_none(first(observation, "statusMessage", "status_message")),
        is_open=observation["type"] != "EVENT" and observation.get("endTime", "") is None,
        fields=_fields(observation, trace),
        source=observation,
    )


def _fields(observation: dict[str, Any], trace: dict[str, Any]) -> dict[str, Any]:
    return {
        "prompt": stored_as_json(observation.get("input")),
        "response": stored_as_json(observation.get("output")),
        "model": first(observation, "model", "providedModelName", "provided_model_name"),
        "ts": first(observation, "startTime", "start_time"),
        "tags": trace.get("tags") or first(observation, "traceTags", "tags"),
        "metadata": _metadata(trace) | _metadata(observation),
    }


def _metadata(holder: dict[str, Any]) -> dict[str, Any]:
    """Without the copy of the span that Langfuse keeps there."""
    values = mapping_of(holder.get("metadata"))
    return {key: values[key] for key in values if key not in _SPAN_COPY}


TRACE = Schema(("trace", "observations", *_TRACE_COLUMNS), _read_trace)
OBSERVATION = Schema(("traceId", "trace_id"), _read_observation)
