"""What the daemon turns away or passes over is counted, and what it is sent is not lost."""

import gzip
import json
import resource
import socket
import tracemalloc

import anyio
import httpx
import pytest
from otlp_exports import CALL, CONTENT, LABELS, MESSAGES, WRAPPER, event, span
from serving import as_command, bearer, in_process, until
from support import judge, settings

from venire.service import tasks
from venire.service.http import connections
from venire.store.admin.purge import purge
from venire.store.daemon.span_join import QUESTION_SECONDS

QUESTION, ANSWER = MESSAGES


def logged(caplog, action):
    return [(r.cause, r.count) for r in caplog.records if getattr(r, "action", "") == action]


def counted(daemon, name, **labels):
    return daemon.service.metrics.registry.get_sample_value(f"venire_{name}_total", labels)


async def send(daemon, *exports):
    for path, export in exports:
        assert (await daemon.client.post(path, json=export)).status_code == 200


def waiting_text(store):
    with store.reading() as db:
        return b"".join(bytes(record) for (record,) in db.query("SELECT record FROM halves"))


@pytest.mark.asyncio
async def test_each_rejected_body_is_counted_and_the_log_is_not_flooded(project, caplog):
    async with in_process(project) as daemon:
        for _ in range(50):
            await daemon.client.post("/v1/traces", json={}, headers=bearer("mistyped"))
        await daemon.client.post("/v1/requests", content=b"{}\n" * 10_001)
        await daemon.client.post("/v1/profiles", content=b"{}")
        url = daemon.client.base_url
        async with await anyio.connect_tcp(url.host, url.port) as stream:
            await stream.send(b"\x16\x03\x01 a TLS client")
            await stream.receive()
        assert counted(daemon, "rejected", door="traces", code="unauthorized") == 50
        first = ["unauthorized", "too_many_records", "not_found", "not_http"]
        assert logged(caplog, "rejected") == [(cause, 1) for cause in first]
    assert logged(caplog, "rejected")[4:] == [("unauthorized", 49)]
    assert "mistyped" not in caplog.text


@pytest.mark.asyncio
async def test_each_span_is_judged_or_counted_by_cause(project, caplog):
    caplog.set_level("INFO", "venire")
    exports = [
        span(CALL, LABELS | CONTENT, WRAPPER),
        span(WRAPPER, LABELS | CONTENT),
        span("03" * 8, {"http.method": "GET"}),
        span("04" * 8, LABELS | {"gen_ai.response.id": "resp-2"}),
        span("05" * 8, LABELS | {"gen_ai.response.id": "resp-3", "error.type": "timeout"}),
    ]
    causes = ["same_call", "not_a_model_call", "no_content", "failed_call"]
    async with in_process(project) as daemon:
        await send(daemon, *exports, event("app.started"))
        for result in ("accepted", *causes):
            assert counted(daemon, "requests", door="traces", result=result) == 1, result
        assert counted(daemon, "requests", door="logs", result="not_a_model_call") == 1
    assert logged(caplog, "passed_over") == [(it, 1) for it in (*causes, "not_a_model_call")]


@pytest.mark.asyncio
async def test_a_question_survives_a_restart_and_goes_with_its_answer(project, store):
    async with in_process(project) as daemon:
        await send(daemon, QUESTION, QUESTION)
    async with in_process(project) as daemon:
        await send(daemon, ANSWER, span(CALL, LABELS))
        await daemon.drained()
    assert [call.text.count("Why?") for call in daemon.provider.calls] == [1]
    assert [(o.req_id, o.status) for o in project.outcomes()] == [("resp-1", "scored")]
    assert b"Why?" not in waiting_text(store)


@pytest.mark.asyncio
async def test_a_question_with_no_answer_expires_and_is_counted(project, store):
    async with in_process(project, haste=1) as daemon:
        await send(daemon, QUESTION)
        assert b"Why?" in waiting_text(store)
        daemon.provider.clock.offset += QUESTION_SECONDS + 1
        if project.postgres:  # which has a clock of its own
            with store.writing() as db:
                db.execute("UPDATE halves SET left_at = left_at - ?", [QUESTION_SECONDS + 1])
        await tasks.clean_up_queue(daemon.service)
        await until(lambda: counted(daemon, "requests", door="logs", result="no_answer") == 1)
    assert waiting_text(store) == b""


@pytest.mark.asyncio
@pytest.mark.parametrize("name", [CALL, "resp-1"])
async def test_a_purged_question_is_never_sent(project, store, name):
    async with in_process(project) as daemon:
        await send(daemon, QUESTION)
        purge(store, [name])
        await send(daemon, ANSWER, span(CALL, LABELS))
    assert (daemon.provider.calls, project.outcomes()) == ([], [])
    assert b"Why?" not in waiting_text(store)


def litellm_calls():
    for n in range(512):
        yield json.dumps(
            {
                "id": f"chatcmpl-{n}",
                "call_type": "acompletion",
                "startTime": 1_800_000_000 + n,
                "messages": [{"role": "user", "content": f"{n} " + "word " * 12_200}],
                "response": {"choices": [{"message": {"role": "assistant", "content": "Yes."}}]},
            }
        ).encode()


async def in_chunks(body):
    for start in range(0, len(body), 2**16):
        yield body[start : start + 2**16]


@pytest.mark.asyncio
@pytest.mark.parametrize("shape", ["array", "lines", "gzip"])
async def test_a_flush_of_31_mb_is_taken_without_holding_it(project, shape):
    body = b"\n".join(litellm_calls()) if shape == "lines" else b"[%s]" % b",".join(litellm_calls())
    size, body = len(body), gzip.compress(body, 1) if shape == "gzip" else body
    config = settings({"id": "code-output-nonempty", "sample_rate": 0.1})
    async with in_process(project, config) as daemon:
        tracemalloc.start()
        answer = (await daemon.client.post("/v1/requests", content=in_chunks(body))).json()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        await daemon.drained()
    assert [(it["index"], it["id"]) for it in answer["results"]] == [
        (n, f"chatcmpl-{n}") for n in range(512)
    ]
    sampled = {it["id"] for it in answer["results"] if it["sampled"]}
    assert {o.req_id for o in project.outcomes()} == sampled != set()
    assert peak < size / 2 and size > 31e6


@pytest.mark.asyncio
async def test_a_large_body_that_is_cut_off_is_refused_whole(project):
    body = b"[%s" % b",".join(litellm_calls())
    async with in_process(project, settings(judge())) as daemon:
        answer = await daemon.client.post("/v1/requests", content=body[:-99])
    assert (answer.status_code, answer.json()["code"]) == (400, "malformed_body")
    assert project.outcomes() == []


@pytest.mark.asyncio
@pytest.mark.parametrize("sent", [b"", b"POST /v1/requests HTTP/1.1\r\n"])
async def test_a_connection_that_sends_no_request_is_closed(project, monkeypatch, sent):
    monkeypatch.setattr(connections, "FIRST_REQUEST_SECONDS", 0.2)
    async with in_process(project) as daemon:
        url = daemon.client.base_url
        async with await anyio.connect_tcp(url.host, url.port) as stream:
            await stream.send(sent)
            with (
                anyio.fail_after(30),
                pytest.raises((anyio.EndOfStream, anyio.BrokenResourceError)),
            ):
                await stream.receive()
        assert counted(daemon, "connections_closed", cause="idle") == 1


def test_more_silent_connections_than_open_files_do_not_make_it_deaf(project):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    project.configure()

    def limit_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    with as_command(project, preexec_fn=limit_files) as daemon:
        url = daemon.client.base_url
        silent = [socket.create_connection((url.host, url.port)) for _ in range(1100)]
        try:
            assert httpx.get(f"{daemon.url}/readyz", timeout=8).status_code == 200
        finally:
            for each in silent:
                each.close()
        assert daemon.stop() == 0
    causes = [line["cause"] for line in daemon.log() if line["action"] == "connection_closed"]
    assert 1 <= causes.count("too_many") <= 2
