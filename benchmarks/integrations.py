"""Time the two outcome routes and the OpenTelemetry export, through `venire serve`.

python3 run.py python benchmarks/integrations.py [--outcomes N] [--requests N]
"""

import argparse
import gzip
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from statistics import median
from threading import Thread
from uuid import uuid4

import httpx
from evidence import fill
from google.protobuf.json_format import ParseDict
from harness import VENIRE, cpu_seconds, evaluator, print_header, print_row, project
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from venire.config import load_config
from venire.store import Store

ITEMS = 200
ROUTE = "/tt/api/v1/outcomes"
JSON, PROTOBUF = "application/json", "application/x-protobuf"
ENVIRONMENT = {
    "JUDGE_KEY": "benchmark-key",
    "JUDGE_URL": "http://127.0.0.1:9",
    "VENIRE_ADMIN_TOKEN": "benchmark",
    "NO_PROXY": "*",
}


def typed(source: str) -> bytes:
    names = {"metric": "faithful", "evaluator": "other", "eval_ver": "1", "source": source}
    items = [{"req_id": uuid4().hex, **names, "value": n % 2} for n in range(ITEMS)]
    return json.dumps({"outcomes": items}).encode()


def events() -> dict:
    def event() -> dict:
        said = {
            "gen_ai.evaluation.name": {"stringValue": "Relevance"},
            "gen_ai.evaluation.score.value": {"doubleValue": 0.8},
            "gen_ai.evaluation.score.label": {"stringValue": "pass"},
            "gen_ai.evaluation.explanation": {"stringValue": "It answers the question. " * 4},
            "gen_ai.response.id": {"stringValue": uuid4().hex},
        }
        pairs = [{"key": key, "value": value} for key, value in said.items()]
        time_sent = {"timeUnixNano": str(time.time_ns())}
        return {"eventName": "gen_ai.evaluation.result", "attributes": pairs, **time_sent}

    return {"resourceLogs": [{"scopeLogs": [{"logRecords": [event() for _ in range(ITEMS)]}]}]}


CASES: list[tuple[str, str, str, Callable[[], bytes]]] = [
    ("typed, outcomes", ROUTE, JSON, lambda: typed("judge")),
    ("typed, human labels", ROUTE, JSON, lambda: typed("human")),
    ("OTel, JSON", f"{ROUTE}/otel", JSON, lambda: json.dumps(events()).encode()),
    (
        "OTel, protobuf",
        f"{ROUTE}/otel",
        PROTOBUF,
        lambda: ParseDict(events(), ExportLogsServiceRequest()).SerializeToString(),
    ),
]


@contextmanager
def serving(folder: Path, evals: dict, **environment: str) -> Iterator[tuple[str, Callable]]:
    """Yields the daemon's URL, and a function that reads its CPU seconds (on Linux)."""
    config = {"evals": {"evaluators": [evaluator()], **evals}}
    (folder / "venire.yaml").write_text(json.dumps(config))
    command = [*VENIRE, "serve", "--port", "0", "--json"]
    env = {**os.environ, **ENVIRONMENT, **environment}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, env=env, **pipes) as process:
        try:
            yield json.loads(process.stdout.readline())["url"], lambda: cpu_seconds(process.pid)
        finally:
            process.terminate()


def time_export(folder: Path, count: int) -> None:
    bodies: list[bytes] = []
    arrived = [0]

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            request = ExportLogsServiceRequest.FromString(gzip.decompress(bodies[-1]))
            self.send_response(200)
            self.end_headers()
            arrived[0] += len(request.resource_logs[0].scope_logs[0].log_records)

        def log_message(self, *_: object) -> None:
            pass

    export = {"otel_export": {"external": "allow", "endpoint_env": "COLLECTOR_URL"}}
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        with serving(folder, export, COLLECTOR_URL=url) as (_, cpu):
            began, cpu_before = time.monotonic(), cpu()
            while arrived[0] < count:
                time.sleep(0.01)
            seconds, used = time.monotonic() - began, cpu() - cpu_before
        server.shutdown()
    print_header("events exported", "seconds", "CPU seconds", "bytes an event")
    print_row(f"{arrived[0]:,}", f"{seconds:.1f}", f"{used:.1f}", sum(map(len, bodies)) // count)


def time_routes(folder: Path, requests: int) -> None:
    settings = {"outcomes": {"api_enabled": True, "otel_ingest": True}}
    print_header(f"route, {ITEMS} items a request", "median ms", "CPU ms")
    with (
        serving(folder, settings) as (url, cpu),
        httpx.Client(trust_env=False, timeout=60) as client,
    ):
        for name, path, kind, make in CASES:
            headers = {"authorization": "Bearer benchmark", "content-type": kind}
            bodies, cpu_before = [make() for _ in range(requests)], cpu()
            replies = [client.post(url + path, content=body, headers=headers) for body in bodies]
            used = (cpu() - cpu_before) / requests
            for reply in replies:
                assert reply.is_success, reply.text
                assert reply.json()["accepted"] == ITEMS if kind == JSON else not reply.content
            took = median(reply.elapsed.total_seconds() for reply in replies)
            print_row(name, f"{took * 1000:.0f}", f"{used * 1000:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outcomes", type=int, default=100_000)
    parser.add_argument("--requests", type=int, default=50)
    arguments = parser.parse_args()
    with project() as folder:
        plan = load_config(folder / "venire.yaml").plan
        with Store(plan.store) as store:
            fill(store, plan, arguments.outcomes, labels=0)
        time_export(folder, arguments.outcomes)
        time_routes(folder, arguments.requests)


if __name__ == "__main__":
    main()
