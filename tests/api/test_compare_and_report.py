import asyncio
from datetime import date

import msgspec
import pandas
import pytest
from reporting import venire as command
from support import JUDGE, judge, rows, settings

from venire import SetupError, Stopped
from venire.api.runtime import stop_runtimes
from venire.mock import Failure

GOOD = {"id": "good", "use": "code-regex", "params": {"pattern": "Answer"}, "sample_rate": 1}
A = rows(40)
B = [it | {"response": "wrong!"} if n < 10 else it for n, it in enumerate(A)]


def as_json(result):
    return msgspec.json.decode(msgspec.json.encode(result))


async def streamed(records):
    for record in records:
        yield record


def test_they_give_what_the_commands_print(project, build):
    project.configure(settings(GOOD))
    venire, files = build(GOOD), (project.log(A, "a.jsonl"), project.log(B, "b.jsonl"))
    ran = command(project, "compare", *files, "--max-drop", 0.02, "--json")
    run = venire.score(B, run="new")
    for sides in files, (pandas.DataFrame(A), streamed(B)), (A, run), (iter(A), "new"):
        found = asyncio.run(venire.compare(*sides, max_drop=0.02))
        assert (as_json(found), found.exit_status()) == (ran.json, ran.returncode)
    assert venire.compare_sync(A, run, max_drop=0.02).exit_status() == ran.returncode == 4

    ran = command(project, "report", "--by", "day", "--since", "2020-01-01", "--json")
    reports = asyncio.run(venire.report(by="day", since=date(2020, 1, 1)))
    assert (as_json(reports), reports["good"].n) == (ran.json, 40)  # trials do not count
    assert [reports.exit_status(fail_under={"good": it}) for it in (0.75, 0.76)] == [0, 4]
    assert venire.report_sync(run="new")["good"].passed == 30


def test_one_evaluator_under_a_cap(build, provider, project):
    found = build(judge(), GOOD).compare_sync(A, B, evaluator=JUDGE, max_usd=0.02)
    assert (list(found.evaluators), found.exit_status()) == ([JUDGE], 3)
    assert 0 < found.spent_usd == pytest.approx(project.used_usd()) and found.spent_usd <= 0.02


@pytest.mark.asyncio
async def test_cancelling_stops_the_spending(build, provider):
    task = asyncio.create_task(build(concurrency=1).compare(rows(1000), rows(1000, padding=1)))
    while not provider.calls:
        await asyncio.sleep(0.001)
    task.cancel()
    await asyncio.wait([task])
    await asyncio.get_running_loop().shutdown_default_executor()
    stop_runtimes()
    assert len(provider.calls) < 1000


def test_a_judge_that_stops_is_an_error(build, provider):
    provider.script(Failure(401))
    with pytest.raises(Stopped):
        build().compare_sync(A, B)


def test_floors_by_evaluator(build, provider):
    provider.script(False, containing="wrong!")
    venire = build(judge(), GOOD)
    summary = venire.score(B, fail_under={"*": 0.5, "good": 0.8}).summary_sync()
    assert [str(it) for it in summary.gate().findings] == [
        "good: the pass rate, 75.00%, is under 80.00%."
    ]
    assert [summary.exit_status(fail_under=it) for it in (None, 0.7, {JUDGE: 0.8})] == [4, 0, 4]


def test_a_floor_ends_only_its_own_evaluators_sample(build):
    venire = build(judge(), judge(id="judge-relevance") | {"use": JUDGE})
    run = venire.score(rows(300), precision=0.001, fail_under={JUDGE: 0.5})
    short, whole = (it.sampled for it in run.summary_sync().evaluators.values())
    assert (short < 100, whole) == (True, 300)


@pytest.mark.parametrize(
    "call",
    [
        lambda it: it.score(A, fail_under={"absent": 0.5}),
        lambda it: it.score(A, fail_under=90),
        lambda it: it.compare_sync(A, B, max_drop=2),
        lambda it: it.compare_sync(A, B, evaluator="absent"),
        lambda it: it.compare_sync(A, "absent"),
        lambda it: it.compare_sync(A, streamed(B)),
        lambda it: it.report_sync(by="colour"),
        lambda it: it.report_sync(since="soon"),
    ],
)
def test_bad_usage_costs_nothing(build, provider, call):
    with pytest.raises(SetupError):
        call(build())
    assert not provider.calls
