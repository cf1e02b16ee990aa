"""Traces and sessions in the daemon: gathered in the store, and judged when they are complete."""

import random
import time
from base64 import b64encode
from contextlib import asynccontextmanager

import anyio
import pytest
from agent_spans import export, message, run, trace_of
from clocks import TurnedClock
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from serving import as_command, in_process
from support import Project, judge, settings, wait_for

from venire.mock import MockProvider
from venire.pipeline.selection import draw_of
from venire.service.ingest import holding
from venire.service.ingest.otlp import PROTOBUF
from venire.sources import Reader
from venire.store import Store
from venire.store.admin.purge import purge
from venire.store.daemon import open_units
from venire.store.daemon.queue import backlogs

WAIT, IDLE, DAY = 8, 1801, 86_400
GOAL = judge(id="judge-goal-reached")
TALK = judge(id="talk", criteria="Was the user helped?") | {"unit": "session"}
FAITHFUL = judge(id="faithful", method="pointwise-rubric", rubric={"id": "faithfulness"})


class Served:
    def __init__(self, daemon):
        self.daemon, self.provider, self.client = daemon, daemon.provider, daemon.client

    async def send(self, *bodies):
        for spans in bodies:
            reply = await self.client.post("/v1/traces", json=export(spans))
            assert reply.status_code == 200, reply.text

    async def after(self, seconds):
        """The outcomes, once this much time has passed and all that was due is done."""
        self.provider.clock.offset += seconds
        await self.daemon.daemon._closer.tidy()
        with anyio.fail_after(30):
            while await self.daemon.service.reader.read(_is_busy):
                await self.daemon.daemon._closer.close_due()
                await anyio.sleep(0.02)
        await self.daemon.drained()
        return self.daemon.project.outcomes()

    def held(self):
        with self.daemon.service.reader.reading() as db:
            return b"".join(it for (it,) in db.query("SELECT content FROM unit_parts")).decode()


def _is_busy(db):
    claimed = db.query("SELECT 1 FROM open_units WHERE claim IS NOT NULL")
    return claimed or open_units.due_units(db)


def _is_all_judged(store):
    time.sleep(0.2)
    with store.reading() as db:
        return not (backlogs(db) or db.query("SELECT 1 FROM open_units WHERE closed_parts < parts"))


@asynccontextmanager
async def served(project, *evaluators, **evals):
    provider = MockProvider()
    provider.clock = TurnedClock()
    async with in_process(project, settings(*evaluators, **evals), provider) as daemon:
        yield Served(daemon)


def turn(number, session="s1", **more):
    return run(f"{session}-{number}", session, tools=0, at=100 * number, **more)


@pytest.mark.asyncio
async def test_a_trace_is_judged_once_its_root_has_ended(project, location):
    good, stuck = run("good"), run("stuck", tools=3, answers=False)
    async with served(project, GOAL) as it:
        await it.send(good[:2], stuck[:-1], good[:2], good[1:-1])
        assert await it.after(600) == []
    async with served(project, GOAL) as it:
        await it.send(good[-1:], stuck[-1:])
        outcomes = await it.after(600 + WAIT)
        assert {o.req_id: o.passed for o in outcomes} == {
            trace_of("good"): True,
            trace_of("stuck"): False,
        }
        await it.send(good)
        assert len(await it.after(WAIT)) == len(it.provider.calls) == 2
        await it.after(IDLE)
        assert it.held() == ""


@pytest.mark.asyncio
async def test_a_late_span_replaces_the_verdict_and_one_too_late_is_counted(project, location):
    *steps, answer, root = run("a")
    async with served(project, GOAL) as it:
        await it.send([*steps, root])
        (first,) = await it.after(WAIT)
        await it.send([answer])
        (second,) = await it.after(WAIT)
        assert (first.passed, second.passed) == (False, True)
        assert second.cost_usd > first.cost_usd + 1e-4
        await it.after(IDLE)
        await it.send(steps)
        assert await it.after(IDLE) == [second]
        assert 'door="units",result="late"} 1.0' in (await it.client.get("/metrics")).text


@pytest.mark.asyncio
async def test_a_call_that_asks_for_tools_waits_to_see_if_it_is_the_last(project, location):
    good, stuck, cut = run("good"), *(run(it, tools=2, answers=False) for it in ("stuck", "cut"))
    async with served(project, judge()) as it:
        await it.send(good[:-1], stuck[:-1], cut[:-1])
        assert [o.span_id for o in await it.after(0)] == [good[-2]["spanId"]]
        assert "Answer of good" not in it.held()
        await it.send(good[-1:], stuck[-1:])
        assert [o.span_id for o in await it.after(WAIT)][1:] == [stuck[2]["spanId"]]
        last = (await it.after(IDLE))[2:]
        assert [(o.span_id, o.cause) for o in last] == [(cut[2]["spanId"], "incomplete")]
        assert "stuck" not in it.held()


@pytest.mark.asyncio
@pytest.mark.parametrize("others", [[], [GOAL]])
@pytest.mark.parametrize("late", [[4], [2, 3, 4], [0, 1], []])
async def test_late_and_repeated_spans_leave_a_run_one_answer(project, location, late, others):
    spans = run("a", tools=2)
    async with served(project, judge(id="answer", criteria="Good?"), *others) as it:
        await it.send([span for n, span in enumerate(spans) if n not in late])
        await it.after(WAIT)
        await it.send([spans[n] for n in late or [2]])
        await it.after(WAIT)
        outcomes = [o for o in await it.after(IDLE) if o.evaluator == "answer"]
    assert [(o.span_id, o.status) for o in outcomes] == [(spans[4]["spanId"], "scored")]
    assert buckets(location, "answer") == {"sampled": 1, "where.step": 2}


@pytest.mark.asyncio
async def test_a_withdrawn_call_leaves_its_paced_stratum(project, location):
    spans = run("a", tools=2)
    async with served(project, judge()) as it:
        (queue,) = it.daemon.service.queues.values()
        queue.offer = lambda *_: 1e-9
        await it.send([*spans[:4], spans[5]])
        await it.after(WAIT)
        await it.send([spans[4]])
        await it.after(IDLE)
    with Store(location) as store, store.reading() as db:
        assert db.query("SELECT SUM(eligible) FROM strata") == [(1,)]


def buckets(location, evaluator):
    sql = "SELECT bucket, SUM(n) FROM stream_counts WHERE evaluator = ? GROUP BY bucket"
    with Store(location) as store, store.reading() as db:
        return {bucket: n for bucket, n in db.query(sql, [evaluator]) if n}


@pytest.mark.asyncio
@pytest.mark.parametrize("door", ["json", "protobuf", "rows"])
async def test_each_trace_and_session_is_counted_once_sampled_or_not(project, location, door):
    runs = {f"<{n}>": f"s{n // 2}" for n in range(40)}
    picky = GOAL | {"id": "picky", "use": GOAL["id"], "where": {"tool": "*"}}
    async with served(project, *(e | {"sample_rate": 0.3} for e in (GOAL, picky, TALK))) as it:
        for part in range(4):  # only the root names the session
            spans = [run(name, session)[part] for name, session in runs.items()]
            if door == "rows":
                row = {"prompt": f"Question {part}", "response": "Answer."}
                rows = [row | {"trace_id": trace_of(n), "session": s} for n, s in runs.items()]
                await it.client.post("/v1/requests", json={"requests": rows})
            else:
                body = {"content": as_protobuf(spans), "headers": {"Content-Type": PROTOBUF}}
                await (it.send(spans) if door == "json" else it.client.post("/v1/traces", **body))
        await it.after(IDLE)
    traces = sum(draw_of(trace_of(name)) < 0.3 for name in runs)
    sessions = sum(draw_of(session) < 0.3 for session in set(runs.values()))
    assert buckets(location, GOAL["id"]) == {"sampled": traces, "not_sampled": 40 - traces}
    assert buckets(location, "talk") == {"sampled": sessions, "not_sampled": 20 - sessions}
    taken = "where.tool" if door == "rows" else "sampled"
    assert buckets(location, "picky") == {taken: traces, "unread": 40 - traces}


@pytest.mark.asyncio
async def test_a_call_waits_for_its_retrieval_only_where_the_judge_needs_that(project):
    found, answer, root = run("rag", tools=0, found="Orders ship daily.")
    async with served(project, judge(), FAITHFUL) as it:
        await it.send([answer])
        assert [o.evaluator for o in await it.after(0)] == ["judge-task-completion"]
        await it.send([root, found])
        assert [(o.evaluator, o.status) for o in await it.after(WAIT)][1:] == [
            ("faithful", "scored")
        ]
        assert ["Orders ship daily." in call.text for call in it.provider.calls] == [False, True]


@pytest.mark.asyncio
async def test_a_session_is_judged_when_idle_and_again_when_it_has_doubled(project, location):
    async with served(project, TALK) as it:
        await it.send(turn(1), turn(0))
        assert await it.after(IDLE - 100) == []
        (first,) = await it.after(100)
        await it.send(turn(2))
        assert await it.after(IDLE) == [first]
        await it.send(turn(3))
        (second,) = await it.after(IDLE)
        assert (second.req_id, len(it.provider.calls)) == ("s1", 2)
        told = it.provider.calls[1].text
        assert sorted(range(4), key=lambda n: told.index(f"Answer of s1-{n}")) == [0, 1, 2, 3]
        await it.after(DAY)
        assert it.held() == ""
        await it.send(turn(4))
        assert [(o.status, o.cause) for o in await it.after(IDLE)] == [("refused", "incomplete")]
        await it.after(DAY)
        await it.send(turn(5, history=[message("user", "Hi"), message("assistant", "Hello")]))
        assert [o.status for o in await it.after(IDLE)] == ["scored"]


@pytest.mark.asyncio
async def test_a_session_that_never_pauses_is_judged_within_a_day(project):
    async with served(project, TALK | {"idle": "10h"}) as it:
        for number in range(3):
            await it.send(turn(number))
            assert await it.after(WAIT) == []
            outcomes = await it.after(8 * 3600 - 120)
        assert [o.status for o in outcomes] == ["scored"]
        await it.after(400)
        assert "Answer of s1-0" not in it.held()


@pytest.mark.asyncio
async def test_a_session_shows_its_failed_row_and_is_refused_for_an_unreadable_one(project):
    rows = [
        {"session": name, "prompt": prompt, **more}
        for name, last in (("failed", {"error": "boom"}), ("broken", {"ts": "soon"}))
        for prompt, more in (("Hi", {"response": "Yes?"}), ("Help", last))
    ]
    async with served(project, TALK) as it:
        await it.client.post("/v1/requests", json={"requests": rows})
        assert "boom" in it.held()
        causes = {o.req_id: o.cause for o in await it.after(IDLE)}
    assert causes == {"failed": None, "broken": "incomplete"}


@pytest.mark.asyncio
async def test_rows_join_their_session_and_a_row_with_none_is_judged_at_once(project):
    rows = [{"id": f"r{n}", "prompt": f"Q{n}", "response": f"A{n}"} for n in range(3)]
    async with served(project, TALK) as it:
        for row in rows[0] | {"session_id": "s"}, rows[1] | {"session_id": "s"}, rows[2]:
            await it.daemon.post([row])
        assert [o.req_id for o in await it.after(0)] == ["r2"]
        assert [o.req_id for o in await it.after(IDLE)] == ["r2", "s"]
        assert all(text in it.provider.calls[1].text for text in ("Q0", "A0", "Q1", "A1"))


@pytest.mark.asyncio
@pytest.mark.parametrize("others", [[], [GOAL]])
async def test_rows_that_end_on_a_request_for_tools_are_judged_as_in_a_file(
    project, location, others
):
    def row(trace, number, answer=None):
        asks = {"id": "c", "function": {"name": "order", "arguments": f'{{"id": {number}}}'}}
        said = {"content": answer} if answer else {"content": None, "tool_calls": [asks]}
        ids = {"id": f"{trace}{number}", "trace_id": trace, "ts": 1_799_000_000 + number}
        return ids | {"prompt": "Mail a@example.com", "response": {"role": "assistant", **said}}

    rows = [row("good", 1), row("good", 2), row("good", 3, "Done."), row("lone", 1)]
    rows += [row("stuck", 2), row("stuck", 1), row("plain", 1, "Hello.")]
    check = {"id": "code-output-nonempty", "sample_rate": 1, "where": {"step": "answer"}}
    async with served(project, check, *others, redact=True) as it:
        for one in rows:
            await it.daemon.post([one])
        assert "a@example" not in it.held()
        assert others or not ("plain" in it.held() or "Done." in it.held())
        outcomes = [o for o in await it.after(IDLE) if o.evaluator == check["id"]]
        assert it.held() == ""
    in_a_file = [it.id for it in Reader(units=()).read(rows, "here") if not it.tool_step]
    assert sorted(in_a_file) == ["good3", "plain1", "stuck2"]
    assert {o.req_id: o.status for o in outcomes} == dict.fromkeys(in_a_file, "scored")


def as_protobuf(spans):
    ids = ("traceId", "spanId", "parentSpanId")
    spans = [it | {key: b64encode(bytes.fromhex(it[key])).decode() for key in ids} for it in spans]
    return ParseDict(export(spans), ExportTraceServiceRequest()).SerializeToString()


@pytest.mark.asyncio
@pytest.mark.parametrize("protobuf", [False, True])
@pytest.mark.parametrize("unit", ["trace", "session"])
async def test_an_unsampled_unit_is_not_kept(project, unit, protobuf):
    runs = {f"<{n}>": run(f"<{n}>", f"s{n}") for n in range(30)}
    ids = {name: trace_of(name) if unit == "trace" else f"s{name[1:-1]}" for name in runs}
    sampled = [name for name in runs if draw_of(ids[name]) < 0.3]
    async with served(project, TALK | {"unit": unit, "sample_rate": 0.3}) as it:
        for part in slice(-1), slice(-1, None):  # only the root names the session
            spans = [span for each in runs.values() for span in each[part]]
            body = {"content": as_protobuf(spans), "headers": {"Content-Type": PROTOBUF}}
            await (it.client.post("/v1/traces", **body) if protobuf else it.send(spans))
        assert sampled and [name for name in runs if name in it.held()] == sampled
        assert {o.req_id for o in await it.after(IDLE)} == {ids[name] for name in sampled}
        assert 'door="traces",result="accepted"} 60.0' in (await it.client.get("/metrics")).text


@pytest.mark.asyncio
async def test_past_the_limits_a_unit_is_refused_and_counted(project, location, monkeypatch):
    monkeypatch.setattr(open_units, "MAX_UNIT_BYTES", 20_000)
    monkeypatch.setattr(holding, "MAX_UNITS", 2)
    async with served(project, GOAL) as it:
        await it.send(*([span] for span in run("long", tools=20)), run("fits"))
        await it.after(0)
        await it.send(run("third"), run("fourth"))
        assert "third" not in it.held()
        await it.after(0)
        full = await it.client.post("/v1/traces", json=export(run("fifth")))
        assert (full.status_code, full.headers.keys() >= {"retry-after"}) == (429, True)
        causes = {o.req_id: o.cause for o in await it.after(WAIT)}
        names = {"long": "too_long", "fits": None, "third": "backlog", "fourth": "backlog"}
        assert causes == {trace_of(name): cause for name, cause in names.items()}
        await it.after(0)  # judged units give way
        await it.send(run("fifth"))
        assert (await it.after(WAIT))[-1].status == "scored"


@pytest.mark.asyncio
@pytest.mark.parametrize("named", ["session", "trace", "call"])
async def test_a_purge_erases_open_units_and_turns_their_later_spans_away(project, location, named):
    ids = {"session": "s1", "trace": trace_of("s1-0"), "call": turn(0)[0]["spanId"]}
    async with served(project, TALK) as it:
        await it.send(turn(0), turn(0, "s2"))
        await it.after(WAIT)
        with Store(project.store, it.provider.clock) as store:
            assert purge(store, [ids[named]]).not_found == []
        assert "s1-0" not in it.held()
        await it.send(turn(1))
        assert [o.req_id for o in await it.after(IDLE)] == ["s2"]


@pytest.mark.asyncio
async def test_open_units_are_redacted_and_keep_their_true_hash(project, tmp_path):
    spans = run("a", "s", question="Write to jane.roe@example.org about order 7.")
    checks = [
        {"id": "code-no-tool-loop", "sample_rate": 1},
        {"id": "code-regex", "unit": "trace", "sample_rate": 1, "params": {"pattern": "@"}},
    ]
    (tmp_path / "plain").mkdir()
    async with served(Project(tmp_path / "plain"), GOAL, TALK) as it:
        await it.send(spans)
        true = {o.evaluator: o.content_hash for o in await it.after(IDLE)}
    async with served(project, GOAL, TALK, *checks, redact=True) as it:
        await it.send(spans)
        await it.after(WAIT)
        assert "REDACTED_EMAIL" in it.held() and "jane" not in it.held()
        outcomes = {o.evaluator: o for o in await it.after(IDLE)}
        assert all("jane" not in call.text for call in it.provider.calls)
    assert {name: outcomes[name].content_hash for name in true} == true
    assert (outcomes["code-no-tool-loop"].passed, outcomes["code-regex"].cause) == (
        True,
        "redacted",
    )


@pytest.mark.asyncio
async def test_a_redacted_unit_counts_once_when_its_file_is_scored_too(project, location):
    spans = run("a", "s", question="Write to jane.roe@example.org about order 7.")
    async with served(project, GOAL, TALK, redact=True) as it:
        await it.send(spans)
        await it.after(IDLE)
    records = Reader({}, ["trace", "session"]).read(export(spans), "log")
    await project.score(MockProvider(), records, settings(GOAL, TALK, redact=True))
    with Store(location) as store, store.reading() as db:
        sql = "SELECT COUNT(*), COUNT(DISTINCT request) FROM outcomes GROUP BY evaluator"
        assert db.query(sql) == [(2, 1), (2, 1)]


def test_shuffled_over_two_daemons_of_which_one_is_killed(project, postgres, tmp_path):
    chance = random.Random(1)
    spans = [
        span
        for n in range(120)
        for span in run(f"r{n}", f"s{n % 40}", tools=1 + n % 3, answers=n % 5 > 0, at=700 * n)
    ]
    (tmp_path / "file").mkdir()
    from_file, provider = Project(tmp_path / "file"), MockProvider()
    loops = {"id": "code-no-tool-loop", "sample_rate": 1}
    evaluators = judge(), GOAL | {"sample_rate": 0.5}, loops, TALK | {"sample_rate": 0.5}
    config = settings(evaluators[0], *(it | {"idle": "15s"} for it in evaluators[1:]))
    project.postgres = postgres
    for each in project, from_file:
        each.configure(config)

    def outcomes(of):
        found = of.outcomes()
        return sorted((o.evaluator, o.req_id, o.content_hash, o.status, o.passed) for o in found)

    with provider.serve() as url:
        from_file.run("score", from_file.log([export(spans)]), url=url)
        expected = outcomes(from_file)
        assert {it[0] for it in expected} == {it["id"] for it in evaluators}
        sent = chance.sample(spans + spans[::7], len(spans) + len(spans[::7]))
        bodies = [export(sent[at : at + 10]) for at in range(0, len(sent), 10)]
        with as_command(project, url=url) as kept, as_command(project, url=url) as killed:
            for number, body in enumerate(bodies):
                if number == len(bodies) * 2 // 3:
                    killed.process.kill()
                daemon = killed if number % 2 and number < len(bodies) * 2 // 3 else kept
                assert daemon.client.post("/v1/traces", json=body).status_code == 200
            with Store(postgres) as store:
                wait_for(lambda: _is_all_judged(store), 90)
            assert kept.stop() == 0
    assert set(outcomes(project)) == set(expected) and len(outcomes(project)) == len(expected)


@pytest.mark.asyncio
@pytest.mark.parametrize("is_judged", [True, False])
async def test_a_late_span_with_no_text_does_not_count_its_trace_twice(project, is_judged):
    *calls, entry = run("a", tools=0)
    caller = entry | {"spanId": "ab" * 8, "attributes": [], "startTimeUnixNano": "1" + "0" * 18}
    async with served(project, GOAL) as it:
        it.provider.latency = 0 if is_judged else 0.2
        await it.send([*calls, entry | {"parentSpanId": caller["spanId"], "kind": 2}])
        it.provider.clock.offset += 61
        await (it.after(0) if is_judged else it.daemon.daemon._closer.close_due())
        await it.send([caller])
        await it.after(WAIT)
        [outcome] = await it.after(WAIT)
    assert (outcome.span_id, len(it.provider.calls)) == (caller["spanId"], 1)
    assert outcome.cost_usd == pytest.approx(float(it.provider.bill.usd))
