import gzip
import json
import os
import subprocess
import sys
import time
from functools import partial
from itertools import permutations

import pytest
from clocks import StoppedClock
from google.protobuf.json_format import Parse, ParseDict
from google.rpc.code_pb2 import INVALID_ARGUMENT
from google.rpc.status_pb2 import Status
from otlp_exports import CALL, CHAT, CONTENT, DETAILS, LABELS, MESSAGES, WRAPPER, span
from serving import as_command, in_process, until
from support import wait_for

from venire.mock import MockProvider
from venire.service.ingest.otlp import METRICS, PROTOBUF
from venire.service.ingest.span_join import SPAN_WAIT
from venire.store.admin.purge import purge

APP = """
import os, openai
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

traces, logs = TracerProvider(), LoggerProvider()
traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
client = openai.OpenAI(api_key="sk-test", base_url=os.environ["APP_URL"])
instrumentor = OpenAIInstrumentor(use_attributes=os.environ["TEXT_IN"] == "spans")
instrumentor.instrument(tracer_provider=traces, logger_provider=logs)
for exports in ([traces, logs], [logs, traces], []):
    with traces.get_tracer("app").start_as_current_span("handle") as span:
        asked = [{"role": "user", "content": f"Capital of Japan? {span.context.span_id}"}]
        print(client.chat.completions.create(model="gpt-6-luna", messages=asked).id)
    for provider in exports:
        provider.force_flush()
"""


@pytest.mark.parametrize("text_in", ["spans", "events"])
def test_calls_that_the_real_sdk_exports_are_judged(project, text_in):
    provider = MockProvider()
    provider.script("東京です & a < b", model="gpt-6-luna")
    project.configure()
    with provider.serve() as url, as_command(project, url=url) as daemon:
        environment = {
            "TEXT_IN": text_in,
            "APP_URL": f"{url}/openai/v1",
            "OTEL_EXPORTER_OTLP_ENDPOINT": daemon.url,
            "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20ingest-token",
            "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
            "TRACELOOP_TELEMETRY": "false",
        }
        env = {k: v for k, v in os.environ.items() if not k.startswith("OTEL_")} | environment
        app = subprocess.run([sys.executable, "-c", APP], env=env, capture_output=True, text=True)
        assert app.returncode == 0, app.stderr
        wait_for(lambda: len(project.outcomes()) >= 3, 20)
        assert daemon.stop() == 0
    outcomes = project.outcomes()
    assert [(o.status, o.model) for o in outcomes] == [("scored", "gpt-6-luna")] * 3
    assert {o.req_id for o in outcomes} == set(app.stdout.split())
    judged = [call.text for call in provider.calls if call.model != "gpt-6-luna"]
    assert len(judged) == 3
    assert all("Capital of Japan?" in text and "東京です & a < b" in text for text in judged)


NO_ID = {**CHAT, "gen_ai.request.model": "gpt-6-luna", **CONTENT}
WAYS = {
    "wrapper": ([span(CALL, NO_ID, WRAPPER)], [span(WRAPPER, NO_ID)]),
    "details": ([span(CALL, LABELS)], DETAILS),
    "details twice": ([span(CALL, LABELS | CONTENT)], DETAILS),
    "messages": ([span(CALL, LABELS)], MESSAGES),
    "messages twice": ([span(CALL, LABELS | CONTENT)], MESSAGES),
    "messages and wrapper": (
        [span(CALL, LABELS, WRAPPER), span(WRAPPER, LABELS | CONTENT)],
        MESSAGES,
    ),
}


@pytest.mark.asyncio
@pytest.mark.parametrize(
    "exports",
    [
        pytest.param(first + second, id=f"{name}-{order}")
        for name, parts in WAYS.items()
        for order, (first, second) in enumerate(permutations(parts))
    ],
)
async def test_one_call_in_several_exports_is_judged_once(project, exports):
    async with in_process(project) as daemon:
        for path, export in exports * 2:
            assert (await daemon.client.post(path, json=export)).json() == {}
    (outcome,) = project.outcomes()
    assert (outcome.status, outcome.model) == ("scored", "gpt-6-luna")
    assert (outcome.req_id == "resp-1") == ("resp-1" in str(exports))


@pytest.mark.asyncio
async def test_a_span_and_its_events_meet_across_a_fleet(project, location):
    async with in_process(project) as one, in_process(project) as two:
        for daemon, (path, export) in zip(
            (one, one, two), (*MESSAGES, span(CALL, LABELS)), strict=True
        ):
            await daemon.client.post(path, json=export)
        await two.drained()
    assert [(o.req_id, o.model) for o in project.outcomes()] == [("resp-1", "gpt-6-luna")]


@pytest.mark.asyncio
async def test_events_whose_span_never_comes_are_judged_without_it(project, location):
    async with in_process(project, haste=1) as daemon:
        for path, export in MESSAGES:
            await daemon.client.post(path, json=export)
        daemon.provider.clock.offset += SPAN_WAIT
        await until(lambda: daemon.provider.calls)
    assert [(o.req_id, o.status) for o in project.outcomes()] == [(CALL, "scored")]


@pytest.mark.asyncio
@pytest.mark.parametrize("name", [CALL, "resp-1"])
async def test_events_purged_while_they_wait_for_their_span_are_never_sent(project, store, name):
    clock = StoppedClock(time.time())  # so that they are not released meanwhile
    async with in_process(project, clock=clock) as daemon:
        for path, export in MESSAGES:
            await daemon.client.post(path, json=export)
        purge(store, [name])
        path, export = span(CALL, LABELS)
        await daemon.client.post(path, json=export)
    assert (daemon.provider.calls, project.outcomes()) == ([], [])
    with store.reading() as db:
        assert "Because" not in str(db.query("SELECT record FROM halves"))


@pytest.mark.asyncio
async def test_a_saved_export_is_pointed_to_the_route_that_reads_it(project):
    path, export = span(CALL, LABELS | CONTENT)
    async with in_process(project) as daemon:
        for saved in ([export], {"batches": export["resourceSpans"]}):
            assert "/v1/requests" in (await daemon.client.post(path, json=saved)).json()["message"]
            assert (await daemon.client.post("/v1/requests", json=saved)).json()["accepted"] == 1
        assert "/v1/requests" not in (await daemon.client.post(path, json=[1])).json()["message"]


@pytest.mark.asyncio
async def test_a_bad_export_is_named_and_an_empty_one_is_fine(project):
    as_json, as_protobuf = {"Content-Type": "application/json"}, {"Content-Type": PROTOBUF}
    cases = [
        (b"", as_protobuf, 200),
        (b"{}", as_json, 200),
        (b"\x0a\xff", as_protobuf, 400),
        (b"\x0a\x00" * 100_001, as_protobuf, 413),
        (b"[1]", as_json, 400),
        (json.dumps(DETAILS[0][1]), as_json, 400),
        (b"{}", {"Content-Type": "text/plain"}, 415),
        (gzip.compress(bytes(2**26 + 1), 1), as_protobuf | {"Content-Encoding": "gzip"}, 413),
    ]
    async with in_process(project) as daemon:
        for body, headers, status in cases:
            answer = await daemon.client.post("/v1/traces", content=body, headers=headers)
            kind = "application/problem+json" if status == 415 else headers["Content-Type"]
            assert (answer.status_code, answer.headers["Content-Type"]) == (status, kind)
            if status in (400, 413):
                said = status_in(answer)
                assert said.code == INVALID_ARGUMENT
                assert said.message.startswith(("malformed_body: The", "too_many", "body_too"))


def status_in(answer):
    """Strictly, as an exporter reads it."""
    if answer.headers["Content-Type"] == PROTOBUF:
        return Status.FromString(answer.content)
    return Parse(answer.text, Status())


@pytest.mark.asyncio
@pytest.mark.parametrize("kind", [PROTOBUF, "application/json"])
async def test_an_exporter_is_told_a_wrong_token_from_none(project, kind):
    async with in_process(project) as daemon:
        for offered, why in (("", "no token"), ("Bearer mistyped", "not known")):
            headers = {"Authorization": offered, "Content-Type": kind}
            answer = await daemon.client.post("/v1/logs", headers=headers)
            assert (answer.status_code, answer.headers["Content-Type"]) == (401, kind)
            assert why in status_in(answer).message


@pytest.mark.asyncio
async def test_metrics_are_counted_and_dropped(project):
    export = {"resourceMetrics": [{"scopeMetrics": [{"metrics": [{"name": "a"}, {"name": "b"}]}]}]}
    packed = ParseDict(export, METRICS.request()).SerializeToString()
    async with in_process(project) as daemon:
        post = partial(daemon.client.post, "/v1/metrics")
        assert (await post(json=export)).json() == {}
        assert (await post(content=packed, headers={"Content-Type": PROTOBUF})).status_code == 200
        assert (await post(json=span(CALL, LABELS | CONTENT)[1])).status_code == 400
        counters = (await daemon.client.get("/metrics")).text
    assert 'venire_requests_total{door="metrics",result="not_a_model_call"} 4.0' in counters
