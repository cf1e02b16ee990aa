"""OTLP's exports and answers, in protobuf or JSON."""

from collections.abc import Callable, Iterable, MutableSequence, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from fastapi import Request, Response
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

from venire.service.http.bodies import MOST_BYTES, malformed, read_body
from venire.service.http.problems import (
    PROTOBUF,
    PROTOBUF_TYPES,
    HttpProblem,
    json_response,
    media_type,
)
from venire.service.ingest.unsampled import Dropped, Glance, glance_at, glances_at_protobuf
from venire.sources import BadInput, parse_json
from venire.sources.formats.protobuf import MAX_PROTOBUF_BYTES
from venire.sources.schemas import otlp
from venire.sources.tracing.protobuf import events_in, spans_in

MOST_ENTRIES = 100_000


@dataclass(frozen=True, slots=True)
class Signal:
    name: str
    request: Any
    response: Any
    keys: tuple[str, str]  # of the export's one field
    rejected: str  # the field that counts what a partial success left out
    read: Callable[[Any], Iterable[object]]
    read_json: Callable[[dict[str, Any]], Iterable[object] | None]


TRACES = Signal(
    "traces",
    traces.ExportTraceServiceRequest,
    traces.ExportTraceServiceResponse,
    ("resourceSpans", "resource_spans"),
    "rejected_spans",
    lambda export: spans_in(export.resource_spans),
    otlp.TRACES.read,
)
LOGS = Signal(
    "logs",
    logs.ExportLogsServiceRequest,
    logs.ExportLogsServiceResponse,
    ("resourceLogs", "resource_logs"),
    "rejected_log_records",
    lambda export: events_in(export.resource_logs),
    otlp.LOGS.read,
)
METRICS = Signal(
    "metrics",
    metrics.ExportMetricsServiceRequest,
    metrics.ExportMetricsServiceResponse,
    ("resourceMetrics", "resource_metrics"),
    "rejected_data_points",
    lambda _: (),  # nothing in them can be judged
    lambda _: (),
)


@dataclass(slots=True)
class Export:
    signal: Signal
    body: bytes
    is_protobuf: bool
    entries: int = 0  # its spans, log records or metrics, once it is decoded
    dropped: Dropped = field(default_factory=Dropped)

    def decode(self) -> dict[str, Any]:
        """In OTLP's JSON shape, though ids may be in base64: `hex_id` reads both."""
        try:
            if self.is_protobuf:
                export = MessageToDict(self._message())
            else:
                export = self._counted(parse_json(self.body))
        except BadInput as fault:
            raise malformed(f"The body is {fault}.") from None
        key, other_spelling = self.signal.keys
        if type(export) is dict:
            resources = export.get(key, export.get(other_spelling, None if export else []))
            if type(resources) is list:
                return {key: resources}
        raise malformed(f"The body has no list `{key}`. Check the exporter's endpoint.")

    def fragments(self, drop: Callable[[list[Glance]], Dropped] | None = None) -> Iterable[object]:
        """Its spans, or those of its log records that are about a model call.

        `drop` names the traces to leave out.
        """
        if self.is_protobuf and drop and self.signal is TRACES:
            resources = self._message().resource_spans
            self.dropped = drop(list(glances_at_protobuf(resources)))
            return spans_in(resources, self.dropped.traces)
        if self.is_protobuf:
            found = self.signal.read(self._message())
        else:
            found = self.signal.read_json(self.decode()) or ()
        if not drop:
            return found
        found = list(found)
        glances = list(map(glance_at, found))
        self.dropped = drop(glances)
        return [
            it
            for it, at in zip(found, glances, strict=True)
            if at.trace_id not in self.dropped.traces
        ]

    def answer(self, rejected: int = 0, why: str = "") -> Response:
        partial = {self.signal.rejected: rejected, "error_message": why} if why else None
        message = self.signal.response(partial_success=partial)
        if self.is_protobuf:
            return Response(message.SerializeToString(), media_type=PROTOBUF)
        return json_response(MessageToDict(message))

    def _message(self) -> Any:
        try:
            return self._counted(self.signal.request.FromString(self.body))
        except DecodeError:
            raise malformed(f"The body is no {self.signal.request.__name__} in protobuf.") from None

    def _counted(self, message: Any) -> Any:
        self.entries = _count_entries(message)
        return message


def _count_entries(message: Any) -> int:
    """An empty span takes two bytes, so the limit on size alone allows many millions."""
    lists: list[Sequence[Any]] = [[message]]
    for _ in ("resources", "scopes", "entries"):
        level = chain.from_iterable(lists)
        lists = [v for each in level for v in _values(each) if isinstance(v, MutableSequence)]
        if sum(map(len, lists)) > MOST_ENTRIES:
            detail = f"The export is over the limit of {MOST_ENTRIES:,} spans or log records."
            raise HttpProblem(413, "too_many_records", detail, limit=MOST_ENTRIES)
    return sum(map(len, lists))


def _values(node: object) -> Iterable[Any]:
    if isinstance(node, Message):
        return (value for _, value in node.ListFields())
    return node.values() if isinstance(node, dict) else ()


async def read_export(request: Request, signal: Signal) -> Export:
    kind = media_type(request)
    is_protobuf = kind in PROTOBUF_TYPES
    if not (is_protobuf or kind == "application/json"):
        detail = f"Send `Content-Type: {PROTOBUF}` or `application/json`."
        raise HttpProblem(415, "unsupported_media_type", detail)
    body = await read_body(request, MAX_PROTOBUF_BYTES if is_protobuf else MOST_BYTES)
    return Export(signal, body, is_protobuf)
