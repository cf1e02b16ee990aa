"""Reads OpenTelemetry's `gen_ai.evaluation.result` events, and Langfuse's scores, as outcomes."""

import math
from contextlib import suppress
from datetime import datetime
from typing import Any

from venire.service.ingest.external.writing import (
    MOST_NAME,
    Entry,
    Refusal,
    is_name,
    outside_outcome,
)
from venire.sources.dates import Dates
from venire.sources.items import BadInput
from venire.sources.schemas.otlp import attributes_of, hex_id
from venire.sources.values import as_name, first, mapping_of, objects_in
from venire.store.judging.external import on_own_scale

EVENT = "gen_ai.evaluation.result"

_NAME = "gen_ai.evaluation.name"
_SCORE = "gen_ai.evaluation.score.value"
_LABEL = "gen_ai.evaluation.score.label"
# Any other label has a meaning only for its producer: "toxic" and "true" may be good or bad.
_PASSES = dict.fromkeys(("pass", "passed", "correct"), True)
_PASSES |= dict.fromkeys(("fail", "failed", "incorrect"), False)

Json = dict[str, Any]


def read_events(export: Json, now: datetime) -> list[Entry | Refusal]:
    """One for each evaluation event. Other log records are ignored."""
    entries = []
    for resource in objects_in(export["resourceLogs"]):
        service = as_name(attributes_of(mapping_of(resource.get("resource"))).get("service.name"))
        producer = service if service and not service.startswith("unknown_service") else "otel"
        for scope in objects_in(first(resource, "scopeLogs", "scope_logs")):
            version = as_name(mapping_of(scope.get("scope")).get("version")) or "unversioned"
            for event in objects_in(first(scope, "logRecords", "log_records")):
                attributes = attributes_of(event)
                if (
                    first(event, "eventName", "event_name") or attributes.get("event.name")
                ) == EVENT:
                    entries.append(_read(event, attributes, producer, version, now))
    return entries


def read_langfuse_score(score: Json, now: datetime) -> Entry | Refusal:
    """It names no scale, nor who gave it, and so is read as an event is."""
    value = score.get("value")
    is_label = isinstance(value, str)
    if is_label and not (score.get("dataType") in (None, "CATEGORICAL") and is_name(str(value))):
        return Refusal("invalid_field", "value", "Free text is no score.")
    span_id = score.get("observationId")
    event = {
        "traceId": score.get("traceId"),
        "spanId": span_id,
        "timeUnixNano": score.get("timestamp"),
    }
    attributes = {
        _NAME: score.get("name"),
        _LABEL if is_label else _SCORE: value,
        "gen_ai.evaluation.explanation": score.get("comment"),
        "gen_ai.response.id": None if span_id else first(score, "traceId", "sessionId"),
    }
    return _read(event, attributes, "langfuse", "unversioned", now)


def _read(
    event: Json, attributes: Json, producer: str, version: str, now: datetime
) -> Entry | Refusal:
    if "venire.evaluator" in attributes:
        detail = "Venire exported this event itself. Keep the collector from sending it back."
        return Refusal("reserved_evaluator", "venire.evaluator", detail)
    metric = as_name(attributes.get(_NAME))
    if not metric:
        return Refusal("missing_field", _NAME, f"`{_NAME}` is required.")
    names = {key: attributes.get(key) for key in (_NAME, "error.type", "gen_ai.response.model")}
    for field, name in (names | {"service.name": producer, "scope.version": version}).items():
        if not is_name(as_name(name) or ""):
            detail = f"`{field}` must be one line of text, of up to {MOST_NAME} bytes."
            return Refusal("invalid_field", field, detail)
    evaluator = f"{producer}/{metric}"  # no id in a configuration has a slash
    span_id = hex_id(first(event, "spanId", "span_id")) or None
    ids = (attributes.get("tokentriage.request.id"), attributes.get("gen_ai.response.id"), span_id)
    req_id = next(filter(None, map(as_name, ids)), None)
    if not req_id:
        detail = "Emit the event in the judged span's context, or set `gen_ai.response.id`."
        return Refusal("missing_field", "gen_ai.response.id", detail)
    result_fields = _result(attributes)
    if isinstance(result_fields, Refusal):
        return result_fields
    reason = attributes.get("gen_ai.evaluation.explanation")
    outcome = outside_outcome(
        *(req_id, evaluator, version, metric, "otel", _time(event) or now),
        reason=reason if isinstance(reason, str) else None,
        model=as_name(attributes.get("gen_ai.response.model")),
        trace_id=hex_id(first(event, "traceId", "trace_id")) or None,
        span_id=span_id,
        **result_fields,
    )
    if outcome.value is not None and not 0 <= outcome.value <= 1:
        return Entry(on_own_scale(outcome), coerced=True)
    return Entry(outcome, coerced=outcome.eval_ver != version)


def _result(attributes: Json) -> Json | Refusal:
    if cause := as_name(attributes.get("error.type")):
        return {"cause": cause}  # a failure is never a score, whatever stands beside it
    raw, label = attributes.get(_SCORE), as_name(attributes.get(_LABEL))
    if raw is None and label is None:
        return Refusal("missing_field", _SCORE, f"Give `{_SCORE}`, `{_LABEL}` or `error.type`.")
    tags = (f"label:{label}",) if label else ()
    result_fields: Json = {"passed": _PASSES.get((label or "").casefold()), "tags": tags}
    if raw is None:
        return result_fields
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(score := float(raw)):
            return result_fields | {"value": score}
    return Refusal("invalid_field", _SCORE, f"`{_SCORE}` must be a finite number.")


def _time(event: Json) -> datetime | None:
    for key in ("timeUnixNano", "time_unix_nano", "observedTimeUnixNano"):
        with suppress(BadInput):
            if event.get(key) and (moment := Dates().read(event[key])):
                return moment
    return None
