"""Against the real Phoenix and MLflow, and Langfuse's SDK. Each variable names a Python with:

VENIRE_TEST_PHOENIX   arize-phoenix, opentelemetry-sdk, opentelemetry-exporter-otlp
VENIRE_TEST_MLFLOW    mlflow
VENIRE_TEST_LANGFUSE  langfuse. It has no server to install, so its SDK talks to the mock.
"""

import json
import os
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import httpx
import pytest
from serving import as_command
from support import JUDGE, judge, rows, settings, wait_for
from tool_mocks import PROJECT, Langfuse, MockTool, serving

from venire.mock import Answer
from venire.pipeline.scoring.listing import remove_named_run
from venire.store import Store

APPS = Path(__file__).with_name("apps.py")
OFFLINE = {
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    "PHOENIX_ENABLE_MCP_SERVER": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "NO_PROXY": "*",
}
UNITS = [
    {"id": unit, "use": "code-output-nonempty", "unit": unit, "sample_rate": 1, "idle": "1s"}
    for unit in ("trace", "session")
]


@contextmanager
def started(kind, python, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    command = [python, "-P", APPS, "phoenix_serve"]
    if kind == "mlflow":
        command = [python, "-m", "mlflow", "server", "--workers", "1", "--port", port]
        command += ["--host", "127.0.0.1", "--backend-store-uri", "sqlite:///mlflow.db"]
    env = {"PHOENIX_HOST": "127.0.0.1", "PHOENIX_PORT": port, "PHOENIX_WORKING_DIR": str(folder)}
    url, env = f"http://127.0.0.1:{port}", os.environ | OFFLINE | env

    def is_up():
        assert server.poll() is None
        with suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False)

    with subprocess.Popen(command, cwd=folder, env=env, start_new_session=True) as server:
        try:
            wait_for(is_up, 240)
            yield url
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@pytest.fixture(scope="module", params=["phoenix", "mlflow", "langfuse"])
def server(request, tmp_path_factory):
    kind, variable = request.param, f"VENIRE_TEST_{request.param.upper()}"
    python = os.environ.get(variable) or pytest.skip(f"set {variable} to a Python that has it")
    folder = tmp_path_factory.mktemp(kind)

    def run(*arguments):
        command = [python, "-P", APPS, *arguments]
        output = subprocess.check_output(command, cwd=folder, env=os.environ | OFFLINE)
        return json.loads(output.splitlines()[-1])

    if kind == "langfuse":
        with serving(Langfuse()) as mock:
            yield SimpleNamespace(kind=kind, run=run, url=mock.url, mock=mock)
    else:
        with started(kind, python, folder) as url:
            yield SimpleNamespace(kind=kind, run=run, url=url, mock=None)


class Relay(MockTool):
    """Passes requests on. It can kill a process once the tool has its score, before it hears so."""

    victim = None

    def __init__(self, server):
        super().__init__()
        self.kind, self.to = server.kind, server.url
        self.keys, self.login = (Langfuse.keys, Langfuse.login) if server.mock else ((), None)

    def answer(self, it):
        headers = {"content-type": "application/json"}
        headers |= {"authorization": self.login} if self.login else {}
        with httpx.Client(headers=headers, trust_env=False, timeout=60, verify=False) as client:
            reply = client.request(it.method, self.to + it.path, params=it.query, content=it.body)
        if self.victim and b"eval_ver" in it.body:
            self.victim.kill()
            self.victim = self.victim.wait() and None
        return reply.status_code, reply.text


@pytest.fixture
def real(server, project, monkeypatch):
    name = PROJECT if server.mock else f"shop-{uuid4().hex[:8]}"
    if server.mock:
        server.mock.spans, server.mock.written, server.mock.notes = [], {}, []
    with serving(Relay(server)) as relay:
        for variable, value in relay.env.items():
            monkeypatch.setenv(variable, value)

        def configure(evaluator):
            sources = [relay.block(project=name, poll="1s")]
            sinks = [relay.block(project=name, reasons=True)]
            project.configure(settings(evaluator, *UNITS, sources=sources, sinks=sinks))

        def scores(call):
            if server.mock:
                span = next(it for it in server.mock.spans if it.id == call[1])
                server.mock.annotate("span", span, JUDGE, "fail")
                bodies = list(server.mock.written.values())
                assert not any(server.run("langfuse_validate", json.dumps(bodies)))
            found = server.run(f"{server.kind}_review", server.url, name, *call[:2], JUDGE)
            return sorted(it if it[1] == JUDGE else it[:3] for it in found)

        def expected(calls, passed, reason):
            found = [[f"{name}-chat-{n}", "session", n == 1] for n in (1, 2)]
            for trace_id, span_id, answer in calls:
                found += [[span_id, JUDGE, passed, reason], [trace_id, "trace", answer != " "]]
            return sorted(found)

        def app():
            return server.run(server.kind, server.url, name)

        configure(judge())
        yield SimpleNamespace(**locals())


def is_stored(real, project):
    """Phoenix stores spans a moment after it has accepted them."""
    done = project.run("score", "--from", "tool", "--preview", 99, "--json")
    return all(word in done.stdout for word in ("France", "Peru", "Atlantis"))


def test_each_score_is_there_once_after_a_kill_and_a_rerun(real, project, provider):
    calls, url = real.app(), os.environ["JUDGE_URL"]
    wait_for(lambda: is_stored(real, project))
    provider.script(Answer(True, "Right."))
    with project.start("score", "--from", "tool", url=url) as real.relay.victim:
        process = real.relay.victim
        process.communicate()
    assert process.returncode == -signal.SIGKILL
    done = project.run("score", "--from", "tool", url=url)
    assert done.returncode == 0, done.stderr
    assert real.scores(calls[0]) == real.expected(calls, True, "Right.")
    assert len(provider.calls) == 3

    done = project.run("label", "--from", "tool", "--json")
    assert json.loads(done.stdout)["not_judged_yet"] == 0
    with Store(project.store) as store, store.reading() as db:
        assert db.query("SELECT req_id, passed FROM labels") == [(calls[0][1], 0)]

    provider.script(Answer(False, "Wrong."))
    real.configure(judge(model="gpt-6-luna"))
    assert project.run("score", "--from", "tool", url=url).returncode == 0
    assert real.scores(calls[0]) == real.expected(calls, False, "Wrong.")

    with Store(project.store) as store, store.writing() as db:
        for (run,) in db.query("SELECT id FROM runs"):
            remove_named_run(db, run)
    assert project.run("score", project.log(rows(1)), url=url).returncode == 0
    assert real.scores(calls[0]) == []


def test_the_daemon_scores_new_spans_once_across_a_kill(real, project, provider):
    provider.script(Answer(True, "Right."))
    url = os.environ["JUDGE_URL"]

    def is_done():
        with Store(project.store) as store, store.reading() as db:
            return db.query("SELECT COUNT(*) FROM sink_scores WHERE due_at IS NULL") == [(8,)]

    with as_command(project, url=url) as daemon:
        real.relay.victim = daemon.process
        calls = real.app()
        assert daemon.process.wait(90) == -signal.SIGKILL
    with as_command(project, url=url):
        wait_for(is_done, 120)
    assert real.scores(calls[0]) == real.expected(calls, True, "Right.")
