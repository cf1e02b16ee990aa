"""Sends Venire's own outcomes to an OpenTelemetry collector, in the order of their commits."""

import gzip
import logging
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from urllib.parse import unquote

import anyio
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

from venire.config.schema.settings import OtelExport
from venire.core import SetupError
from venire.outcome import Outcome
from venire.service.context import ServiceContext
from venire.service.sinks.events import encode_events
from venire.service.sinks.outbox import TIMEOUT, delivery_error
from venire.store import Database
from venire.store.daemon.checkpoints import (
    ExportPage,
    has_unexported,
    next_export_page,
    save_export_checkpoint,
)
from venire.transports import shown_variable
from venire.transports.http.environment import read_url
from venire.transports.pool import ClientPool, HttpResponse

log = logging.getLogger(__name__)

PAGE_SIZE = 1000
_HEADER_NAME = re.compile(r"[\w.-]+", re.ASCII)
_LOGS_PATH = "/v1/logs"
_PROTOBUF = {"content-type": "application/x-protobuf", "content-encoding": "gzip"}
_CURE = "Check that the URL is the collector's OTLP/HTTP one (port 4318), and `headers_env`."


class Collector:
    name = "otel_export"

    def __init__(self, block: OtelExport, pool: ClientPool, service: ServiceContext) -> None:
        """Raises `SetupError` if a variable is unset or malformed."""
        egress, environ = service.config.egress, service.environ
        self._endpoint = pool.endpoint(egress, block.endpoint_env, timeout=TIMEOUT)
        url = read_url(environ, block.endpoint_env)
        path = url.path.rstrip("/").removesuffix(_LOGS_PATH) + _LOGS_PATH
        self._target = str(url.copy_with(path=path, username=None, password=None, fragment=None))
        self._headers = read_headers(environ, block.headers_env) if block.headers_env else {}
        self._reasons = bool(block.reasons)
        self._clock = service.clock

    def is_waiting(self, db: Database) -> bool:
        return has_unexported(db)

    def take(self, db: Database) -> ExportPage | None:
        return next_export_page(db, PAGE_SIZE)

    def remove(self, db: Database, page: ExportPage) -> None:
        save_export_checkpoint(db, page.last_seq)

    async def send(self, page: ExportPage) -> None:
        if page.rows:
            await self._send(page)

    async def _send(self, page: ExportPage) -> None:
        rows, count = page.rows, len(page.rows)
        response = await self._post(await anyio.to_thread.run_sync(self._encode, page.outcomes()))
        if _is_accepted(response):
            self._note_rejections(response)
        elif response.status == 413 and count > 1:
            await self._send(page._replace(rows=rows[: count // 2]))
            await self._send(page._replace(rows=rows[count // 2 :]))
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


def read_headers(environ: Mapping[str, str], name: str) -> dict[str, str]:
    """Written as in OTEL_EXPORTER_OTLP_HEADERS, percent-encoded or not."""
    headers = {}
    for pair in environ.get(name, "").strip().strip(",").split(","):
        key, equals, value = (unquote(part).strip() for part in pair.partition("="))
        if not (equals and _HEADER_NAME.fullmatch(key) and value.isascii() and value.isprintable()):
            shown = shown_variable(name, "headers_env")
            raise SetupError(f"Set {shown} to `name=value,name=value`, in ASCII and on one line.")
        headers[key.lower()] = value
    return headers


def _is_accepted(response: HttpResponse) -> bool:
    """HTML means that the URL is a web page, whatever the status."""
    return 200 <= response.status < 300 and "html" not in response.headers.get("content-type", "")


def _log_loss(count: int, why: str) -> None:
    message = "The collector rejected %d events, which are not sent again. %s"
    log.error(message, count, why, extra={"action": "export_rejected"})
