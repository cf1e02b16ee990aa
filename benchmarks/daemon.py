"""What one `venire serve` process takes in and judges, and its memory over a million requests.

python3 run.py python benchmarks/daemon.py [JOB...] [--requests N] [--postgres URL]

Rates are given by the clock, and for each second of the daemon's CPU, all threads included. The
second is what it reaches with a core to itself. Linux only: both come from /metrics.
"""

import argparse
import asyncio
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import aiohttp
import grpc
import harness
import psycopg
from fleet import STORE, database
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from venire.service.ingest.unit_rules import ROOT_WAIT

TOKEN = "benchmark-token"
BATCH = 100
STAMP = b"@" * 8  # each batch puts its own number here, in every id and prompt
SENDERS = 4
LOG = "followed.jsonl"
GRPC = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


@dataclass(frozen=True)
class Job:
    name: str
    body: Callable[[], bytes]
    sample_rate: float
    requests: int
    path: str = "/v1/requests"  # or LOG, or GRPC
    content_type: str = "application/json"
    evaluators: int = 1
    unit: str = "call"
    batch: int = BATCH
    spans: int = 1  # for each request


def stamped(count: int = BATCH, **sizes: int) -> list[dict[str, str]]:
    stamp = STAMP.decode()
    return [
        row | {"id": stamp + row["id"], "prompt": stamp + row["prompt"]}
        for row in harness.records(count, **sizes)
    ]


def as_records(**sizes: int) -> bytes:
    return json.dumps({"requests": stamped(**sizes)}).encode()


def as_lines() -> bytes:
    return "".join(json.dumps(row) + "\n" for row in stamped()).encode()


def as_spans(others: int = 0, sessions: bool = False, count: int = BATCH) -> bytes:
    """Each call is in a trace with `others` spans of other things, or in a session of its own."""
    export = ExportTraceServiceRequest()
    spans = export.resource_spans.add().scope_spans.add().spans
    for n, row in enumerate(stamped(count), 1):
        span = spans.add(trace_id=STAMP + n.to_bytes(8), span_id=n.to_bytes(8), name="chat")
        span.start_time_unix_nano = time.time_ns()
        said = {"input": ("user", row["prompt"]), "output": ("assistant", row["response"])}
        attributes = {
            f"{side}.messages": json.dumps([{"role": r, "parts": [{"type": "text", "content": t}]}])
            for side, (r, t) in said.items()
        }
        attributes |= {"operation.name": "chat", "provider.name": "anthropic"}
        attributes |= {"request.model": "claude-haiku-4-5", "response.id": row["id"]}
        attributes |= {"conversation.id": row["id"]} if sessions else {}
        for key, value in attributes.items():
            span.attributes.add(key=f"gen_ai.{key}", value={"string_value": value})
        for key in ("usage.input_tokens", "usage.output_tokens", "request.max_tokens"):
            span.attributes.add(key=f"gen_ai.{key}", value={"int_value": 300})
        for other in range(others):
            child, span_id = span, (count + 1 + other).to_bytes(8)
            span = spans.add(trace_id=child.trace_id, span_id=span_id, name="GET /")
            child.parent_span_id = span_id
            for key in range(6):
                span.attributes.add(key=f"http.field{key}", value={"string_value": "GET"})
    return export.SerializeToString()


SPANS = "/v1/traces", "application/x-protobuf"
JOBS = {
    "intake": Job("records, 1%", as_records, 0.01, 1_000_000),
    "single": Job("one record a body, 1%", partial(as_records, count=1), 0.01, 20_000, batch=1),
    "large": Job("100 KB records, 1%", partial(as_records, prompt=99_000), 0.01, 20_000),
    "follow": Job("a followed file, 1%", as_lines, 0.01, 500_000, LOG),
    "otlp": Job("protobuf spans, 1%", as_spans, 0.01, 200_000, *SPANS),
    "sdk": Job(  # the SDKs export up to 512 spans at a time
        "protobuf spans, 500 a body, 1%",
        partial(as_spans, count=500),
        0.01,
        200_000,
        *SPANS,
        batch=500,
    ),
    "grpc": Job("the same over gRPC", partial(as_spans, count=500), 0.01, 200_000, GRPC, batch=500),
    "busy": Job("ten spans a call, 1%", partial(as_spans, 9), 0.01, 50_000, *SPANS, spans=10),
    "traces": Job(
        "ten spans a trace, 1%", partial(as_spans, 9), 0.01, 50_000, *SPANS, unit="trace", spans=10
    ),
    "sessions": Job(
        "open sessions, all", partial(as_spans, sessions=True), 1, 100_000, *SPANS, unit="session"
    ),
    "twenty": Job("records, 1% by 20 evaluators", as_records, 0.01, 100_000, evaluators=20),
    "judging": Job("records, all", as_records, 1, 30_000),
}


def evaluators(job: Job) -> list[dict[str, object]]:
    """Each asks its own question, so that they share no vote."""
    if job.evaluators == 1:
        return [harness.evaluator(job.sample_rate) | {"unit": job.unit}]
    judges = ({**harness.seat(), "criteria": f"Is rule {n} kept?"} for n in range(job.evaluators))
    return [
        harness.evaluator(job.sample_rate, **judge) | {"id": f"rule-{n}"}
        for n, judge in enumerate(judges)
    ]


@contextmanager
def daemon(folder: Path, mock: harness.Mock, job: Job) -> Iterator[dict[str, str]]:
    command = [*harness.VENIRE, "serve", "--port", "0", "--json", "--concurrency", "256"]
    (folder / LOG).touch()
    command += ["--follow", LOG, *(["--grpc-port", "0"] if job.path == GRPC else [])]
    env = {**os.environ, **mock.environment, "VENIRE_ADMIN_TOKEN": TOKEN, "NO_PROXY": "*"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, env=env, **pipes) as process:
        try:
            yield json.loads(process.stdout.readline())
        finally:
            process.terminate()


async def metrics(client: aiohttp.ClientSession) -> dict[str, float]:
    async with client.get("/metrics") as reply:
        families = text_string_to_metric_families(await reply.text())
    return {family.name: sum(sample.value for sample in family.samples) for family in families}


async def drive(urls: dict[str, str], folder: Path, job: Job, requests: int) -> None:
    body, numbers = job.body(), iter(range(requests // job.batch))
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": job.content_type}
    megabytes, counted = [], requests * job.spans

    async def deliver(batch: bytes) -> None:
        if job.path == LOG:
            with (folder / LOG).open("ab") as log:
                log.write(batch)
            return
        if job.path == GRPC:
            await channel.unary_unary(GRPC)(batch, metadata=[("authorization", f"Bearer {TOKEN}")])
            return
        while True:
            async with client.post(job.path, data=batch) as reply:
                await reply.read()
            if reply.status != 429:
                break
            await asyncio.sleep(1)
        assert reply.status == 200, reply.status

    async def send() -> None:
        for number in numbers:
            await deliver(body.replace(STAMP, b"%08d" % number))
            if (number + 1) * job.batch % (requests // 5) == 0:
                megabytes.append((await metrics(client))["process_resident_memory_bytes"] / 2**20)

    address = (urls["grpc_url"] or urls["url"]).removeprefix("http://")  # connects on first use
    async with (
        aiohttp.ClientSession(urls["url"], headers=headers) as client,
        grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        before, began = await metrics(client), time.perf_counter()
        await asyncio.gather(*(send() for _ in range(SENDERS)))
        while (after := await metrics(client))["venire_backlog"] or after[
            "venire_requests"
        ] < counted:
            await asyncio.sleep(0.1)
        seconds = time.perf_counter() - began
        if job.path in (SPANS[0], GRPC):  # closing the last traces is part of the cost
            await asyncio.sleep(ROOT_WAIT + 2)
            while (after := await metrics(client))["venire_backlog"]:
                await asyncio.sleep(0.1)
    assert after["venire_requests"] == counted
    assert after["venire_verdicts"] == after["venire_sampled"]
    cpu = after["process_cpu_seconds"] - before["process_cpu_seconds"]
    harness.print_row(
        job.name,
        *(f"{figure:,.0f}" for figure in (requests, after["venire_verdicts"])),
        *(f"{requests / spent:,.0f}" for spent in (seconds, cpu)),
        " ".join(f"{each:.0f}" for each in megabytes),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"of {', '.join(JOBS)}; by default all")
    parser.add_argument("--requests", type=int, help="a multiple of 2,500")
    parser.add_argument("--postgres", metavar="URL", help="use new databases on this server")
    options = parser.parse_args()
    harness.print_header(
        "input, sampled", "requests", "judged", "a second", "a CPU second", "MB at each fifth"
    )
    for job in (JOBS[name] for name in options.jobs or JOBS):
        with ExitStack() as stack:
            settings = {}
            if options.postgres:
                _, name = stack.enter_context(database(options.postgres))
                url = psycopg.conninfo.make_conninfo(options.postgres, dbname=name)
                os.environ["STORE_URL"], settings["store"] = url, STORE
            mock = stack.enter_context(harness.mock("--latency", 0.05))
            folder = stack.enter_context(harness.project(*evaluators(job), **settings))
            urls = stack.enter_context(daemon(folder, mock, job))
            asyncio.run(drive(urls, folder, job, options.requests or job.requests))


if __name__ == "__main__":
    main()
