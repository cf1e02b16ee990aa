"""Routes that accept OpenTelemetry's exports, and what gRPC shares with them."""

import anyio
from fastapi import APIRouter, Request, Response

from venire.service.context import CurrentService, ServiceContext
from venire.service.http.bodies import malformed, takes
from venire.service.http.problems import PROTOBUF, HttpProblem
from venire.service.ingest.otlp import LOGS, METRICS, TRACES, Export, Signal, read_export
from venire.service.ingest.span_join import SpanJoiner
from venire.service.routes.requests import check_accepting, has_records
from venire.sources import Unreadable

router = APIRouter(tags=["intake"])  # whoever includes it says which token it needs


@router.post("/v1/traces", openapi_extra=takes(PROTOBUF, example={"resourceSpans": []}))
async def take_traces(request: Request, service: CurrentService) -> Response:
    """OTLP/HTTP. Each span of a model call becomes a record."""
    return await _take(request, service, TRACES)


@router.post("/v1/logs", openapi_extra=takes(PROTOBUF, example={"resourceLogs": []}))
async def take_logs(request: Request, service: CurrentService) -> Response:
    """OTLP/HTTP. The `gen_ai` events of a model call become a record."""
    return await _take(request, service, LOGS)


@router.post("/v1/metrics", openapi_extra=takes(PROTOBUF, example={"resourceMetrics": []}))
async def take_metrics(request: Request, service: CurrentService) -> Response:
    """OTLP/HTTP. Metrics are counted and dropped, so that their exporter logs no errors."""
    return await _take(request, service, METRICS)


async def _take(request: Request, service: ServiceContext, signal: Signal) -> Response:
    check_accepting(request, service)
    export = await read_export(request, signal)
    try:
        return await take_export(service, request.app.state.span_joiner, export)
    except HttpProblem as problem:
        if problem.status == 400 and not export.is_protobuf and await has_records(export.body):
            raise malformed(f"{problem} To send a saved file, POST it to /v1/requests.") from None
        raise


async def take_export(service: ServiceContext, joiner: SpanJoiner, export: Export) -> Response:
    """Answers once the export's sample is durable. Unreadable calls make it a partial success."""
    if export.signal is METRICS:
        await anyio.to_thread.run_sync(export.fragments)  # checks and counts them
        service.losses.pass_over(METRICS.name, "not_a_model_call", export.entries)
        return export.answer()
    faults = [item.why for item in await joiner.admit(export) if isinstance(item, Unreadable)]
    return export.answer(len(faults), faults[0]) if faults else export.answer()
