import asyncio
import itertools
import json
import queue
import sqlite3
import subprocess
import sys
import time
from datetime import UTC, datetime

import msgspec
import numpy
import pandas
import pytest
import uvloop
from support import JUDGE, environment, judge, rows, settings, wait_for

from venire import ConfigError, Record, SetupError, Stopped, Turn, Venire
from venire.mock import Failure
from venire.pipeline.selection import draw
from venire.store import Store
from venire.transports import JUDGE_MARK

NONEMPTY = {"id": "code-output-nonempty", "sample_rate": 1}


def endless():
    return (rows(1, n)[0] for n in itertools.count())


async def as_async(records):
    for record in records:
        yield record


@pytest.mark.asyncio
@pytest.mark.parametrize("shape", [list, iter, as_async])
async def test_outcomes_stream_and_sum_up(build, provider, shape):
    provider.script(False, containing="<7>")
    run = build(judge(), NONEMPTY).score(shape(rows(300)))
    outcomes = [outcome async for outcome in run]
    assert len({(o.evaluator, o.req_id) for o in outcomes}) == len(outcomes) == 600
    assert [o.req_id for o in outcomes if not o.passed] == ["r7"]
    summary = await run.summary()
    result = summary.evaluators[JUDGE]
    assert (summary.read, summary.interrupted, result.passed) == (300, False, 299)
    assert result.interval[0] < result.pass_rate == pytest.approx(299 / 300)
    assert result.spent_usd == pytest.approx(float(provider.bill.usd))


def test_the_command_line_and_the_api_share_sample_ids_and_verdicts(project, provider):
    chats = [
        {"question": f"Question {n % 150}", "answer": "Same", "model_name": "m"} for n in range(200)
    ]
    project.configure(settings(judge(rate=0.5)))
    log = project.log(chats)
    with provider.serve() as url:
        by_command = json.loads(project.run("score", log, "--json", url=url).stdout)
        calls = len(provider.calls)
        venire = Venire(project.folder / "venire.yaml", environ=environment(url))
        for source in (chats, iter(chats), log):
            run = venire.score(source)
            assert {o.req_id for o in run} == {o.req_id for o in project.outcomes()}
            result = run.summary_sync().evaluators[JUDGE]
            assert result.judged_earlier == by_command["evaluators"][JUDGE]["sampled"] > 50
            assert list(result.interval) == by_command["evaluators"][JUDGE]["interval"]
    assert len(provider.calls) == calls


def test_the_cap_holds_across_objects_by_default(project, provider, monkeypatch):
    monkeypatch.chdir(project.folder)
    for start in (0, 100, 200):
        config = settings(judge(cap=0.01))
        venire = Venire(config, environ=environment(), transport=provider.transport())
        result = venire.score(rows(100, start)).summary_sync().evaluators[JUDGE]
        assert result.causes["budget"]
    assert 0.003 < provider.bill.usd <= 0.01


def test_max_usd_caps_one_run(build, provider):
    assert build().score(rows(200), max_usd=0.01).summary_sync().exit_status() == 3
    assert 0 < provider.bill.usd <= 0.01


@pytest.mark.parametrize("shape", [list, iter])
def test_a_cap_does_not_tilt_the_pass_rate(build, provider, shape):
    provider.script(False, containing="late")
    records = rows(200) + [row | {"response": "late"} for row in rows(200, 200)]
    run = build(judge(cap=0.03)).score(shape(records))
    assert len(list(run)) == 400
    result = run.summary_sync().evaluators[JUDGE]
    assert 30 < result.scored < 200
    if shape is list:
        assert result.rate_n > 30
    assert result.pass_rate is None or result.interval[0] < 0.5 < result.interval[1]


@pytest.mark.asyncio
async def test_breaking_out_keeps_paid_work_and_sends_no_more(build, provider, project):
    provider.latency = 0.02
    run = build().score(as_async(endless()))
    async for _ in run:
        break
    await run._task.ended.wait()
    assert len(project.outcomes()) == provider.bill.calls < 2000
    assert project.used_usd() == pytest.approx(float(provider.bill.usd))
    assert (await run.summary()).interrupted
    await asyncio.sleep(0)
    assert len(asyncio.all_tasks()) == 1


@pytest.mark.asyncio
async def test_a_cancelled_loop_keeps_its_calls_in_flight(build, provider, project):
    provider.latency = 0.3
    run = build().score(rows(500))

    async def consume():
        return [outcome async for outcome in run]

    task = asyncio.create_task(consume())
    await asyncio.to_thread(wait_for, lambda: provider.calls)
    task.cancel()
    result = (await run.summary()).evaluators[JUDGE]
    assert result.scored == provider.bill.calls < 500
    assert result.forfeited_usd == 0


def test_a_script_that_ends_after_a_break_keeps_its_calls_in_flight(project, provider):
    provider.latency = 0.2
    project.configure()
    script = f"import venire\nfor _ in venire.Venire().score({rows(400)}): break"
    with provider.serve() as url:
        command = [sys.executable, "-W", "error", "-c", script]
        done = subprocess.run(
            command, cwd=project.folder, env=environment(url), capture_output=True
        )
    assert (done.returncode, done.stderr) == (0, b"")
    assert len(project.outcomes()) == provider.bill.calls < 400


def test_a_slow_consumer_holds_back_an_endless_source(build):
    read = itertools.count()
    run = build(NONEMPTY).score(row for row, _ in zip(endless(), read, strict=False))
    outcomes = iter(run)
    next(outcomes)
    time.sleep(0.5)  # a slow machine only makes this easier
    assert next(read) < 2500
    assert len(list(itertools.islice(outcomes, 5000))) == 5000


def test_a_source_that_blocks_gets_each_outcome_before_its_next_record(build):
    source = queue.Queue()
    source.put(rows(1)[0])
    seen = []
    for outcome in build().score(iter(source.get, None)):
        seen.append(outcome.req_id)
        source.put(rows(1, len(seen))[0] if len(seen) < 3 else None)
    assert seen == ["r0", "r1", "r2"]


@pytest.mark.asyncio
async def test_so_does_an_async_one(build):
    answered = asyncio.Event()

    async def source():
        for record in rows(3):
            yield record
            await answered.wait()
            answered.clear()

    seen = []
    async for outcome in build().score(source()):
        seen.append(outcome.req_id)
        answered.set()
    assert seen == ["r0", "r1", "r2"]


@pytest.mark.asyncio
@pytest.mark.parametrize("shape", [iter, as_async])
async def test_a_row_that_its_maker_reuses_is_read_as_it_was(build, shape):
    def source():
        row = {}
        for record in rows(50):
            row.update(record)
            yield row

    assert len({o.req_id async for o in build(NONEMPTY).score(shape(source()))}) == 50


@pytest.mark.asyncio
@pytest.mark.parametrize("shape", [iter, as_async])
async def test_the_sources_own_error_comes_after_the_outcomes_of_what_it_gave(build, shape):
    def source():
        yield from rows(5)
        raise KeyError("mine")

    seen, run = [], build().score(shape(source()))
    with pytest.raises(KeyError, match="mine"):
        async for outcome in run:
            seen.append(outcome)
    assert len(seen) == (await run.summary()).read == 5


@pytest.mark.parametrize("source", [endless, lambda: rows(500)])
def test_a_bad_key_stops_the_run(build, provider, source):
    provider.script(Failure("bad_key"))
    with pytest.raises(Stopped, match=f"{JUDGE} stopped"):
        list(build(judge(), NONEMPTY).score(source()))


def test_a_missing_key_is_named_before_anything_is_sent(build):
    venire = build(environ={"JUDGE_URL": "http://127.0.0.1:9"})
    for use in (lambda: list(venire.score(endless())), lambda: venire.judge_sync(rows(1)[0])):
        with pytest.raises(SetupError, match="JUDGE_KEY"):
            use()


@pytest.mark.parametrize("run_loop", [asyncio.run, uvloop.run])
def test_the_sync_forms_work_twice_inside_a_running_loop(build, run_loop):
    venire = build()

    async def cell():
        for start in (0, 10):
            assert len(list(venire.score(rows(5, start)))) == 5
            assert venire.score(rows(5, start)).summary_sync().read == 5
            assert venire.judge_sync(rows(1, start + 5)[0]).passed
        assert (await venire.judge(rows(1, 99)[0])).passed

    run_loop(cell())
    run_loop(cell())


def test_a_cursor_is_read_on_its_own_thread_or_the_error_says_how(build):
    db = sqlite3.connect(":memory:")
    venire = build(NONEMPTY)
    assert venire.score({"response": r} for (r,) in db.execute("SELECT 'a'")).summary_sync().read
    with pytest.raises(sqlite3.ProgrammingError, match="pass a list"):
        list(venire.score({"response": r} for (r,) in db.execute("SELECT 'a'")))
    db.close()


def test_bad_rows_are_counted_and_told_and_the_rest_is_judged(build, caplog):
    own_call = (Turn("system", f"{JUDGE_MARK} Grade this."), Turn("user", "Hi"))
    records = [
        Record("own", response="{}", messages=own_call),
        {"messages": [{"role": t.role, "content": t.text} for t in own_call], "response": "{}"},
        Record("typed", "Hi", 5),
        {"prompt": "Hi", "response": object()},
        "text",
        Record("half", "Hi", "\ud83d", ts=datetime(2026, 1, 1)),  # noqa: DTZ001
    ]
    run = build().score(records)
    (outcome,) = run
    assert (outcome.req_id, outcome.ts) == ("half", datetime(2026, 1, 1, tzinfo=UTC))
    summary = run.summary_sync()
    assert (summary.skipped, summary.unreadable) == ({"judge_call": 2}, 3)
    assert "records[2]: not a valid Record" in caplog.text
    assert msgspec.to_builtins(outcome)["pass"] is True


def test_unknown_keys_name_the_mapping_that_cures_them(build):
    records = [{"q": "Hi", "data": {"a": "Hello"}}]
    with pytest.raises(SetupError, match=r"mapping=\{'prompt': 'KEY', 'response': 'KEY'\} \(a"):
        list(build().score(records))
    assert next(iter(build(mapping={"prompt": "q", "response": "data.a"}).score(records))).passed


def test_own_checks_come_with_a_file_or_a_dict(project, build):
    def brief(record, most):
        return len(record.response) <= most, "Too long."

    entry = {"id": "brief", "sample_rate": 1, "params": {"most": 3}}
    project.configure(settings(entry))
    from_file = Venire(project.folder / "venire.yaml", checks={"brief": brief})
    for venire in (from_file, build(entry, checks={"brief": brief})):
        outcomes = venire.score([{"id": 1, "response": "Yes"}, {"id": 2, "response": "Perhaps"}])
        assert {o.req_id: o.passed for o in outcomes} == {"1": True, "2": False}


def test_misuse_is_explained(build):
    ungated = judge()
    del ungated["judge"]["external"]
    with pytest.raises(ConfigError, match="external"):
        build(ungated)
    run = build().score([])
    assert list(run) == []
    for misuse, cure in [
        (lambda: Venire({"evaluators": []}), "evals"),
        (lambda: build(concurrency=0), "1 or more"),
        (lambda: build(mapping={"answer": "a"}), "`mapping` names no field"),
        (lambda: build().score(rows(1)[0]), "use `judge`"),
        (lambda: build().score(None), "iterable"),
        (lambda: build().score([], max_usd=float("nan")), "finite"),
        (lambda: list(build().score(as_async([]))), "async for"),
        (lambda: list(build().score("absent.jsonl")), "absent.jsonl"),
        (lambda: list(run), "once"),
    ]:
        with pytest.raises(SetupError, match=cure):
            misuse()


def test_a_data_frames_cells_are_read(build, provider):
    frame = pandas.DataFrame({"id": [1, 2], "prompt": ["a", "b"], "response": [b"bytes", "y"]})
    frame = frame.assign(
        ts=pandas.to_datetime(["2027-01-01", None]),
        model=pandas.array(["m", None], dtype="string"),
        contexts=[numpy.array(["a passage"])] * 2,
        latency=pandas.to_timedelta([1, 2], "s"),
        embedding=[numpy.zeros(2)] * 2,
    )
    outcomes = {o.req_id: o for o in build().score(frame.to_dict("records"))}
    assert (outcomes["1"].ts, outcomes["1"].model) == (datetime(2027, 1, 1, tzinfo=UTC), "m")
    assert (outcomes["2"].status, outcomes["2"].model) == ("scored", None)
    assert any("bytes" in call.text and "a passage" in call.text for call in provider.calls)


@pytest.mark.parametrize("shape", [list, iter])
def test_a_batch_costs_half_and_gives_each_outcome(venire_mock, shape):
    venire_mock.script(False, containing="<7>")
    venire = Venire(settings())
    live = venire.score(rows(20)).summary_sync().evaluators[JUDGE]
    venire_mock.forget()
    run = venire.score(shape(rows(20)), batch=True)
    assert {o.req_id: o.passed for o in run} == {f"r{n}": n != 7 for n in range(20)}
    summary = run.summary_sync()
    assert summary.waves == 1
    assert summary.evaluators[JUDGE].spent_usd == pytest.approx(live.spent_usd / 2)


def test_a_batch_needs_a_seat_with_a_batch_api(build):
    venire = build(judge(model="local", provider="openai-compatible"))
    for use in (venire.score, venire.estimate):
        with pytest.raises(SetupError, match="No seat has a batch API"):
            use(rows(1), batch=True)


def test_a_dry_run_is_the_commands_and_needs_no_key(build, project, provider):
    project.configure()
    log = project.log(rows(30))
    by_command = json.loads(project.run("score", log, "--dry-run", "--json").stdout)
    for source in (rows(30), iter(rows(30)), log):
        assert msgspec.to_builtins(build(environ={}).estimate(source)) == by_command
    assert not provider.calls
    assert not project.store.exists()
    build().score(rows(10)).summary_sync()
    forecast = build().estimate(log).evaluators[JUDGE]
    assert (forecast.judged_earlier, forecast.calls) == (10, 20)


def test_a_check_is_run_afresh_and_only_a_changed_verdict_is_announced(build, project):
    banned = project.folder / "banned.txt"

    def allowed(record):
        return record.response != banned.read_text()

    def failures(rate=1):
        venire = build({"id": "allowed", "sample_rate": rate}, checks={"allowed": allowed})
        return [o.req_id for o in venire.score(rows(20)) if not o.passed]

    def stored():
        with Store(project.store) as store, store.reading() as db:
            return dict(
                db.query("SELECT req_id, seq FROM outcomes WHERE announced = 1 ORDER BY seq")
            )

    banned.write_text("Answer 1")
    assert failures() == ["r1"]
    before = stored()
    assert failures() == ["r1"]
    assert stored() == before
    banned.write_text("Answer 2")
    assert failures() == ["r2"]
    assert {name for name, seq in stored().items() if seq != before[name]} == {"r1", "r2"}
    assert [o.req_id for o in project.outcomes() if not o.passed] == ["r2"]

    # The smaller sample replaces the larger one whole.
    drawn = next(n for n in range(3, 20) if draw(Record(f"r{n}")) < 0.5)
    banned.write_text(f"Answer {drawn}")
    assert failures(rate=0.5) == [f"r{drawn}"]
    assert {o.inclusion_p for o in project.outcomes()} == {0.5}

    banned.write_text("Answer 0")
    venire = build({"id": "allowed", "sample_rate": 1}, checks={"allowed": allowed})
    assert venire.judge_sync(rows(1)[0]).passed is False
