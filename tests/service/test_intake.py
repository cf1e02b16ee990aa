import gzip
import json
from dataclasses import replace

import anyio
import pytest
from serving import bearer, in_process, until
from support import JUDGE, judge, rows, settings

from venire.judges import Record
from venire.mock import Failure, MockProvider
from venire.pipeline.selection import draw
from venire.service.http.bodies import MOST_BYTES

pytestmark = pytest.mark.asyncio

CHECK = {"id": "code-output-nonempty", "sample_rate": 1}


def lines(records, end="\n"):
    return "".join(json.dumps(record) + end for record in records).encode()


async def test_each_evaluator_judges_its_own_sample_once(project, location):
    sample = {row["id"] for row in rows(200) if draw(Record(row["id"])) < 0.25}
    async with in_process(project, settings(judge(rate=0.25), CHECK)) as daemon:
        answers = [(await daemon.post(rows(200) + rows(5))).json() for _ in range(2)]
        await daemon.drained()
        answers.append((await daemon.post(rows(200) + rows(5))).json())
        await daemon.drained()
    assert answers[0] == answers[1] == answers[2]
    assert (answers[0]["accepted"], answers[0]["refused"]) == (205, 0)
    assert {each["id"] for each in answers[0]["results"] if JUDGE in each["sampled"]} == sample
    judged = [o for o in project.outcomes() if o.evaluator == JUDGE]
    assert sorted(o.req_id for o in judged) == sorted(sample)
    assert {(o.status, o.inclusion_p) for o in judged} == {("scored", 0.25)}
    assert len(daemon.provider.calls) == len(sample)
    assert len(project.outcomes()) == 200 + len(sample)


async def test_a_repeat_of_a_failure_is_not_asked_again_but_new_content_is(project, location):
    provider = MockProvider(Failure(500))
    provider.script(True, containing="<0>")
    provider.script("prose, and no verdict", containing="<1>")
    async with in_process(project, provider=provider) as daemon:
        for records in (rows(2), rows(2), [{**rows(1)[0], "response": "Other"}]):
            await daemon.post(records)
            await daemon.drained()
    assert len(provider.calls) == 3
    assert sorted(o.status for o in project.outcomes("TRUE")) == ["failed", "scored", "scored"]
    assert sorted(o.status for o in project.outcomes()) == ["failed", "scored"]


@pytest.mark.parametrize("state", ["judged", "waiting"])
async def test_a_repeat_at_a_higher_rate_raises_the_earlier_chances(project, store, state):
    provider = MockProvider(True if state == "judged" else Failure(503))
    async with in_process(project, settings(judge(rate=0.2)), provider, haste=50) as daemon:
        await daemon.post(rows(60))
        await (daemon.drained() if state == "judged" else until(lambda: provider.calls))
        # Without a reload, which would give the claims back.
        queue = daemon.service.queues[JUDGE]
        for rate in (1, 0.5):
            queue.evaluator = replace(queue.evaluator, sample_rate=rate)
            daemon.daemon.heartbeat.update_pacing()
            await daemon.post(rows(60))
        provider.script(True)
        await daemon.drained()
    assert [o.inclusion_p for o in project.outcomes()] == [1] * 60


async def test_a_repeat_of_a_refusal_is_tried_again(project, location):
    unpaced = {"pacing": {"enabled": False}}
    async with in_process(project, settings(judge(cap=0.01), **unpaced)) as daemon:
        await daemon.post(rows(60))
        await daemon.drained()
        assert "budget" in {o.cause for o in project.outcomes()}
        daemon.reload(settings(judge(cap=5), **unpaced))
        await daemon.post(rows(60))
        await daemon.drained()
    assert [o.status for o in project.outcomes()] == ["scored"] * 60
    assert len(daemon.provider.calls) == 60


async def test_equal_requests_without_ids_are_repeats_only_if_they_are_dated(project):
    empty = {"prompt": "Hello?", "response": ""}
    dated = empty | {"ts": "2026-01-31T09:30:00Z"}
    async with in_process(project, settings(CHECK)) as daemon:
        for row in rows(3) * 2:
            await daemon.post([empty, empty, dated, row])
        await daemon.drained()
    assert sorted(o.passed for o in project.outcomes()) == [False] * 13 + [True] * 3


async def test_an_upload_that_a_stop_cuts_short_is_told_to_come_again(project):
    async with in_process(project) as daemon:
        url = daemon.client.base_url
        async with await anyio.connect_tcp(url.host, url.port) as stream:
            await stream.send(b"POST /v1/requests HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n")
            await stream.send(b"Authorization: Bearer admin-token\r\n\r\n{")
            await until(lambda: daemon.daemon._server.uploads.arriving)
            daemon.daemon.stop()
            answer = b"".join([part async for part in stream])
    assert answer.startswith(b"HTTP/1.1 503")
    assert b"retry-after" in answer and b'"draining"' in answer


async def test_requests_sent_together_are_all_kept(project, location):
    odd = [{"id": name, "prompt": "\0", "response": "東京"} for name in ("a\0b", "x" * 5000)]
    async with in_process(project) as daemon:
        async with anyio.create_task_group() as tasks:
            for row in (rows(30) + odd) * 2:
                tasks.start_soon(daemon.post, [row])
        await daemon.drained()
    assert [o.status for o in project.outcomes()] == ["scored"] * 32


async def test_every_spelling_of_a_body_reads_the_same(project):
    three = rows(3)
    packed = {"Content-Encoding": "gzip"}
    bodies = [
        (lines(three), {}),
        (b"\xef\xbb\xbf" + lines(three, "\r\n\r\n").rstrip(), {}),
        (json.dumps(three).encode(), {}),
        (b"\xef\xbb\xbf" + json.dumps({"requests": three}, indent=2).encode(), {}),
        (gzip.compress(lines(three)), packed),
        (gzip.compress(lines(three[:1])) + gzip.compress(lines(three[1:])), packed),
    ]
    async with in_process(project) as daemon:
        for body, headers in bodies:
            answer = await daemon.client.post("/v1/requests", content=body, headers=headers)
            assert [each["id"] for each in answer.json()["results"]] == ["r0", "r1", "r2"]
        alone = await daemon.client.post("/v1/requests", json=three[0])
        assert alone.json()["accepted"] == 1
        await daemon.drained()
    assert len(project.outcomes()) == 3


async def test_a_bad_record_is_refused_alone(project):
    async with in_process(project) as daemon:
        listed = await daemon.post([*rows(1), [], {"colour": "red"}, *rows(1, 1)])
        lined = await daemon.client.post(
            "/v1/requests", content=b"{oops\n" + lines(rows(1)) + b'{"id": '
        )
    assert [each["accepted"] for each in listed.json()["results"]] == [True, False, False, True]
    assert "colour" in listed.json()["results"][2]["refusal"]["detail"]
    assert (lined.json()["accepted"], lined.json()["refused"]) == (1, 2)


async def test_a_bad_body_gets_a_problem_that_names_the_limit(project):
    async def endless():
        for _ in range(129):
            yield b" " * 2**20

    packed = {"Content-Encoding": "gzip"}
    cut = b'{"requests": [\n' + lines(rows(1))
    cases = [
        *((body, {}, 400, "malformed_body", "") for body in (b"", b"42", b"{}", b"\xff\xfe", cut)),
        (b'{"requests": {"prompt": "?"}}', {}, 400, "malformed_body", "must be a list"),
        (b"[{}" + b"\n" * 2**23, {}, 400, "malformed_body", "not valid JSON"),
        (b"[" * 100_000, {}, 413, "body_too_large", "100 levels"),
        (b" " * (MOST_BYTES + 1), {}, 413, "body_too_large", "16,777,216"),
        (endless(), {}, 413, "body_too_large", "134,217,728"),
        (gzip.compress(b" " * 2**25) * 40, packed, 413, "body_too_large", "decompressed"),
        (gzip.compress(b"") * 100_000, packed, 400, "malformed_body", "streams"),
        (gzip.compress(lines(rows(9)))[:-9], packed, 400, "malformed_body", "cut short"),
        (b"plain", packed, 400, "malformed_body", "Content-Encoding"),
        (b"{}", {"Content-Encoding": "br"}, 415, "unsupported_encoding", "gzip"),
        (b"{}\n" * 10_001, {}, 413, "too_many_records", "10,000"),
        (json.dumps([{}] * 10_001), {}, 413, "too_many_records", "10,000"),
    ]
    async with in_process(project) as daemon:
        for body, headers, status, code, said in cases:
            answer = await daemon.client.post("/v1/requests", content=body, headers=headers)
            assert (answer.status_code, answer.json()["code"]) == (status, code), answer.text
            assert answer.headers["content-type"] == "application/problem+json"
            assert said in answer.json()["detail"]
    assert project.outcomes() == []


async def test_a_token_opens_only_its_own_routes(project):
    routes = {"/v1/requests": "ingest", "/v1/traces": "ingest", "/v1/logs": "ingest"}
    routes |= {"/v1/outcomes": "read", "/metrics": "read"}
    async with in_process(project) as daemon:
        del daemon.client.headers["Authorization"]
        for path, needed in routes.items():
            method = "GET" if needed == "read" else "POST"
            for role in ("admin", "ingest", "read", "unknown", None):
                headers = bearer(role) if role else {}
                status = (await daemon.client.request(method, path, headers=headers)).status_code
                expected = {"admin": None, needed: None, "unknown": 401, None: 401}.get(role, 403)
                assert (status if status in (401, 403) else None) == expected, (path, role)
        for path in ("/healthz", "/readyz", "/openapi.json"):
            assert (await daemon.client.get(path)).status_code == 200
        assert (await daemon.client.get("/docs")).status_code == 404


async def test_a_full_backlog_defers_a_body_whole(project, location):
    provider = MockProvider(Failure(503))
    config = settings(judge(), backlog={"max_requests": 10})
    async with in_process(project, config, provider, haste=200) as daemon:
        assert (await daemon.post(rows(10))).status_code == 200
        deferred = await daemon.post(rows(5, 10))
        assert (deferred.status_code, deferred.json()["code"]) == (429, "backlog_full")
        assert int(deferred.headers["Retry-After"]) > 0
        await until(lambda: provider.statuses[503] > 12)
        assert project.outcomes() == []
        provider.script(True)
        await daemon.drained()
        assert (await daemon.post(rows(5, 20))).status_code == 200
        await daemon.drained()
    expected = {(row["id"], "scored") for row in rows(10) + rows(5, 20)}
    assert {(o.req_id, o.status) for o in project.outcomes()} == expected


async def test_outcomes_are_filtered_and_paged(project, location):
    provider = MockProvider()
    provider.script(False, containing="<3>")
    async with in_process(project, settings(judge(), CHECK), provider) as daemon:
        await daemon.post(rows(25))
        await daemon.drained()

        async def get(**params):
            return (await daemon.client.get("/v1/outcomes", params=params)).json()

        pages = [await get(evaluator=JUDGE, limit=10)]
        while pages[-1]["has_more"]:
            pages.append(await get(evaluator=JUDGE, limit=10, cursor=pages[-1]["next_cursor"]))
        assert [len(page["outcomes"]) for page in pages] == [10, 10, 5]
        assert len({o["req_id"] for page in pages for o in page["outcomes"]}) == 25
        assert [o["req_id"] for o in (await get(**{"pass": "false"}))["outcomes"]] == ["r3"]
        assert (await get(model="' OR 1=1 --\0"))["outcomes"] == []
        polled = (await get(req_id="r25", evaluator=JUDGE))["next_cursor"]
        assert int(polled) >= 50
        await daemon.post(rows(1, 25))
        await daemon.drained()
        assert len((await get(req_id="r25", evaluator=JUDGE, cursor=polled))["outcomes"]) == 1
        twice = {"req_id": ["r0", "r1"]}
        for bad in ({"limit": 0}, {"cursor": "x"}, {"cursor": 2**70}, {"evaluater": JUDGE}, twice):
            assert (await get(**bad))["code"] == "bad_parameter"


async def test_litellm_is_told_to_wait_with_a_status_that_it_retries(project):
    config = settings(judge(), backlog={"max_requests": 1})
    async with in_process(project, config, MockProvider(Failure(503))) as daemon:
        await daemon.post(rows(1))
        daemon.client.headers["User-Agent"] = "litellm/1.108.36"
        deferred = await daemon.post(rows(1, 1))
        assert (deferred.status_code, deferred.json()["code"]) == (503, "backlog_full")
        daemon.provider.script(True)
        daemon.reload(config)  # which probes at once
