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


def refused(*names):
    return {name: ["incomplete"] for name in names}


CHAINED = refused("responses-chained")
LONG = refused("chat-long", "responses-long")
CHAINED_UNMARKED = {"responses-chained": ["without history"]}
CHAT_ONLY = {
    name: ["no record"]
    for name, it in CONVERSATIONS.items()
    if it.api == "responses" and not it.fails
}
# What is not read whole. All else must equal the script, and a failed call must give no record.
EXPECTED = {
    "openinference": CHAINED,
    "langchain": CHAINED | LONG,
    "agents": CHAINED | refused("chat-long"),
    "openllmetry": CHAINED_UNMARKED | refused("chat-broken-stream"),
    "otel-spans": CHAT_ONLY,
    "pydantic-ai": CHAINED_UNMARKED,
    "langfuse": CHAINED_UNMARKED | refused("chat-broken-stream", "responses-broken-stream"),
}
TOO_BIG = LONG | refused(*(name for name in CONVERSATIONS if "big" in name))
EXPECTED |= {f"{name}-limited": TOO_BIG | found for name, found in EXPECTED.items()}
EXPECTED |= {
    "otel-events": CHAT_ONLY,
    "otel-latest-events": CHAT_ONLY,
    "openinference+openllmetry": CHAINED,
    "langchain+openinference": CHAINED | LONG,
    "agents+openinference": CHAINED,
    "pydantic-ai+openllmetry": CHAINED_UNMARKED,
    "gateway:generic_api": CHAINED,
    "gateway:otel": CHAINED | refused("responses-tools", "responses-streamed-tools"),
    # LiteLLM logs a streamed response under one id, and gives the application another.
    "gateway:app+generic_api+otel": CHAINED
    | {"responses-streamed": ["twice"], "responses-streamed-big-answer": ["twice"]}
    | {"responses-streamed-tools": ["twice", "twice"]},
}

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
            elif not found[name]:
                found[name].append("no record")
    return {name: [known_fault(name, it) for it in left] for name, left in found.items() if left}


def known_fault(name, result):
    """Names the misreadings that nothing in a log gives away."""
    if result == ([("system", SYSTEM, []), ("user", FOLLOW_UP, [])], FOLLOW_UP_ANSWER, []):
        return "without history"
    if name in CONVERSATIONS and not isinstance(result, str):
        script = calls(CONVERSATIONS[name])
        if result in script:
            return "twice"
    return result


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
@pytest.mark.parametrize("source", EXPECTED)
def test_each_call_is_one_record_that_equals_the_script(project, env, exports, source, door):
    if door == "serve":
        serve(project, env, exports(source))
    else:
        done = project.run("score", save(project.folder / "log.jsonl", exports(source)), env=env)
        assert done.returncode in (0, 1), done.stderr
    expected = EXPECTED[source]
    if door == "serve":  # which passes over a span with no answer, and only counts it
        expected = {name: it for name, it in expected.items() if it != ["missing_field"]}
    assert results(project, env) == expected


@pytest.mark.parametrize(
    ("source", "extra"),
    [
        ("openinference+openllmetry", 0),
        ("gateway:generic_api+otel", 0),
        ("gateway:app+generic_api", 4),
    ],
)
def test_a_report_counts_each_call_of_several_days_once(project, env, exports, source, extra):
    """Each day plays the same script. Yesterday's bodies come again, and at last a file of all."""

    def counted():
        return json.loads(project.run("report", "--json", env=env).stdout)["keep"]["n"]

    answered = sum(len(calls(it)) for it in CONVERSATIONS.values() if not it.fails)
    a_day = answered - len(CHAINED) + extra
    first, second = exports(source, day=0), exports(source, day=1)
    for bodies, days in ((first, 1), (first + second, 2), (second[::-1], 2)):
        serve(project, env, bodies)
        assert counted() == days * a_day
    project.run("score", save(project.folder / "log.jsonl", first + second), env=env)
    assert counted() == 2 * a_day
