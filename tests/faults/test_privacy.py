"""Nothing leaves without consent, and secrets and bodies turn up nowhere."""

import json
import os
import pkgutil
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
import pyarrow as pa
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from otlp_exports import CHAT, said
from pyarrow import parquet
from serving import TOKENS, as_command
from support import JUDGE, environment, judge, rows, settings, wait_for
from tool_mocks import TOOL_KEY, Langfuse, Phoenix, serving

from venire.cli import commands
from venire.mock import Answer, Failure, MockProvider

CHECK = {"id": "code-output-nonempty", "sample_rate": 1}
EVIDENCE = {
    "drift": {"detectors": ["psi-window-v1"]},
    "calibration": {"quality": {"enabled": True, "confidence": 0.9}},
}
EVERY_COMMAND = [
    "init -c other.yaml",
    "schema",
    "demo",
    "advise --oracle rubric --graders sample --systems paired",
    "check",
    "check --live",
    "score log.jsonl --dry-run",
    "score log.jsonl --out out.jsonl",
    "score log.jsonl --out out.parquet --junit junit.xml --markdown summary.md",
    "score log.parquet --trial",
    "score more.jsonl --batch --json",
    "score --stored",
    "compare log.jsonl more.jsonl",
    "batches --collect",
    "label labels.jsonl",
    "label --export 5 --out sheet.xlsx",
    "validate",
    f"tune {JUDGE} log.jsonl --out tuned.yaml",
    f"failures {JUDGE}",
    f"failures {JUDGE} --themes --save themes.yaml",
    "calibrate",
    "drift",
    "report",
    "report --html report.html",
    "outcomes",
    "outcomes --all --out outcomes.xlsx",
    "runs",
    "spend",
    "store export export.jsonl --bodies",
    "store import export.jsonl",
    "pull tool --out pulled.jsonl",
    "purge --id r0",
    "view log.jsonl --port 0",
    "serve --port 0 --grpc-port 0",
]
BUCKETS = ["score s3://traffic/log.jsonl", "score gs://traffic/log.jsonl"]
ROWS = 80  # enough for `tune`

KEY, PLACE, BODY = "canary-key-5b1e", "canary-place-77aa", "canary-body-c93d"
BUCKET_KEY, NOTE = "canary-bucket-key-20fa", "canary-note-61d4"


def write_inputs(project, marker=""):
    for name, start in (("more.jsonl", 100), ("log.jsonl", 0)):
        project.log(
            log := [r | {"response": r["response"] + marker} for r in rows(ROWS, start)], name
        )
    parquet.write_table(pa.Table.from_pylist(log), project.folder / "log.parquet")
    labels = [{"id": f"r{n}", "label": n % 4 < 3, "note": NOTE} for n in range(ROWS - 5)]
    project.log(labels, "labels.jsonl")


@contextmanager
def watched(project, env):
    """One process for many commands. Each gives its exit status, and all that it printed."""
    with subprocess.Popen(
        [sys.executable, "-u", Path(__file__).with_name("watch_sockets.py")],
        cwd=project.folder,
        env=os.environ | env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:

        def run(command):
            print(command, file=process.stdin, flush=True)
            output, is_serving = "", "--port" in command
            while (line := process.stdout.readline()) and not line.startswith("EXIT "):
                output += line
                if is_serving and "http://" in line:
                    process.terminate()
                    is_serving = False
            assert line and "Traceback" not in output and "unexpected" not in output, output
            return int(line.split()[1]), output

        try:
            yield run
        finally:
            process.kill()


class Listener(ThreadingHTTPServer):
    """Counts connections, since Arrow's and gRPC's own sockets pass no audit hook."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Denial)
        self.url, self.connections = f"http://127.0.0.1:{self.server_port}", 0
        places = "AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST", "OTEL_EXPORTER_OTLP_ENDPOINT"
        keys = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"
        self.env = dict.fromkeys(places, self.url) | dict.fromkeys(keys, BUCKET_KEY)
        self.env["AWS_REGION"] = "us-east-1"

    def verify_request(self, *_):
        self.connections += 1
        return True


class _Denial(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(403, explain=f"{self.server.url} refuses {BUCKET_KEY}")

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def listener():
    with serving(Listener()) as server:
        yield server


def test_the_list_has_every_command():
    names = {module.name for module in pkgutil.iter_modules(commands.__path__)}
    assert names == {command.split()[0] for command in EVERY_COMMAND}


def test_without_consent_no_command_reaches_out(project, listener):
    config = settings(CHECK | {"id": JUDGE, "use": CHECK["id"]}, **EVIDENCE)
    project.configure(config)
    write_inputs(project)
    proxies = dict.fromkeys(("http_proxy", "https_proxy", "grpc_proxy"), listener.url)
    with watched(project, environment(listener.url) | listener.env | proxies) as run:
        for command in EVERY_COMMAND:
            status, output = run(command)
            assert "OUTBOUND" not in output and not listener.connections, command
            needs_a_judge = command.startswith(("label", "tune", "pull"))
            assert status == (2 if needs_a_judge else 0), (command, output)


def test_a_block_or_a_bucket_that_lacks_consent_is_never_reached(project, listener):
    write_inputs(project)
    tool = {"id": "tool", "kind": "phoenix", "project": "shop", "endpoint_env": "JUDGE_URL"}

    def gated(external):
        block, judged = tool | {"external": external}, judge()
        judged["judge"]["external"] = external
        for config, reaching in (
            (settings(judged), ["score log.jsonl", "check --live"]),
            (settings(CHECK, sources=[block]), ["score --from tool", "pull tool --out a.jsonl"]),
            (settings(CHECK, sinks=[block]), ["score log.jsonl", "check --live"]),
            (settings(CHECK), BUCKETS),  # to name a bucket is consent, but only within these hosts
        ):
            is_held = reaching is BUCKETS and external != "allow"
            project.configure(config | {"egress": {"hosts": ["localhost"]}} if is_held else config)
            yield from reaching

    with watched(project, environment(listener.url) | listener.env) as run:
        for command in gated(True):
            status, output = run(command)
            assert (status, "OUTBOUND" in output, listener.connections) == (2, False, 0), command
        for command in gated("allow"):  # so both watches can see a connection
            before = listener.connections
            assert "OUTBOUND" in run(command)[1] and listener.connections > before, command


def gossip(provider, url, *, of_bodies):
    """A provider that repeats what it should not, in each way that it can."""
    words = f"Trouble with {KEY} at {url}" + f" about {BODY}" * of_bodies
    provider.script(Failure(400, message=words), containing="<3>")
    provider.script(Failure(500, message=words), containing="<4>", times=1)
    provider.script(Answer(text=words), containing="<5>")
    provider.script(Answer(text=words, stop="refused"), containing="<6>")
    provider.script(Answer(False, words), containing="<7>")
    provider.script(Failure(400, message=words), containing="<103>")
    provider.script(Answer(text=words), containing="<105>")
    for number in range(11, ROWS, 4):
        provider.script(Answer(False, f"{number}: {words}"), containing=f"<{number}>")
    provider.script({"mode_1": {"name": "Wrong", "description": words}}, containing="mode_1")
    return words


def in_files(folder, **secrets):
    """As NAME_FILE variables. A file's path is a secret too: one may be pasted in its place."""
    for name, value in secrets.items():
        (folder / f"{PLACE}-{name}").write_text(value)
    return {f"{name}_FILE": str(folder / f"{PLACE}-{name}") for name in secrets}


def text_of(file):
    if file.suffix == ".parquet":
        return str(parquet.read_table(file).to_pylist())
    if file.suffix == ".xlsx":
        with zipfile.ZipFile(file) as archive:
            return str([archive.read(name) for name in archive.namelist()])
    return file.read_text("latin-1")


def places_of(secrets, project, outputs):
    inputs = ("log.jsonl", "more.jsonl", "log.parquet", "labels.jsonl")
    files = [f for f in project.folder.rglob("*") if f.is_file() and f.name not in inputs]
    texts = outputs | {file.name: text_of(file) for file in files}
    return {where for where, text in texts.items() if any(it in text for it in secrets)}


def with_tool(tool, reasons):
    blocks = {"sources": [tool.block(poll="50ms")], "sinks": [tool.block(reasons=reasons)]}
    tool.add(f"Answer {BODY}")
    return settings(**blocks, **EVIDENCE) | {"dashboard": {"capture": {"reasons": reasons}}}


def tools_gossip(tool, status):
    return status, f"Trouble with {tool.login} at {tool.url} about {BODY}"


@pytest.mark.parametrize("reasons", [True, False])
def test_no_command_shows_or_stores_a_key_an_endpoint_or_a_body(
    project, listener, tmp_path_factory, reasons
):
    write_inputs(project, BODY)
    provider = MockProvider()
    with provider.serve() as origin, serving(Phoenix()) as tool:
        project.configure(with_tool(tool, reasons))
        url = f"{origin}/v1/messages?tenant={PLACE}"
        words = gossip(provider, url, of_bodies=not reasons)
        env = in_files(tmp_path_factory.mktemp("keys"), JUDGE_KEY=KEY, JUDGE_URL=url, **tool.env)
        with watched(project, env | listener.env) as run:
            outputs = {
                it: run(it)[1] for it in ("score --from tool", *BUCKETS, *EVERY_COMMAND[:-2])
            }
            for status in (400, 401, 404):
                tool.trouble = lambda _, status=status: tools_gossip(tool, status)
                outputs[status] = run("score --from tool")[1] + run("check --live")[1]
            tool.trouble = lambda _: None
            provider.script(Failure("bad_key", message=words))
            outputs["stopped"] = run("score log.jsonl --retry-failed")[1]
            outputs |= {it: run(it)[1] for it in EVERY_COMMAND[-2:]}
    assert any(call.batch and BODY in call.text for call in provider.calls)
    assert (
        tool.scores
        and listener.connections
        and '"version"' in text_of(project.folder / "export.jsonl")
    )
    outputs["scores"] = str(tool.written)
    secrets = KEY, PLACE, origin, TOOL_KEY, tool.url, BUCKET_KEY, listener.url
    assert places_of(secrets, project, outputs) == set()
    if reasons:  # which may be kept, with notes, and the files for CI then quote the rows that fail
        quoting = {"stopped", "junit.xml", "out.parquet", "outcomes.xlsx", "themes.yaml"}
        assert places_of(["Trouble with"], project, outputs) >= quoting
        assert (project.folder / "tuned.yaml").exists()
        assert places_of([BODY], project, outputs) == {"pulled.jsonl", "junit.xml", "summary.md"}
        assert places_of([NOTE], project, outputs) == {"venire.db", "export.jsonl"}
    else:  # the run that meets a provider's error still shows its words, but keeps none
        met_errors = "score log.jsonl --out out.jsonl"
        assert places_of([BODY, NOTE], project, outputs) == {"pulled.jsonl", met_errors}


def over_grpc(daemon):
    """A sound export, a cut one, and one with a wrong token. Gives the refusals."""
    texts = {f"gen_ai.{side}.messages": said("user", BODY) for side in ("input", "output")}
    attributes = [{"key": k, "value": {"string_value": v}} for k, v in (CHAT | texts).items()]
    span = {"trace_id": b"t" * 16, "span_id": b"s" * 8, "attributes": attributes}
    export = ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": [span]}]}])
    body, refusals = export.SerializeToString(), []
    with grpc.insecure_channel(daemon.grpc_url[7:], [("grpc.enable_http_proxy", 0)]) as channel:
        send = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
        for sent, token in ((body, "ingest-token"), (body[:-1], "ingest-token"), (body, KEY)):
            try:
                send(sent, metadata=[("authorization", f"Bearer {token}")])
            except grpc.RpcError as refusal:
                refusals.append(f"{refusal.details()} {refusal.trailing_metadata()}")
    assert len(refusals) == 2
    return str(refusals)


@pytest.mark.parametrize("reasons", [True, False])
def test_the_daemon_logs_counts_and_keeps_none_of_them(project, tmp_path_factory, reasons):
    log = "".join(json.dumps(it | {"response": BODY}) + "\n" for it in rows(30))
    provider = MockProvider()
    with provider.serve() as origin, serving(Langfuse()) as tool:
        project.configure(with_tool(tool, reasons))
        url = f"{origin}/v1/messages?tenant={PLACE}"
        words = gossip(provider, url, of_bodies=True)
        provider.script(Failure("bad_key", message=words), containing="<9>", times=1)
        secrets = {"JUDGE_KEY": KEY, "JUDGE_URL": url, **tool.env, **TOKENS}
        env = in_files(tmp_path_factory.mktemp("keys"), **secrets)
        with as_command(project, "--grpc-port", 0, env=env) as daemon:
            body = log + json.dumps({"prompt": [BODY]})[:-3]
            outputs = {"intake": daemon.client.post("/v1/requests", content=body).text}
            outputs["grpc"] = over_grpc(daemon)
            wait_for(lambda: len(daemon.client.get("/v1/outcomes").json()["outcomes"]) == 32)
            wait_for(lambda: tool.scores)
            tool.trouble = lambda _: tools_gossip(tool, 401)
            wait_for(lambda: "tool_failed" in daemon.log_file.read_text())
            outputs |= {path: daemon.client.get(path).text for path in ("/metrics", "/readyz")}
            outcomes = daemon.client.get("/v1/outcomes", params={"evaluator": JUDGE}).text
            assert daemon.stop() == 0
    assert "evaluator_stopped" in [line["action"] for line in daemon.log()]
    everything = outputs | {"outcomes": outcomes, "scores": str(tool.written)}
    keys = *secrets.values(), PLACE, origin, tool.login.split()[1]
    assert places_of(keys, project, everything) == set()
    if reasons:  # a reason may quote the text, so the store may
        assert BODY not in str(outputs) + daemon.log_file.read_text()
    else:
        assert places_of([BODY], project, everything) == set()
