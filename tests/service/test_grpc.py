import asyncio
import socket
import subprocess
import sys
from base64 import b64encode
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import grpc
import pytest
from google.protobuf.json_format import ParseDict
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from grpc import StatusCode
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub
from otlp_exports import CALL, CONTENT, LABELS, span
from serving import as_command, in_process, until
from support import judge, rows, settings, wait_for

from venire.core import SetupError
from venire.mock import Failure, MockProvider
from venire.service.ingest.otlp import TRACES
from venire.service.ingest.span_join import SpanJoiner

EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
TOKEN = [("authorization", "Bearer ingest-token")]


def call(**attributes):
    _, export = span(CALL, LABELS | CONTENT | attributes)
    only = export["resourceSpans"][0]["scopeSpans"][0]["spans"][0]
    only |= {key: b64encode(bytes.fromhex(only[key])).decode() for key in ("traceId", "spanId")}
    return ParseDict(export, TRACES.request())


@asynccontextmanager
async def connected(project, *more, **options):
    async with in_process(project, *more, grpc=True, **options) as daemon:
        address = daemon.grpc_url.removeprefix("http://")
        async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            yield daemon, channel


async def refusal(sending):
    with pytest.raises(grpc.aio.AioRpcError) as refused:
        await sending
    return refused.value


def counted(daemon, name, **labels):
    return daemon.service.metrics.registry.get_sample_value(f"venire_{name}_total", labels)


APP = """
import os, openai
from opentelemetry import _logs, metrics

client = openai.OpenAI(api_key="sk-test", base_url=os.environ["APP_URL"])
asked = [{"role": "user", "content": "Capital of Japan?"}]
print(client.chat.completions.create(model="gpt-6-luna", messages=asked).id)
metrics.get_meter("app").create_counter("orders").add(1)
_logs.get_logger("app").emit(body="Done.")
"""


def test_an_app_under_opentelemetry_instrument_needs_only_the_endpoint_and_token(project):
    provider = MockProvider()
    provider.script("東京です", model="gpt-6-luna")
    project.configure()
    with provider.serve() as url, as_command(project, "--grpc-port", 0, url=url) as daemon:
        env = {
            "APP_URL": f"{url}/openai/v1",
            "TRACELOOP_TELEMETRY": "false",
            "OTEL_EXPORTER_OTLP_ENDPOINT": daemon.grpc_url,
            "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20ingest-token",
        }
        command = [Path(sys.executable).with_name("opentelemetry-instrument"), sys.executable]
        app = subprocess.run([*command, "-c", APP], env=env, capture_output=True, text=True)
        assert (app.returncode, app.stderr) == (0, "")
        wait_for(project.outcomes, 20)
        counters = daemon.client.get("/metrics").text
        assert daemon.stop() == 0
    assert [(o.req_id, o.status) for o in project.outcomes()] == [(app.stdout.strip(), "scored")]
    for door in ("logs", "metrics"):
        assert f'door="{door}",result="not_a_model_call"' in counters
    assert {line["level"] for line in daemon.log()} == {"info"}


@pytest.mark.asyncio
async def test_a_call_is_one_request_by_either_protocol(project):
    long = {"padding": "x" * 5 * 2**20}
    async with connected(project) as (daemon, channel):
        export = TraceServiceStub(channel).Export
        for compression in (grpc.Compression.Gzip, None):  # over gRPC's own limit of 4 MiB
            answer = await export(call(**long), metadata=TOKEN, compression=compression)
            assert not answer.HasField("partial_success")
        await daemon.drained()
        assert len(project.outcomes()) == 1
        path, same = span(CALL, LABELS | CONTENT)
        await daemon.client.post(path, json=same)
    assert [(o.req_id, o.span_id, o.status) for o in project.outcomes()] == [
        ("resp-1", CALL, "scored")
    ]


@pytest.mark.asyncio
async def test_an_unreadable_call_is_a_partial_success(project):
    async with connected(project) as (_, channel):
        broken = call()
        broken.resource_spans[0].scope_spans[0].spans[0].start_time_unix_nano = 2**64 - 1
        answer = await TraceServiceStub(channel).Export(broken, metadata=TOKEN)
    assert answer.partial_success.rejected_spans == 1
    assert "its time" in answer.partial_success.error_message


@pytest.mark.asyncio
async def test_a_refusal_that_a_retry_cannot_cure_says_so_and_is_counted(project):
    good = call().SerializeToString()
    cases = [
        (good, None, StatusCode.UNAUTHENTICATED, "no token"),
        (good, "mistyped", StatusCode.UNAUTHENTICATED, "not known"),
        (good, "read-token", StatusCode.PERMISSION_DENIED, "VENIRE_INGEST_TOKEN"),
        (b"\x0a\xff", "ingest-token", StatusCode.INVALID_ARGUMENT, "malformed_body"),
        (b"\x0a\x00" * 100_001, "ingest-token", StatusCode.INVALID_ARGUMENT, "100,000"),
        (bytes(2**26 + 1), "ingest-token", StatusCode.RESOURCE_EXHAUSTED, "larger than max"),
    ]
    async with connected(project) as (daemon, channel):
        for body, token, code, why in cases:
            metadata = [("authorization", f"Bearer {token}")] if token else []
            error = await refusal(channel.unary_unary(EXPORT)(body, metadata=metadata))
            assert (error.code(), why in error.details()) == (code, True), error.details()
            assert "google.rpc.retryinfo-bin" not in error.trailing_metadata()
        assert counted(daemon, "rejected", door="traces", code="unauthorized") == 2
        await until(lambda: counted(daemon, "rejected", door="traces", code="too_large_or_cut_off"))
        assert counted(daemon, "rejected", door="traces", code="malformed_body") == 1
    assert project.outcomes() == []


@pytest.mark.asyncio
async def test_a_full_backlog_asks_for_a_retry_and_then_takes_it(project):
    provider = MockProvider(Failure(503))
    config = settings(judge(), backlog={"max_requests": 2})
    async with connected(project, config, provider, haste=200) as (daemon, channel):
        export = TraceServiceStub(channel).Export
        await daemon.post(rows(2))
        error = await refusal(export(call(), metadata=TOKEN))
        trailers, retry = error.trailing_metadata(), RetryInfo()
        assert error.code() == StatusCode.UNAVAILABLE
        assert Status.FromString(trailers["grpc-status-details-bin"]).details[0].Unpack(retry)
        assert retry == RetryInfo.FromString(trailers["google.rpc.retryinfo-bin"])
        assert retry.retry_delay.seconds == 5
        provider.script(True)
        await daemon.drained()
        await export(call(), metadata=TOKEN)
        await daemon.drained()
    assert "resp-1" in {o.req_id for o in project.outcomes() if o.status == "scored"}


@pytest.mark.asyncio
@pytest.mark.parametrize("client_waits", [True, False])
async def test_a_stop_finishes_the_export_under_way(project, monkeypatch, client_waits):
    began, go_on, admit = asyncio.Event(), asyncio.Event(), SpanJoiner.admit
    admitted = []

    async def held(joiner, export):
        began.set()
        await go_on.wait()
        admitted.extend(await admit(joiner, export))
        return admitted

    monkeypatch.setattr(SpanJoiner, "admit", held)
    async with connected(project) as (daemon, channel):
        export = TraceServiceStub(channel).Export
        sending = export(call(), metadata=TOKEN)
        await began.wait()
        if not client_waits:
            sending.cancel()
        daemon.daemon.stop()
        monkeypatch.setattr(daemon.daemon, "stop", lambda: None)  # a second would give it up
        await anyio.wait_all_tasks_blocked()
        late = await refusal(export(call(), metadata=TOKEN))
        assert late.code() in (StatusCode.UNAVAILABLE, StatusCode.CANCELLED)  # both are retried
        go_on.set()
        if client_waits:
            await sending
    assert len(admitted) == 1
    async with in_process(project) as daemon:
        await daemon.drained()
    assert [o.req_id for o in project.outcomes()] == ["resp-1"]


@pytest.mark.asyncio
async def test_the_port_is_not_shared(project):
    async with connected(project) as (daemon, _):
        port = int(daemon.grpc_url.rpartition(":")[2])
        with pytest.raises(OSError, match="in use"):  # as another gRPC server would bind it
            socket.create_server(("127.0.0.1", port), reuse_port=True)
        with pytest.raises(SetupError, match=r"in use.*--grpc-port"):
            daemon.daemon.listen_for_grpc("127.0.0.1", port)


@pytest.mark.asyncio
async def test_connections_cannot_use_up_the_open_files(project, monkeypatch):
    monkeypatch.setattr("venire.service.grpc_server.most_connections", lambda: 2)
    async with connected(project) as (daemon, channel):
        await TraceServiceStub(channel).Export(call(), metadata=TOKEN)
        port = int(daemon.grpc_url.rpartition(":")[2])
        async with await anyio.connect_tcp("127.0.0.1", port) as second:
            with pytest.raises((anyio.EndOfStream, anyio.BrokenResourceError)):
                await second.receive()  # one that is let in gets the server's settings


@pytest.mark.asyncio
async def test_a_missing_extra_is_named(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "grpc", None)
    monkeypatch.delitem(sys.modules, "venire.service.grpc_server", raising=False)
    async with in_process(project) as daemon:
        with pytest.raises(SetupError, match=r"\[grpc\]"):
            daemon.daemon.listen_for_grpc("127.0.0.1", 0)
