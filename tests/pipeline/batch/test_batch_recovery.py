"""Whatever becomes of a submission or of its process, nothing is paid for twice."""

import json
import signal

import pytest
import support
from batching import (
    MODELS,
    by_text,
    config_for,
    leave_open,
    left_at_provider,
    mock,
    result,
    stored_batches,
)
from support import KEY, Project, judge, rows, seat, settings, wait_for

from venire.mock import Failure, MockProvider
from venire.pipeline.batch.tracker import LISTING_LAG
from venire.store import Store
from venire.store.judging.batches import abandon_batch

every_vendor = pytest.mark.parametrize("vendor", MODELS)


def assert_paid_once(project, provider, summary, count):
    assert (result(summary).scored, provider.bill.calls) == (count, count)
    assert project.used_usd(provider.clock) == pytest.approx(float(provider.bill.usd))
    assert stored_batches(project) == left_at_provider(provider) == []


@pytest.mark.asyncio
@every_vendor
@pytest.mark.parametrize("arrived", [False, True])
@pytest.mark.parametrize("failure", ["disconnect", 500])
async def test_an_unconfirmed_submission_is_looked_for(project, vendor, arrived, failure):
    provider = mock(seconds=200)
    provider.batches.page_size = 1
    provider.batches.fail("create", Failure(failure), after=arrived)
    began = provider.clock.time()
    summary = await project.score(provider, rows(6), config_for(vendor), batch=True)
    assert_paid_once(project, provider, summary, 6)
    [job] = provider.batches.jobs
    assert arrived or job.created_at >= began + LISTING_LAG


@pytest.mark.asyncio
@pytest.mark.parametrize("arrived", [False, True])
async def test_anothers_batch_of_the_same_size_is_not_taken_for_ours(project, arrived):
    provider = mock(seconds=500)
    provider.batches.page_size = 1
    provider.batches.fail("create", Failure("disconnect"), after=arrived)
    await leave_open(project, provider, rows(6))
    await leave_open(Project(project.folder / "other"), provider, rows(6))
    theirs = provider.batches.jobs[-1]
    summary = await project.score(provider, rows(6), batch=True)
    assert (result(summary).scored, len(provider.batches.jobs), theirs.deleted) == (6, 2, False)
    assert project.used_usd(provider.clock) * 2 == pytest.approx(float(provider.bill.usd))


@pytest.mark.asyncio
@pytest.mark.parametrize("cause", ["no listing", "another key"])
async def test_lasting_doubt_stops_the_run_until_the_batch_is_abandoned(
    project, location, monkeypatch, cause
):
    provider = mock()
    provider.batches.fail("create", Failure("disconnect"))
    await leave_open(project, provider, rows(4))
    if cause == "no listing":
        provider.batches.fail("list", Failure(403), times=2)
    else:
        monkeypatch.setattr(support, "KEY", "sk-of-another-workspace")
    summary = await project.score(provider, rows(6), batch=True)
    [batch] = stored_batches(project)
    assert f"venire batches --abandon {batch.id}" in result(summary).stopped
    assert (result(summary).in_batches, provider.bill.calls, summary.exit_status()) == (4, 2, 1)
    with Store(project.store, provider.clock) as store, store.writing() as db:
        assert abandon_batch(db, batch.id) == batch.held
    summary = await project.score(provider, rows(6), batch=True)
    assert (result(summary).scored, provider.bill.calls) == (6, 6)
    assert project.spend(provider.clock)[0].forfeited == batch.held


@pytest.mark.asyncio
@every_vendor
@pytest.mark.parametrize("step", ["upload", "get", "results", "delete"])
async def test_passing_faults_at_each_step_lose_nothing(project, vendor, step):
    provider = mock()
    provider.batches.fail(step, Failure("cut"), after=True)
    if step != "delete":
        provider.batches.fail(step, Failure(503), times=2)
    summary = await project.score(provider, rows(4), config_for(vendor), batch=True)
    assert_paid_once(project, provider, summary, 4)


@pytest.mark.asyncio
async def test_an_endpoint_that_takes_no_batches_is_given_up(project):
    provider = mock()
    provider.batches.fail("create", Failure(503), times=100)
    summary = await project.score(provider, rows(4), batch=True)
    assert "could not be submitted" in result(summary).stopped
    assert provider.batches.requests["create"] == 5


@pytest.mark.asyncio
async def test_results_that_lack_calls_are_not_settled_or_deleted(project):
    provider = mock()
    await leave_open(project, provider, rows(4))
    provider.batches.finish()
    lost = provider.batches.jobs[0].items.pop()
    summary = await project.score(provider, rows(4), batch=True)
    assert "lack 1 of its 4 calls" in result(summary).stopped
    provider.batches.jobs[0].items.append(lost)
    assert_paid_once(project, provider, await project.score(provider, rows(4), batch=True), 4)


@pytest.mark.asyncio
async def test_a_live_run_leaves_an_open_batchs_rows_and_collects_an_ended_one(project, location):
    provider = mock(seconds=None)
    summary = await leave_open(project, provider, rows(5))
    assert (summary.exit_status(), [batch.calls for batch in summary.open_batches]) == (130, [5])
    summary = await project.score(provider, rows(8))
    assert (result(summary).scored, result(summary).in_batches, provider.bill.calls) == (3, 5, 3)
    provider.batches.finish()
    assert_paid_once(project, provider, await project.score(provider, rows(8)), 8)
    assert sum(o.cost_usd for o in project.outcomes()) == pytest.approx(float(provider.bill.usd))


@pytest.mark.asyncio
async def test_a_lane_that_meets_an_open_batchs_row_refuses_it_at_once(project, monkeypatch):
    provider = mock(seconds=None)
    await leave_open(project, provider, rows(5))
    # As for the daemon, or for a batch that is opened once the run is under way.
    monkeypatch.setattr("venire.pipeline.scoring.scoring.has_batch_work", lambda db: False)
    summary = await project.score(provider, rows(8))
    assert (result(summary).causes, provider.bill.calls) == ({"in_batch": 5}, 3)
    provider.batches.finish()
    assert_paid_once(project, provider, await project.score(provider, rows(8), batch=True), 8)


@pytest.mark.asyncio
async def test_a_changed_question_frees_the_cap_and_keeps_the_replies(project, location):
    provider = mock()
    await leave_open(project, provider, rows(5))
    reworded = settings(judge(criteria="Is it kind?"))
    summary = await project.score(provider, rows(5), reworded, batch=True)
    assert [(batch.held_usd, result(summary).scored) for batch in summary.open_batches] == [(0, 5)]
    summary = await project.score(provider, rows(5), batch=True)
    assert (result(summary).scored, provider.bill.calls, stored_batches(project)) == (5, 10, [])
    assert project.used_usd(provider.clock) == pytest.approx(float(provider.bill.usd))


# The request that the provider has in hand when the process is killed, and whether it took effect.
MOMENTS = {
    "before": ("upload", True),
    "during, lost": ("create", False),
    "during, arrived": ("create", True),
    "after": ("get", False),
    "collecting": ("results", True),
    "deleting": ("delete", False),
}


@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("vendor", "moment"),
    [
        *(("openai", moment) for moment in MOMENTS),
        ("anthropic", "during, lost"),
        *((vendor, "during, arrived") for vendor in ("anthropic", "gemini", "mistral")),
    ],
)
async def test_kill_9_pays_nothing_twice(project, monkeypatch, vendor, moment):
    step, took_effect = MOMENTS[moment]
    provider, config = mock(), config_for(vendor)
    provider.clock.offset = 0
    provider.batches.fail(step, Failure("hang"), after=took_effect)
    project.configure(config)
    with provider.serve() as origin:
        url = f"{origin}/{vendor}" + "/v1" * (vendor in ("openai", "mistral"))
        with project.start("score", project.log(rows(20)), "--batch", url=url) as process:
            wait_for(lambda: provider.batches.requests[step])
            process.kill()
    monkeypatch.setattr(support, "environment", lambda: {"JUDGE_KEY": KEY, "JUDGE_URL": url})
    summary = await project.score(provider, rows(20), config, batch=True)
    assert_paid_once(project, provider, summary, 20)


def test_ctrl_c_leaves_the_batch_to_be_collected_later(project):
    provider = MockProvider(by_text)
    provider.batches.seconds = None
    project.configure()
    command = "score", project.log(rows(20)), "--batch"
    with provider.serve() as url:
        with project.start(*command, url=url) as process:
            wait_for(lambda: provider.batches.requests["get"])
            process.send_signal(signal.SIGINT)
            _, err = process.communicate()
        assert process.returncode == 130
        assert "The batches go in 1 wave." in err
        assert "20 calls are in batches that go on at the provider" in err
        [listed] = json.loads(project.run("batches", "--json").stdout)
        assert (listed["state"], listed["calls"]) == ("open", 20)
        [spend] = json.loads(project.run("spend", "--json").stdout)
        assert spend["reserved_usd"] == listed["held_usd"] > 0
        provider.batches.finish()
        assert project.run("batches", "--collect", url=url).stdout == "No batch is open.\n"
        done = project.run(*command, url=url)
    assert (done.returncode, provider.bill.calls) == (0, 20)


def test_batch_is_refused_where_no_seat_has_one(project):
    local = seat("llama3.1:8b", provider="openai-compatible")
    project.configure(settings(judge(**local)))
    done = project.run("score", project.log(rows(2)), "--batch")
    assert done.returncode == 2
    assert "No seat has a batch API" in done.stderr
