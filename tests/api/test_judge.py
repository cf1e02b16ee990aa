import asyncio
import gc
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from support import JUDGE, environment, judge, rows, settings, wait_for

from venire import BadInput, Record, SetupError, Stopped, Venire
from venire.api import judging, runtime
from venire.mock import Failure
from venire.transports import JUDGE_MARK

NONEMPTY = {"id": "code-output-nonempty", "sample_rate": 1}


@pytest.mark.asyncio
async def test_concurrent_calls_each_get_their_own_outcome_and_share_the_limit(build, provider):
    provider.latency = 0.01
    provider.script(False, containing="<7>")
    records = rows(300) + rows(20)
    async with build(judge(rate=0.01), concurrency=8) as venire:
        outcomes = await asyncio.gather(*map(venire.judge, records))
    assert [(o.req_id, o.passed) for o in outcomes] == [(r["id"], r["id"] != "r7") for r in records]
    assert (provider.bill.calls, provider.peak_in_flight) == (300, 8)
    assert not runtime._running


def test_threads_share_one_object_under_the_cap(build, provider):
    venire = build(judge(cap=0.02))
    with ThreadPoolExecutor(16) as pool:
        outcomes = list(pool.map(venire.judge_sync, rows(200)))
    assert {o.cause for o in outcomes} == {None, "budget"}
    assert provider.bill.usd <= 0.02
    judged = next(n for n, outcome in enumerate(outcomes) if outcome.passed)
    assert venire.judge_sync(rows(1, judged)[0]).passed


@pytest.mark.asyncio
async def test_a_caller_that_gives_up_disturbs_no_other_and_its_verdict_is_kept(build, provider):
    provider.latency = 0.2
    venire = build()
    impatient, patient = (asyncio.create_task(venire.judge(row)) for row in rows(2))
    await asyncio.to_thread(wait_for, lambda: len(provider.calls) == 2)
    impatient.cancel()
    assert (await patient).passed
    assert (await venire.judge(rows(1)[0])).passed
    assert provider.bill.calls == 2


def test_a_stopped_judge_is_tried_afresh_on_the_next_call(build, provider):
    provider.script(Failure("no_credit"), times=1)
    venire = build()
    with pytest.raises(Stopped):
        venire.judge_sync(rows(1)[0])
    assert venire.judge_sync(rows(1)[0]).passed


def test_an_idle_or_dropped_object_leaves_nothing_running(build, monkeypatch):
    assert build().judge_sync(rows(1)[0]).passed
    gc.collect()
    wait_for(lambda: not runtime._running)
    monkeypatch.setattr(judging, "IDLE_SECONDS", 0.001)
    venire = build()
    assert all(venire.judge_sync(row).passed for row in rows(10))
    (idle,) = runtime._running  # it keeps the rate limits, but no task and no store
    wait_for(lambda: not idle.is_busy and idle._store is None)
    del venire
    wait_for(lambda: not runtime._running)


def in_a_fork(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(60)
    return child.exitcode


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_no_open_store_is_used_across_a_fork(build, project):
    venire = build(NONEMPTY)
    venire.judge_sync(rows(1)[0])
    assert in_a_fork(lambda: venire.judge_sync(rows(2)[1])) == 0
    assert not runtime._running
    assert {o.req_id for o in project.outcomes()} == {"r0", "r1"}

    def refused():
        with pytest.raises(SetupError, match="spawn"):
            venire.judge_sync(rows(1)[0])

    outcomes = iter(venire.score(rows(3000)))
    next(outcomes)
    assert in_a_fork(refused) == 0
    assert len(list(outcomes)) == 2999


def test_a_postgresql_store_is_found_in_the_given_environment(postgres, project, monkeypatch):
    project.postgres = postgres
    environ = {"STORE_URL": os.environ["STORE_URL"]}
    with monkeypatch.context() as without:
        without.delenv("STORE_URL")
        with Venire(project.complete(settings(NONEMPTY)), environ=environ) as venire:
            assert venire.judge_sync(rows(1)[0]).passed
            assert len(list(venire.score(iter(rows(300))))) == 300
    assert len(project.outcomes()) == 300


def test_the_evaluator_is_named_when_there_are_several(build):
    venire = build(judge(), NONEMPTY, {"id": "code-valid-json", "sample_rate": 0}, environ={})
    assert venire.judge_sync(Record("", response="Hi"), NONEMPTY["id"]).req_id
    for name, cure in [(None, JUDGE), ("nonempty", JUDGE), ("code-valid-json", "sample_rate: 0")]:
        with pytest.raises(SetupError, match=cure):
            venire.judge_sync(rows(1)[0], name)


@pytest.mark.parametrize(
    ("record", "cure"),
    [
        ({"q": "Hi"}, "mapping="),
        (rows(2), "Use `score`"),
        ({"system_prompt": JUDGE_MARK, "prompt": "Hi", "response": "{}"}, "judge_call"),
    ],
)
def test_what_is_not_one_record_is_refused(build, record, cure):
    with pytest.raises(BadInput, match=cure):
        build().judge_sync(record)


def sent_at(mock):
    """The times of the calls to come, on the mock's clock."""
    times = []
    mock.script(lambda _: times.append(mock.clock.monotonic()))
    return times


def test_rpm_holds_across_runs_and_single_judgments(venire_mock):
    times, venire = sent_at(venire_mock), Venire(settings(judge(rpm=1)))
    for n in range(0, 6, 2):
        assert venire.score(rows(1, n)).summary_sync().evaluators[JUDGE].passed == 1
        assert venire.judge_sync(rows(1, n + 1)[0]).passed
    assert len(times) == 6
    assert min(after - before for before, after in pairwise(times)) > 55


def test_a_pause_after_a_429_holds_for_the_next_run(build, provider):
    provider.script(Failure(429, retry_after=60), times=1)
    venire = build()

    async def give_up(start, condition):
        run = venire.score(rows(1, start))
        waiting = asyncio.create_task(run.summary())
        await condition
        waiting.cancel()
        return (await run.summary()).evaluators[JUDGE]

    asyncio.run(give_up(0, asyncio.to_thread(wait_for, lambda: provider.calls)))
    assert asyncio.run(give_up(1, asyncio.sleep(1))).scored == 0
    assert len(provider.calls) == 1


def test_a_changed_key_is_used_by_the_next_run(build, provider):
    environ = environment()
    venire = build(environ=environ)
    for n, key in enumerate(["first-key", "second-key"]):
        environ["JUDGE_KEY"] = key
        venire.score(rows(1, n)).summary_sync()
    assert [call.headers["x-api-key"] for call in provider.calls] == ["first-key", "second-key"]


def test_closing_leaves_a_run_under_way(build):
    with build(NONEMPTY) as venire:
        outcomes = iter(venire.score(rows(3000)))
        next(outcomes)
    assert len(list(outcomes)) == 2999
    wait_for(lambda: not runtime._running)
