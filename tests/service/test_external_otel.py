import anyio
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.common.log_encoder import encode_logs
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import (
    BatchLogRecordProcessor,
    InMemoryLogRecordExporter,
    SimpleLogRecordProcessor,
)
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as gen_ai
from serving import bearer, in_process, until
from support import rows, settings

from venire.mock import MockProvider

pytestmark = pytest.mark.asyncio

ROUTE = "/tt/api/v1/outcomes/otel"
OPEN = settings(outcomes={"otel_ingest": True})
EVENT = "gen_ai.evaluation.result"
NAME, RESPONSE = gen_ai.GEN_AI_EVALUATION_NAME, gen_ai.GEN_AI_RESPONSE_ID
SCORE, LABEL = gen_ai.GEN_AI_EVALUATION_SCORE_VALUE, gen_ai.GEN_AI_EVALUATION_SCORE_LABEL
SPAN = "eee19b7ec3c1b174"


def event(more=(), **fields):
    said = {NAME: "Relevance", SCORE: 0.5, RESPONSE: "r0", **dict(more)}
    kinds = {str: "stringValue", float: "doubleValue", int: "intValue"}
    pairs = [{"key": k, "value": {kinds[type(v)]: v}} for k, v in said.items() if v is not None]
    return {"eventName": EVENT, "attributes": pairs, **fields}


async def post(daemon, *events):
    body = {"resourceLogs": [{"scopeLogs": [{"logRecords": events}]}]}
    reply = await daemon.client.post(ROUTE, json=body, headers=bearer("ingest"))
    assert reply.status_code == 200, reply.text
    return reply.json()


def outside(project):
    return [o for o in project.outcomes() if o.source == "otel"]


async def test_the_sdk_exports_to_the_route(project):
    def run_app(url):
        logs = LoggerProvider(Resource.create({"service.name": "shop"}))
        exporter = OTLPLogExporter(url, headers=bearer("ingest"), compression=Compression.Gzip)
        logs.add_log_record_processor(BatchLogRecordProcessor(exporter))
        logger = logs.get_logger("checks", "1.4")
        said = {NAME: "Relevance", SCORE: 0.25, LABEL: "fail"}
        with TracerProvider().get_tracer("app").start_as_current_span("chat") as span:
            why = {gen_ai.GEN_AI_EVALUATION_EXPLANATION: "Off topic: 東京"}
            logger.emit(event_name=EVENT, attributes=said | why)
            logger.emit(body="an ordinary log line")
        for n in range(600):  # more than the SDK's batch, which is more than the JSON route's limit
            logger.emit(event_name=EVENT, attributes=said | {RESPONSE: f"chatcmpl-{n}"})
        logs.shutdown()
        return span.get_span_context()

    async with in_process(project, OPEN) as daemon:
        span = await anyio.to_thread.run_sync(run_app, daemon.url + ROUTE)
    o, *others = project.outcomes()
    assert (o.req_id, o.trace_id) == (f"{span.span_id:016x}", f"{span.trace_id:032x}")
    assert (o.evaluator, o.eval_ver, o.metric) == ("shop/Relevance", "1.4", "Relevance")
    assert (o.value, o.passed, o.reason) == (0.25, False, "Off topic: 東京")
    assert (o.basis, o.cost_usd) == ("reported", None)
    assert [it.req_id for it in others] == [f"chatcmpl-{n}" for n in range(600)]


async def test_protobuf_is_answered_in_protobuf(project):
    logs, kept = LoggerProvider(), InMemoryLogRecordExporter()
    logs.add_log_record_processor(SimpleLogRecordProcessor(kept))
    for score in (1.0, float("nan")):
        said = {NAME: "x", RESPONSE: "r0", SCORE: score}
        logs.get_logger("checks").emit(event_name=EVENT, attributes=said)
    body = encode_logs(kept.get_finished_logs()).SerializeToString()
    headers = {"content-type": "application/x-protobuf"}
    async with in_process(project, OPEN) as daemon:
        reply = await daemon.client.post(ROUTE, content=body, headers=headers)
        cut = await daemon.client.post(ROUTE, content=body[:-9], headers=headers)
    assert reply.headers["content-type"] == headers["content-type"]
    partial = ExportLogsServiceResponse.FromString(reply.content).partial_success
    assert partial.rejected_log_records == 1
    assert "finite" in partial.error_message
    assert (cut.status_code, cut.headers["content-type"]) == (400, headers["content-type"])
    assert Status.FromString(cut.content).message.startswith("malformed_body: ")
    assert [o.evaluator for o in project.outcomes()] == ["otel/x"]


async def test_which_id_names_the_request(project):
    events = [
        event({"tokentriage.request.id": "tt-1"}, spanId=SPAN),
        event(spanId=SPAN),
        event({RESPONSE: None}, spanId=SPAN.upper()),
        event({RESPONSE: "old", "event.name": EVENT}, eventName=""),
    ]
    async with in_process(project, OPEN) as daemon:
        for _ in range(2):
            receipt = await post(daemon, *events)
            assert (receipt["accepted"], "partialSuccess" in receipt) == (4, False)
    assert [o.req_id for o in project.outcomes()] == ["tt-1", "r0", SPAN, "old"]


async def test_a_span_finds_its_request_in_either_order(project, location):
    early, late = (event({RESPONSE: None, NAME: name}, spanId=SPAN) for name in ("early", "late"))
    async with in_process(project, project.complete(OPEN)) as daemon:
        await post(daemon, early)
        await project.score(MockProvider(), [rows(1)[0] | {"span_id": SPAN}])
        await until(lambda: outside(project)[0].req_id == "r0")
        receipt = await post(daemon, early, late)
    assert [it["effect"] for it in receipt["results"]] == ["unchanged", "added"]
    assert [(o.req_id, o.metric) for o in outside(project)] == [("r0", "early"), ("r0", "late")]


async def test_a_score_is_never_rescaled_or_read_as_a_pass(project, location):
    async with in_process(project, project.complete(OPEN)) as daemon:
        first = await post(daemon, event({SCORE: 4, LABEL: "Pass"}))
        await post(
            daemon,
            event({RESPONSE: "r1", SCORE: 1.0}),
            event({RESPONSE: "r2", SCORE: 3.5}),
            event({NAME: "Toxicity", SCORE: 1.0, LABEL: "toxic"}),
        )
    assert first["coerced"] == 1
    assert [(o.value, o.score, o.passed, o.tags) for o in project.outcomes()] == [
        (None, 4, True, ("label:Pass",)),
        (None, 1, None, ()),
        (None, None, None, ("score:3.5",)),
        (1.0, None, None, ("label:toxic",)),
    ]


async def test_an_error_is_no_score_and_gives_way_to_one(project, location):
    error = event({"error.type": "timeout", SCORE: 0.0})
    async with in_process(project, project.complete(OPEN)) as daemon:
        await post(daemon, error)
        assert [(o.status, o.cause, o.value) for o in outside(project)] == [
            ("failed", "timeout", None)
        ]
        assert (await post(daemon, event(), error))["accepted"] == 2
    assert [(o.status, o.value, o.cost_usd) for o in outside(project)] == [("scored", 0.5, None)]


async def test_refusals_are_a_partial_success(project):
    bad = {
        NAME: event({NAME: None}),
        RESPONSE: event({RESPONSE: None}, spanId="0" * 16),
        SCORE: event({SCORE: "high"}),
        "error.type": event({"error.type": "x" * 201}),
        "venire.evaluator": event({"venire.evaluator": "tone"}),
    }
    async with in_process(project, OPEN) as daemon:
        receipt = await post(daemon, *bad.values(), event(timeUnixNano=[1]), {"body": 1}, 5)
        assert (await daemon.client.post(ROUTE, json={})).json()["accepted"] == 0
        assert (await daemon.client.post(ROUTE, json={"outcomes": []})).status_code == 400
        assert (await daemon.client.post(ROUTE, headers=bearer("read"))).status_code == 403
        daemon.reload(settings(outcomes={"api_enabled": True}))
        off = await daemon.client.post(ROUTE, json={})
    assert [it["refusal"]["field"] for it in receipt["results"][:-1]] == list(bad)
    assert (receipt["accepted"], receipt["partialSuccess"]["rejectedLogRecords"]) == (1, "5")
    assert (off.status_code, off.json()["key"]) == (404, "evals.outcomes.otel_ingest")
