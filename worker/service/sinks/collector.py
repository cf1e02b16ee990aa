"""Sends outcomes to an OpenTelemetry collector as `gen_ai.evaluation.result` events, in order."""

import gzip
import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from importlib.metadata import version

import anyio
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import (
    SEVERITY_NUMBER_INFO,
    SEVERITY_NUMBER_WARN,
    LogRecord,
)

from venire.config.schema.settings import OtelExport
from venire.outcome import KEPT, Outcome
from venire.service.context import ServiceContext
from venire.service.ingest.external.otel import EVENT
from venire.service.sinks.outbox import TIMEOUT, delivery_error
from venire.store import Database
from venire.store.daemon.checkpoints import (
    ExportPage,
    has_unexported,
    next_export_page,
    save_export_checkpoint,
)
from venire.transports.http.environment import read_headers, read_url
from venire.transports.pool import ClientPool, HttpResponse

log = logging.getLogger(__name__)

PAGE_SIZE = 1000
_VERSION = version("venire")
_TRACE_ID = re.compile(r"(?:[0-9a-f]{16}){1,2}")  # Jaeger's and Zipkin's may be half length
_SPAN_ID = re.compile(r"[0-9a-f]{16}")
_LOGS_PATH = "/v1/logs"
_PROTOBUF = {"content-type": "application/x-protobuf", "content-encoding": "gzip"}
_CURE = "Check that the URL is the collector's OTLP/HTTP one (port 4318), and `headers_env`."


class Collector:
    name = "otel_export"

    def __init__(self, block: OtelExport, pool: ClientPool, service: ServiceContext) -> None:
        """Raises `SetupError` if a variable is unset or malformed."""
        egress, environ = service.config.settings.egress_for(block), service.environ
        self._endpoint = pool.endpoint(egress, block.endpoint_env, timeout=TIMEOUT)
        url = read_url(environ, block.endpoint_env)
        path = url.path.rstrip("/").removesuffix(_LOGS_PATH) + _LOGS_PATH
        self._target = str(url.copy_with(path=path, username=None, password=None, fragment=None))
        self._headers = read_headers(environ, block.headers_env) if block.headers_env else {}
        self._reasons = block.reasons
        self._clock = service.clock

    def is_waiting(self, db: Database) -> bool:
        return has_unexported(db)

    def take(self, db: Database) -> ExportPage | None:
        return next_export_page(db, PAGE_SIZE)

    def remove(self, db: Database, page: ExportPage) -> None:
        save_export_checkpoint(db, page.last_seq)

    async def send(self, page: ExportPage) -> None:
        rows, count = page.rows, len(page.rows)
        if not rows:
            return
        response = await self._post(await anyio.to_thread.run_sync(self._encode, page.outcomes()))
        if _is_accepted(response):
            self._note_rejections(response)
        elif response.status == 413 and count > 1:
            await self.send(page._replace(rows=rows[: count // 2]))
            await self.send(page._replace(rows=rows[count // 2 :]))
        # OTLP forbids sending bad data again. A wrong port or key can also give a 400, so drop
        # the events only if an empty request is accepted.
        elif response.status in (400, 413) and _is_accepted(await self._post(self._encode([]))):
            _log_loss(count, f"HTTP {response.status}. Its own log should say why.")
        else:
            raise delivery_error(response, self._clock.time(), _CURE)

    def _encode(self, outcomes: Iterable[tuple[float, Outcome]]) -> bytes:
        return gzip.compress(encode_events(outcomes, reasons=self._reasons), compresslevel=1)

    async def _post(self, body: bytes) -> HttpResponse:
        headers = self._headers | _PROTOBUF
        return await self._endpoint.request("POST", self._target, body=body, headers=headers)

    def _note_rejections(self, response: HttpResponse) -> None:
        with suppress(DecodeError):
            partial = ExportLogsServiceResponse.FromString(response.body).partial_success
            if partial.rejected_log_records:
                message = partial.error_message
                for secret in (word for value in self._headers.values() for word in value.split()):
                    message = message.replace(secret, "[hidden]")
                _log_loss(partial.rejected_log_records, self._endpoint.masker.line(message))


def _is_accepted(response: HttpResponse) -> bool:
    """HTML means that the URL is a web page, whatever the status."""
    return 200 <= response.status < 300 and "html" not in response.headers.get("content-type", "")


def _log_loss(count: int, why: str) -> None:
    message = "The collector rejected %d events, which are not sent again. %s"
    log.error(message, count, why, extra={"action": "export_rejected"})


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
    if outcome.choice or outcome.passed is None:
        return outcome.choice
    return "pass" if outcome.passed else "fail"


def _uid(o: Outcome, nanos: int) -> str:
    """The same in every delivery of one event."""
    identity = f"{o.req_id}\0{o.evaluator}\0{o.eval_ver}\0{o.content_hash}\0{o.status}\0{nanos}"
    identity += f"\0{o.model}\0{o.tags}"
    return sha256(identity.encode()).hexdigest()[:32]
