"""Requests in, as OpenTelemetry spans and log events."""

from functools import partial

from fastapi import APIRouter, Request, Response

from venire.judges import Record
from venire.service.context import CurrentService, Service
from venire.service.http.bodies import malformed, takes
from venire.service.http.problems import HttpProblem
from venire.service.http.routes.requests import MOST_RECORDS, documents
from venire.service.http.tokens import needs
from venire.service.ingest.otlp import LOGS, PROTOBUF, TRACES, Signal, read_export
from venire.service.ingest.parsing import Reading
from venire.sources import Unreadable

router = APIRouter(tags=["intake"], dependencies=[needs("ingest")])


@router.post("/v1/traces", openapi_extra=takes(PROTOBUF, example={"resourceSpans": []}))
async def take_traces(request: Request, service: CurrentService) -> Response:
    """OTLP/HTTP. Each span of a model call becomes a record."""
    return await _take(request, service, TRACES)


@router.post("/v1/logs", openapi_extra=takes(PROTOBUF, example={"resourceLogs": []}))
async def take_logs(request: Request, service: CurrentService) -> Response:
    """OTLP/HTTP. The `gen_ai` events of a model call become a record."""
    return await _take(request, service, LOGS)


async def _take(request: Request, service: Service, signal: Signal) -> Response:
    intake = service.open_intake()
    export = await read_export(request, signal)
    try:
        items = await intake.calls.admit(export)
    except HttpProblem as problem:
        if problem.status == 400 and not export.is_protobuf and await _has_records(export.body):
            raise malformed(f"{problem} To send a saved file, POST it to /v1/requests.") from None
        raise
    faults = [item.why for item in items if isinstance(item, Unreadable)]
    return export.answer(len(faults), faults[0]) if faults else export.answer()


async def _has_records(body: bytes) -> bool:
    try:
        items = await Reading().items(partial(documents, body), len(body), MOST_RECORDS)
    except HttpProblem:
        return False
    return any(type(item) is Record for item in items)
