"""A value of each kind, in each part of a record, reaches no request, file or log."""

import json
import logging
import sqlite3
from contextlib import closing

import pytest
from otlp_exports import CALL, LABELS, event, said, span
from serving import as_command, in_process, until
from support import JUDGE, environment, judge, settings, wait_for

from venire import Venire
from venire.mock import MockProvider
from venire.sources import read_records
from venire.sources.sealing import SealedSpool
from venire.store import Store

CANARIES = {
    "EMAIL": "canary.bird@example.org",
    "PHONE": "415-555-0132",
    "CARD": "4111111111111111",
    "IBAN": "DE89370400440532013000",
    "SSN": "078-05-1120",
    "IP": "203.0.113.77",
    "API_KEY": "sk-" + "Zk3vQ9xLm2Tq8RbW5nYc7HdJ",
    "STAFF": "EMP-77123",
}
TEXT = "; ".join(CANARIES.values())
QUOTES = {"id": "code-json-schema", "sample_rate": 1, "params": {"schema": {"type": "string"}}}
CONFIG = settings(judge(), QUOTES, redact={"patterns": {"staff": r"EMP-\d+"}}) | {
    "dashboard": {"capture": {"request": True, "response": True}}
}


def row(number):
    function = {"name": "find", "arguments": json.dumps({CANARIES["EMAIL"]: [TEXT]})}
    return {
        "id": f"r{number}",
        "messages": [
            {"role": "system", "content": TEXT},
            {"role": "assistant", "tool_calls": [{"id": "c", "function": function}]},
            {"role": "tool", "tool_call_id": "c", "content": TEXT},
            {"role": "user", "content": f"{number}: {TEXT}"},
        ],
        "tools": [{"type": "function", "function": {"name": "find", "description": TEXT}}],
        "response": json.dumps({"found": TEXT}),
        **dict.fromkeys(("context", "reference"), TEXT),
        "state": {"card": int(CANARIES["CARD"])},
        "tags": [CANARIES["EMAIL"]],
        "metadata": {"user": CANARIES["EMAIL"], "from": CANARIES["IP"]},
    }


def leaks(*places):
    return [kind for kind, value in CANARIES.items() if value in str(places)]


def stored(project):
    return [file.read_bytes() for file in (project.folder / ".venire").iterdir()]


def assert_judged_unseen(project, provider, count, *outputs):
    assert len(provider.calls) == count
    assert all(f"[REDACTED_{kind}_" in it.text for kind in CANARIES for it in provider.calls)
    outcomes = project.outcomes()
    assert [it.status for it in outcomes] == ["scored"] * count * 2
    assert all("[REDACTED_CARD_" in it.reason for it in outcomes if it.evaluator != JUDGE)
    assert leaks([it.body for it in provider.calls], stored(project), outputs) == []


@pytest.fixture
def scratch(monkeypatch):
    """All that is written to SQLite's temporary databases."""
    statements, connect = [], sqlite3.connect

    def traced(path, **options):
        database = connect(path, **options)
        if not path:
            database.set_trace_callback(statements.append)
        return database

    monkeypatch.setattr(sqlite3, "connect", traced)

    def written():
        blobs = [part.split("'")[0] for it in statements for part in it.split("x'")[1:]]
        assert blobs
        return statements, [bytes.fromhex(blob) for blob in blobs]

    return written


@pytest.mark.asyncio
@pytest.mark.parametrize("redacts", [True, False])
async def test_the_canaries_show_only_without_redaction(project, scratch, redacts):
    provider = MockProvider()
    config = CONFIG if redacts else CONFIG | settings(judge(), QUOTES)
    await project.score(provider, read_records([project.log([row(0)])]), config)
    for place in (provider.calls[0].body, stored(project), scratch()):
        assert leaks(place) == ([] if redacts else list(CANARIES))


def test_the_command(project):
    provider = MockProvider()
    project.configure(CONFIG)
    log = project.log([row(0), row(1)])
    with provider.serve() as url:
        scored = project.run("score", log, "--out", "-", url=url)
    previewed = project.run("score", log, "--preview", 1, "--json")
    assert_judged_unseen(project, provider, 2, scored.stdout, scored.stderr, previewed.stdout)
    (view,) = json.loads(previewed.stdout)
    assert view["evaluators"][JUDGE]["text"] in [it.text for it in provider.calls]


@pytest.mark.asyncio
async def test_a_batch(project, scratch):
    provider = MockProvider()
    await project.score(provider, read_records([project.log([row(0)])]), CONFIG, batch=True)
    assert provider.calls[0].batch
    assert_judged_unseen(project, provider, 1, scratch())


def test_the_python_api(project, caplog):
    caplog.set_level(logging.DEBUG)
    provider = MockProvider()
    options = {"store": project.store, "environ": environment(), "transport": provider.transport()}
    with Venire(CONFIG, **options) as venire:
        outcomes = [*venire.score([row(0)]), *venire.score(iter([row(1)]))]
        outcomes += [venire.judge_sync(row(2), name) for name in venire.evaluators]
    assert_judged_unseen(project, provider, 3, outcomes, caplog.text)


def test_the_daemon_while_it_runs(project):
    provider = MockProvider()
    project.configure(CONFIG)
    followed = project.log([])
    with provider.serve() as url, as_command(project, "--follow", followed, url=url) as daemon:
        daemon.client.post("/v1/requests", json=row(0)).raise_for_status()
        with followed.open("a") as file:
            file.write(f"{json.dumps(row(1))}\n{{{TEXT}\n")
        wait_for(lambda: len(project.outcomes()) == 4)
        assert_judged_unseen(project, provider, 2, daemon.log())


QUESTION = event("gen_ai.user.message", {"content": TEXT})
ANSWER = event("gen_ai.choice", {"message": {"content": json.dumps({"found": TEXT})}})
ON_THE_SPAN = {
    "gen_ai.input.messages": said("user", TEXT),
    "gen_ai.output.messages": said("assistant", json.dumps({"found": TEXT})),
}


@pytest.mark.asyncio
@pytest.mark.parametrize(
    "exports",
    [
        (QUESTION, ANSWER, span(CALL, LABELS)),
        (span(CALL, LABELS), QUESTION, ANSWER),
        (QUESTION, ANSWER, span(CALL, LABELS | ON_THE_SPAN)),
    ],
)
async def test_a_call_that_is_exported_in_parts(project, exports):
    async with in_process(project, CONFIG) as daemon:
        for path, export in exports:
            (await daemon.client.post(path, json=export)).raise_for_status()
            assert leaks(stored(project)) == []
    assert_judged_unseen(project, daemon.provider, 1)


@pytest.mark.asyncio
async def test_what_was_queued_before_redaction_was_set_is_not_sent_as_it_is(project):
    slow = MockProvider(latency=60)
    async with in_process(project, settings(judge()), slow, concurrency=1) as daemon:
        await daemon.post([row(0)])
        await until(lambda: slow.in_flight)
        with Store(project.store) as store, store.reading() as db:
            tables = {it: db.query(f"SELECT * FROM {it}") for it in ("queued_records", "queue")}
        daemon.daemon.stop()
    assert leaks(tables)
    async with in_process(project, CONFIG) as daemon:
        await daemon.drained()
    assert "[REDACTED_EMAIL_" in daemon.provider.calls[0].text
    assert leaks(daemon.provider.calls[0].body) == []


def test_a_readers_scratch_files(project, scratch):
    attributes = LABELS | ON_THE_SPAN | {"gen_ai.input.messages": said("user", TEXT * 9000)}
    request = {"custom_id": "a", "body": {"messages": [{"role": "user", "content": TEXT}]}}
    log = project.log([span(CALL, attributes)[1], request])
    assert [leaks(record) for record in read_records([log])] == [list(CANARIES)] * 2
    statements, blobs = scratch()
    assert len(blobs) == 2
    assert leaks(statements, blobs) == []


def test_a_large_body_is_sealed_on_disk_and_read_back_whole(monkeypatch, tmp_path):
    file = (tmp_path / "spool").open("w+b")
    monkeypatch.setattr("venire.sources.sealing.TemporaryFile", lambda: file)
    lines = [f"{number} {TEXT}\n".encode() for number in range(3000)]
    with closing(SealedSpool(in_memory=100_000)) as spool:
        for line in lines:
            spool.write(line)
        assert spool.read() == b"".join(lines)
        stream = spool.open()
        assert list(stream) == lines
        stream.seek(70_001)
        assert stream.read() == b"".join(lines)[70_001:]
    on_disk = (tmp_path / "spool").read_bytes()
    assert len(on_disk) > 300_000
    assert leaks(on_disk) == []
