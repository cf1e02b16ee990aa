"""One OTLP request in protobuf, as an exporter sends it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from venire.core import SetupError
from venire.sources.items import Parsed

MAX_PROTOBUF_BYTES = 64 * 2**20


def read_protobuf(stream: BinaryIO, name: str) -> Iterator[Parsed]:
    data = stream.read(MAX_PROTOBUF_BYTES + 1)
    export = _spans(data) or _log_records(data) if len(data) <= MAX_PROTOBUF_BYTES else None
    if export is None:
        raise SetupError(
            f"{name}: not one OTLP request of spans or logs, of up to "
            f"{MAX_PROTOBUF_BYTES >> 20} MiB; export it as OTLP's JSON."
        )
    yield name, MessageToDict(export)


def _spans(data: bytes) -> Any:
    """Protobuf does not name its type, and logs may parse as spans that have no ids."""
    with suppress(DecodeError):
        export = TracesData.FromString(data)
        scopes = (scope for resource in export.resource_spans for scope in resource.scope_spans)
        if any(span.trace_id for scope in scopes for span in scope.spans):
            return export
    return None


def _log_records(data: bytes) -> Any:
    with suppress(DecodeError):
        if (export := LogsData.FromString(data)).resource_logs:
            return export
    return None
