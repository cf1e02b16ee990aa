"""Outcomes from outside, on the same paths as the TokenTriage gateway's."""

from datetime import UTC, datetime
from typing import Annotated, Any

import anyio
import msgspec
from fastapi import APIRouter, Request, Response
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)

from venire.service.bodies import malformed, media_type, read_body
from venire.service.context import CurrentService
from venire.service.doors.otel import read_events
from venire.service.doors.typed import MOST_ITEMS, write_outcomes
from venire.service.doors.writing import Receipt, write_entries
from venire.service.problems import Problem, feature_absent, json_response
from venire.service.tokens import Role, needs
from venire.sources.items import BadInput
from venire.sources.parsing import parse_json

router = APIRouter(prefix="/tt/api/v1/outcomes")

_MOST_TYPED_BYTES = 4 * 2**20
_PROTOBUF = "application/x-protobuf"


@router.post("")
async def post_outcomes(
    request: Request, service: CurrentService, role: Annotated[Role, needs("ingest")]
) -> Response:
    """Take up to 200 outcomes, human labels or items of feedback, as `{"outcomes": [...]}`."""
    if not service.config.settings.evals.outcomes.api_enabled:
        raise feature_absent("evals.outcomes.api_enabled")
    items = _object(await read_body(request, _MOST_TYPED_BYTES)).get("outcomes")
    if not isinstance(items, list):
        raise malformed('Send `{"outcomes": [...]}`.')
    if len(items) > MOST_ITEMS:
        detail = f"The limit is {MOST_ITEMS} outcomes a request. None was stored. Send fewer."
        raise Problem(413, "too_many_outcomes", detail, limit=MOST_ITEMS)
    return json_response(await write_outcomes(service, items, admin=role == "admin"))


@router.post("/otel", dependencies=[needs("ingest")])
async def post_evaluation_events(request: Request, service: CurrentService) -> Response:
    """Take `gen_ai.evaluation.result` events, as OTLP/HTTP logs in protobuf or JSON."""
    if not service.config.settings.evals.outcomes.otel_ingest:
        raise feature_absent("evals.outcomes.otel_ingest")
    is_protobuf = media_type(request) == _PROTOBUF
    body, now = await read_body(request), datetime.fromtimestamp(service.clock.time(), UTC)
    decode = _from_protobuf if is_protobuf else _from_json
    entries = await anyio.to_thread.run_sync(lambda: read_events(decode(body), now))
    receipt = await write_entries(service, entries)
    reply = _otlp_reply(receipt)
    if is_protobuf:
        return Response(reply.SerializeToString(), media_type=_PROTOBUF)
    # OTLP has its JSON readers pass over the keys that they do not know.
    return json_response(msgspec.structs.asdict(receipt) | MessageToDict(reply))


def _object(body: bytes) -> dict[str, Any]:
    try:
        parsed = parse_json(body)
    except BadInput as error:
        raise malformed(f"The body is {error}.") from None
    if not isinstance(parsed, dict):
        raise malformed("The body must be a JSON object.")
    return parsed


def _from_json(body: bytes) -> dict[str, Any]:
    export = _object(body)
    if export and export.keys().isdisjoint(("resourceLogs", "resourceSpans")):
        raise malformed("The body has no `resourceLogs`. Send OTLP logs.")
    return export


def _from_protobuf(body: bytes) -> dict[str, Any]:
    try:
        return MessageToDict(ExportLogsServiceRequest.FromString(body))
    except DecodeError:
        raise malformed("The body is not OTLP logs in protobuf. Use a log exporter.") from None


def _otlp_reply(receipt: Receipt) -> ExportLogsServiceResponse:
    reply = ExportLogsServiceResponse()
    if receipt.refused:
        details = dict.fromkeys(it.refusal.detail for it in receipt.results if it.refusal)
        reply.partial_success.rejected_log_records = receipt.refused
        reply.partial_success.error_message = " ".join(details)
    return reply
