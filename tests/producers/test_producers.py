"""Real tracers and a real gateway log scripted conversations, and Venire reads what they sent."""

import gzip
import json
import os
import time
from collections import Counter
from functools import cache

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from producers import apps
from producers.script import (
    ARGUMENTS,
    CONVERSATIONS,
    FOLLOW_UP,
    FOLLOW_UP_ANSWER,
    RESULT,
    SYSTEM,
    TOOL,
)
from serving import as_command
from support import settings, wait_for, write_log

PYTHON = os.environ.get("VENIRE_PRODUCERS")
pytestmark = pytest.mark.skipif(
    not PYTHON, reason="set VENIRE_PRODUCERS to a Python that has tests/producers/requirements.txt"
)

# What is not read whole. All else must equal the script, and a failed call must give no record.
EXPECTED = {}

SOURCES = [name for name in apps.APPS if name != "gateway"]
SOURCES += [f"gateway:{it}" for it in ("generic_api", "otel", "app+generic_api+otel")]

KEEP_RECORDS = """
import msgspec

def keep(record):
    with open("records.jsonl", "ab") as file:
        file.write(msgspec.json.encode(record) + b"\\n")
    return True
"""


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """The bodies that a source sent on one day, as (route, headers, body)."""

    @cache
    def play(name, day):
        asked, sent = apps.play(PYTHON, name, tmp_path_factory.mktemp("producer"))
        assert Counter(asked) == {name: len(calls(it)) for name, it in CONVERSATIONS.items()}
        return sent

    def exports(source, day=0):
        name, _, senders = source.partition(":")
        return [
            ("/v1/" + path.rpartition("/")[2], headers, body)
            for path, headers, body in play(name, day)
            if path.split("/")[1] in (senders or "app").split("+")
        ]

    return exports


@pytest.fixture
def env(project):
    """Installs a check that keeps each record that it is shown."""
    plugin = project.folder / "plugin"
    (info := plugin / "keep-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: keep\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[venire.checks]\nkeep = keep:keep\n")
    (plugin / "keep.py").write_text(KEEP_RECORDS)
    (project.folder / "records.jsonl").touch()
    project.configure(settings({"id": "keep", "sample_rate": 1}))
    return {"PYTHONPATH": str(plugin)}


def calls(conversation):
    """Each call of the script as (turns, answer, tool calls)."""
    turns = [(it["role"], it["content"], []) for it in conversation.messages]
    asks = [{"name": TOOL["name"], "arguments": ARGUMENTS}]
    if conversation.has_tools:
        after = [*turns, ("assistant", "", asks), ("tool", RESULT, [])]
        return [(turns, "", asks), (after, conversation.answer, [])]
    if conversation.kind == "chained":
        after = [*turns, ("assistant", conversation.answer, []), ("user", FOLLOW_UP, [])]
        return [(turns, conversation.answer, []), (after, FOLLOW_UP_ANSWER, [])]
    return [(turns, conversation.answer, [])]


def results(project, env):
    """For each conversation that was not read whole, what became of its calls."""
    lines = (project.folder / "records.jsonl").read_text().splitlines()
    records = {it["id"]: it for it in map(json.loads, lines)}
    found = {name: [] for name in CONVERSATIONS}
    done = project.run("outcomes", env=env)
    assert done.returncode == 0, done.stderr
    for outcome in map(json.loads, done.stdout.splitlines()):
        name = (outcome["model"] or "").removeprefix("openai/")
        result = outcome["cause"]
        if outcome["status"] != "refused":
            record = records[outcome["req_id"]]
            turns = [(it["role"], it["text"], it["tool_calls"]) for it in record["messages"]]
            result = (turns or record["prompt"], record["response"], record["tool_calls"])
        found.setdefault(name, []).append(result)
    for name, conversation in CONVERSATIONS.items():
        for call in [] if conversation.fails else calls(conversation):
            if call in found[name]:
                found[name].remove(call)
            elif not any(isinstance(it, str) for it in found[name]):
                found[name].append("no record")
    return {name: sorted(left, key=str) for name, left in found.items() if left}


def serve(project, env, bodies):
    with as_command(project, env=env) as daemon:
        for route, headers, body in bodies:
            daemon.client.post(route, headers=headers, content=body).raise_for_status()
        if any(route == "/v1/logs" for route, _, _ in bodies):
            time.sleep(9)  # events wait 7 seconds for their span
        wait_for(lambda: 'venire_backlog{evaluator="keep"} 0' in daemon.client.get("/metrics").text)
        assert daemon.stop() == 0


def save(path, bodies):
    """As a Collector's file exporter would, but with ids in base64."""
    kinds = {"/v1/traces": ExportTraceServiceRequest, "/v1/logs": ExportLogsServiceRequest}
    lines = []
    for route, headers, sent in bodies:
        body = gzip.decompress(sent) if headers.get("content-encoding") == "gzip" else sent
        if route in kinds:
            lines.append(MessageToDict(kinds[route].FromString(body)))
        else:
            lines += json.loads(body)
    return write_log(path, lines)


@pytest.mark.parametrize("door", ["serve", "score"])
@pytest.mark.parametrize("source", SOURCES)
def test_each_call_is_one_record_that_equals_the_script(project, env, exports, source, door):
    if door == "serve":
        serve(project, env, exports(source))
    else:
        done = project.run("score", save(project.folder / "log.jsonl", exports(source)), env=env)
        assert done.returncode in (0, 1), done.stderr
    assert results(project, env) == EXPECTED.get(source, {})
