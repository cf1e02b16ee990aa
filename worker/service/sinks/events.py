"""Outcomes as `gen_ai.evaluation.result` events, in OTLP's protobuf."""

import re
from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256
from importlib.metadata import version

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import (
    SEVERITY_NUMBER_INFO,
    SEVERITY_NUMBER_WARN,
    LogRecord,
)

from venire.outcome import KEPT, Outcome
from venire.service.ingest.external.otel import EVENT

_VERSION = version("venire")
_TRACE_ID = re.compile(r"(?:[0-9a-f]{16}){1,2}")  # Jaeger's and Zipkin's may be half length
_SPAN_ID = re.compile(r"[0-9a-f]{16}")


def encode_events(outcomes: Iterable[tuple[float, Outcome]], *, reasons: bool) -> bytes:
    """Each outcome comes with the time of its judging."""
    request = ExportLogsServiceRequest()
    resource = request.resource_logs.add()
    resource.resource.attributes.append(_attribute("service.name", "venire"))
    scope = resource.scope_logs.add()
    scope.scope.name, scope.scope.version = "venire", _VERSION
    for judged_at, outcome in outcomes:
        nanos = round(judged_at * 1e6) * 1000
        event = scope.log_records.add(
            event_name=EVENT,
            time_unix_nano=nanos,
            observed_time_unix_nano=nanos,
            severity_number=(
                SEVERITY_NUMBER_INFO if outcome.status in KEPT else SEVERITY_NUMBER_WARN
            ),
        )
        trace_id, span_id = outcome.trace_id or "", outcome.span_id or ""
        if _TRACE_ID.fullmatch(trace_id) and _SPAN_ID.fullmatch(span_id):
            event.trace_id = bytes.fromhex(trace_id.zfill(32))
            event.span_id = bytes.fromhex(span_id)
        event.MergeFromString(_encode_attributes(*_common_attributes(outcome)))
        add = event.attributes.add
        add(key="log.record.uid").value.string_value = _uid(outcome, nanos)
        if outcome.req_id != span_id:
            add(key="gen_ai.response.id").value.string_value = outcome.req_id
        if reasons and outcome.reason:
            add(key="gen_ai.evaluation.explanation").value.string_value = outcome.reason
        if outcome.cost_usd is not None:
            add(key="venire.cost_usd").value.double_value = outcome.cost_usd
    return request.SerializeToString()


def _common_attributes(o: Outcome) -> tuple[tuple[str, str | float | None], ...]:
    return (
        ("gen_ai.evaluation.name", o.metric),
        ("gen_ai.evaluation.score.value", o.value),
        ("gen_ai.evaluation.score.label", _label(o)),
        ("error.type", None if o.status in KEPT else o.cause or "_OTHER"),
        ("venire.evaluator", o.evaluator),
        ("venire.eval_ver", o.eval_ver),
        ("venire.status", o.status),
        ("venire.basis", o.basis),
        ("venire.inclusion_p", o.inclusion_p),
        ("venire.model", o.model),
    )


@lru_cache(maxsize=1024)
def _encode_attributes(*pairs: tuple[str, str | float | None]) -> bytes:
    """Most attributes repeat from one outcome to the next, and building them is the main cost."""
    attributes = [_attribute(key, value) for key, value in pairs if value is not None]
    return LogRecord(attributes=attributes).SerializeToString()


def _attribute(key: str, value: str | float) -> KeyValue:
    if isinstance(value, str):
        return KeyValue(key=key, value=AnyValue(string_value=value))
    return KeyValue(key=key, value=AnyValue(double_value=value))


def _label(outcome: Outcome) -> str | None:
    if outcome.status == "abstained":
        return "abstained"
    if outcome.winner or outcome.passed is None:
        return outcome.winner
    return "pass" if outcome.passed else "fail"


def _uid(o: Outcome, nanos: int) -> str:
    """The same in every delivery of one event."""
    identity = f"{o.req_id}\0{o.evaluator}\0{o.eval_ver}\0{o.content_hash}\0{o.status}\0{nanos}"
    identity += f"\0{o.model}\0{o.tags}"
    return sha256(identity.encode()).hexdigest()[:32]
