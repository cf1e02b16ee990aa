"""Sends Venire's own outcomes to an OpenTelemetry collector, in the order of their commits."""

import gzip
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

import anyio
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

from venire.config.schema.settings import OtelExport
from venire.core import SetupError
from venire.service.context import ServiceContext
from venire.service.sinks.events import encode_events
from venire.service.sinks.outbox import TIMEOUT, refusal
from venire.store import Database
from venire.store.db.counters import read_counter, set_counter
from venire.store.db.database import Row
from venire.store.judging.outcomes import COLUMNS, outcome_from
from venire.store.judging.rollups import last_seq
from venire.transports import shown_variable
from venire.transports.http.environment import read_url
from venire.transports.pool import ClientPool, HttpResponse

log = logging.getLogger(__name__)

BATCH = 1000
_BOOKMARK = "otel_exported"
_HEADER_NAME = re.compile(r"[\w.-]+", re.ASCII)
_LOGS_PATH = "/v1/logs"
_PROTOBUF = {"content-type": "application/x-protobuf", "content-encoding": "gzip"}
_CURE = "Check that the URL is the collector's OTLP/HTTP one (port 4318), and `headers_env`."


class Batch(NamedTuple):
    last: int
    rows: list[Row]


class Collector:
    name = "otel_export"

    def __init__(self, block: OtelExport, network: ClientPool, service: ServiceContext) -> None:
        """Raises `SetupError` if a variable is unset or malformed."""
        egress, environ = service.config.egress, service.environ
        self._destination = network.endpoint(egress, block.endpoint_env, timeout=TIMEOUT)
        url = read_url(environ, block.endpoint_env)
        path = url.path.rstrip("/").removesuffix(_LOGS_PATH) + _LOGS_PATH
        self._target = str(url.copy_with(path=path, username=None, password=None, fragment=None))
        self._given = read_headers(environ, block.headers_env) if block.headers_env else {}
        self._reasons = bool(block.reasons)
        self._clock = service.clock
        self._text_since = 0.0  # as of the batch in hand

    def is_waiting(self, db: Database) -> bool:
        return last_seq(db) > read_counter(db, _BOOKMARK)

    def take(self, db: Database) -> Batch | None:
        self._text_since = db.text_since
        # Outside producers' rows are passed over, so that two systems cannot feed each other.
        rows = db.query(
            f"SELECT seq, judged_at, source, {COLUMNS} FROM outcomes"
            " WHERE seq > ? ORDER BY seq LIMIT ?",
            [read_counter(db, _BOOKMARK), BATCH],
        )
        return Batch(rows[-1][0], [row for row in rows if row[2] == "venire"]) if rows else None

    def remove(self, db: Database, batch: Batch) -> None:
        set_counter(db, _BOOKMARK, max(batch.last, read_counter(db, _BOOKMARK)))

    async def send(self, batch: Batch) -> None:
        if batch.rows:
            await self._send(batch.rows)

    async def _send(self, rows: list[Row]) -> None:
        count = len(rows)
        answer = await self._post(await anyio.to_thread.run_sync(self._encode, rows))
        if _took_it(answer):
            self._note_rejections(answer)
        elif answer.status == 413 and count > 1:
            await self._send(rows[: count // 2])
            await self._send(rows[count // 2 :])
        # OTLP forbids sending bad data again. A wrong port or key can draw a 400 too, but then
        # so does an empty request, and nothing must be lost over that.
        elif answer.status in (400, 413) and _took_it(await self._post(self._encode([]))):
            _log_loss(count, f"HTTP {answer.status}. Its own log should say why.")
        else:
            raise refusal(answer, self._clock.time(), _CURE)

    def _encode(self, rows: list[Row]) -> bytes:
        outcomes = ((row[1], outcome_from(row[3:], self._text_since)) for row in rows)
        return gzip.compress(encode_events(outcomes, reasons=self._reasons), compresslevel=1)

    async def _post(self, body: bytes) -> HttpResponse:
        headers = self._given | _PROTOBUF
        return await self._destination.request("POST", self._target, body=body, headers=headers)

    def _note_rejections(self, answer: HttpResponse) -> None:
        with suppress(DecodeError):
            partial = ExportLogsServiceResponse.FromString(answer.body).partial_success
            if partial.rejected_log_records:
                said = partial.error_message
                for secret in (word for value in self._given.values() for word in value.split()):
                    said = said.replace(secret, "[hidden]")
                _log_loss(partial.rejected_log_records, self._destination.masker.line(said))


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


def _took_it(answer: HttpResponse) -> bool:
    """A web page that answers 200 is no collector."""
    return 200 <= answer.status < 300 and "html" not in answer.headers.get("content-type", "")


def _log_loss(count: int, why: str) -> None:
    message = "The collector rejected %d events, which are not sent again. %s"
    log.error(message, count, why, extra={"action": "export_rejected"})
