"""What one `venire serve` process takes in and judges, and its memory over a million requests.

python benchmarks/daemon.py [intake] [otlp] [judging] [--requests N]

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
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import harness
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

TOKEN = "benchmark-token"
BATCH = 100
STAMP = b"@" * 8  # each batch puts its own number here, in every id and prompt
SENDERS = 4


@dataclass(frozen=True)
class Job:
    name: str
    path: str
    content_type: str
    body: Callable[[], bytes]
    sample_rate: float
    requests: int


def stamped() -> list[dict[str, str]]:
    stamp = STAMP.decode()
    return [
        row | {"id": stamp + row["id"], "prompt": stamp + row["prompt"]}
        for row in harness.records(BATCH)
    ]


def as_records() -> bytes:
    return json.dumps({"requests": stamped()}).encode()


def as_spans() -> bytes:
    export = ExportTraceServiceRequest()
    spans = export.resource_spans.add().scope_spans.add().spans
    for n, row in enumerate(stamped(), 1):
        span = spans.add(trace_id=STAMP + n.to_bytes(8), span_id=n.to_bytes(8), name="chat")
        span.start_time_unix_nano = time.time_ns()
        said = {"input": ("user", row["prompt"]), "output": ("assistant", row["response"])}
        attributes = {
            f"{side}.messages": json.dumps([{"role": r, "parts": [{"type": "text", "content": t}]}])
            for side, (r, t) in said.items()
        }
        attributes |= {"operation.name": "chat", "provider.name": "anthropic"}
        attributes |= {"request.model": "claude-haiku-4-5", "response.id": row["id"]}
        for key, value in attributes.items():
            span.attributes.add(key=f"gen_ai.{key}", value={"string_value": value})
        for key in ("usage.input_tokens", "usage.output_tokens", "request.max_tokens"):
            span.attributes.add(key=f"gen_ai.{key}", value={"int_value": 300})
    return export.SerializeToString()


JOBS = {
    "intake": Job("records, 1%", "/v1/requests", "application/json", as_records, 0.01, 1_000_000),
    "otlp": Job("spans, 1%", "/v1/traces", "application/x-protobuf", as_spans, 0.01, 50_000),
    "judging": Job("records, all", "/v1/requests", "application/json", as_records, 1, 30_000),
}


@contextmanager
def daemon(folder: Path, mock: harness.Mock) -> Iterator[str]:
    command = [*harness.VENIRE, "serve", "--port", "0", "--json", "--concurrency", "256"]
    env = {**os.environ, **mock.environment, "VENIRE_ADMIN_TOKEN": TOKEN, "NO_PROXY": "*"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, env=env, **pipes) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.terminate()


async def metrics(client: aiohttp.ClientSession) -> dict[str, float]:
    async with client.get("/metrics") as reply:
        families = text_string_to_metric_families(await reply.text())
    return {family.name: sum(sample.value for sample in family.samples) for family in families}


async def drive(url: str, job: Job, requests: int) -> None:
    body, numbers = job.body(), iter(range(requests // BATCH))
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": job.content_type}
    megabytes = []

    async def send() -> None:
        for number in numbers:
            batch = body.replace(STAMP, b"%08d" % number)
            while True:
                async with client.post(job.path, data=batch) as reply:
                    await reply.read()
                if reply.status != 429:
                    break
                await asyncio.sleep(1)
            assert reply.status == 200, reply.status
            if (number + 1) * BATCH % (requests // 5) == 0:
                megabytes.append((await metrics(client))["process_resident_memory_bytes"] / 2**20)

    async with aiohttp.ClientSession(url, headers=headers) as client:
        before, began = await metrics(client), time.perf_counter()
        await asyncio.gather(*(send() for _ in range(SENDERS)))
        while (after := await metrics(client))["venire_backlog"]:
            await asyncio.sleep(0.1)
        seconds = time.perf_counter() - began
    assert after["venire_requests"] == requests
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
    parser.add_argument("--requests", type=int, help="a multiple of 500")
    options = parser.parse_args()
    harness.print_header(
        "input, sampled", "requests", "judged", "a second", "a CPU second", "MB at each fifth"
    )
    for job in (JOBS[name] for name in options.jobs or JOBS):
        with (
            harness.mock("--latency", 0.05) as mock,
            harness.project(harness.evaluator(job.sample_rate)) as folder,
            daemon(folder, mock) as url,
        ):
            asyncio.run(drive(url, job, options.requests or job.requests))


if __name__ == "__main__":
    main()
