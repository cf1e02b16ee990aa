import random

import anyio
import pytest
from batching import leave_open, mock, result, stored_batches
from clocks import MORNING
from support import JUDGE, Project, judge, panel, rows, settings

from venire.budget import to_nanos, to_usd
from venire.budget.ledger import DAY
from venire.judges import Record
from venire.mock import Answer
from venire.pipeline.selection import draw
from venire.transports import Usage

pytestmark = pytest.mark.asyncio


def at_the_bound(request):
    """As expensive as a call may be."""
    tokens = len(request.instructions.encode() + request.text.encode())
    return Answer(usage=Usage(tokens + 1000, request.max_output_tokens))


@pytest.mark.parametrize("responder", [True, at_the_bound])
@pytest.mark.parametrize("limit", ["max_usd_per_day", "evals.max_usd_per_day", "--max-usd"])
async def test_waves_use_the_cap_up_and_never_pass_it(project, responder, limit):
    cap, options = 0.02, {}
    config = settings(judge(cap if limit == "max_usd_per_day" else 5))
    if limit == "evals.max_usd_per_day":
        config["evals"]["max_usd_per_day"] = cap
    elif limit == "--max-usd":
        options["run_cap"] = to_nanos(cap)
    provider = mock(responder)
    summary = await project.score(provider, rows(200), config, batch=True, **options)
    assert 0.8 * cap < provider.bill.usd <= cap
    assert summary.exit_status() == 3
    assert f"`{limit}`" in result(summary).examples["budget"]
    in_order = sorted(rows(200), key=lambda row: draw(Record(**row)))
    scored = {o.req_id for o in project.last_outcomes if o.status == "scored"}
    assert scored == {row["id"] for row in in_order[: len(scored)]}
    assert result(summary).rate_n == len(scored) == 200 - result(summary).refused


async def test_no_panel_is_left_half_paid(project):
    provider = mock(at_the_bound)
    summary = await project.score(provider, rows(50), settings(panel(0.05)), batch=True)
    assert 0 < provider.bill.calls == 3 * result(summary).scored < 150


async def test_evaluators_share_a_common_cap(project):
    config = settings(judge(), judge(id="tone", criteria="Is it kind?"), max_usd_per_day=0.05)
    provider = mock(at_the_bound)
    summary = await project.score(provider, rows(100), config, batch=True)
    first, second = (r.scored for r in summary.evaluators.values())
    assert abs(first - second) <= 3 < first
    assert provider.bill.usd <= 0.05


async def test_an_open_batch_counts_against_each_day_that_it_stays_open(project, location):
    config, provider = settings(judge(0.02)), mock(at_the_bound, seconds=None)
    provider.clock.offset += DAY - 2 * 3600  # an hour before midnight
    await leave_open(project, provider, rows(100), config)
    [batch] = stored_batches(project)
    assert 0.017 < to_usd(batch.held) <= 0.02
    for _ in ("the same day", "the next"):
        summary = await project.score(provider, rows(20, start=100), config)
        assert (result(summary).refused, provider.statuses.total()) == (20, 0)
        assert project.spend(provider.clock)[-1].batched == batch.held
        provider.clock.offset += 2 * 3600
    provider.batches.finish()
    await project.score(provider, rows(20, start=100), config)
    [spend] = [day for day in project.spend(provider.clock) if day.used]
    assert to_usd(spend.used) == pytest.approx(float(provider.bill.usd))
    assert provider.bill.usd <= 0.02


async def test_a_batch_collected_days_later_is_charged_to_the_day_that_it_ended(project):
    provider = mock()
    await leave_open(project, provider, rows(5))
    provider.batches.finish()
    provider.clock.offset += 3 * DAY
    await project.score(provider, rows(5), batch=True)
    charged = {day.day: to_usd(day.used) for day in project.spend(provider.clock) if day.used}
    assert charged == {str(day): float(usd) for day, usd in provider.bill.by_day.items()}
    assert provider.clock.time() > MORNING + 3 * DAY


async def test_billing_above_the_bound_is_counted_and_raises_it(project, caplog):
    provider = mock(Answer(overbill=3))
    summary = await project.score(provider, rows(5), batch=True)
    assert result(summary).spent_usd == pytest.approx(float(provider.bill.usd))
    assert "Later calls reserve more" in caplog.text
    caplog.clear()
    await project.score(provider, rows(5, start=5), batch=True)
    assert "Later calls reserve more" not in caplog.text  # the next run has reserved enough


@pytest.mark.parametrize("seed", range(3))
async def test_runs_side_by_side_pay_once_and_stay_under_the_cap(project, location, seed):
    chance = random.Random(seed)
    cap = chance.choice([0.03, 0.1]) if seed else 5
    config, provider = settings(panel(cap, early_stop=True)), mock(seconds=1)
    runs = [Project(project.folder, project.postgres) for _ in range(3)]
    project.spend()  # makes the store

    async def score(run, batch):
        await anyio.sleep(chance.random() / 50)
        await run.score(provider, rows(60), config, batch=batch, lease=DAY)

    async with anyio.create_task_group() as tasks:
        for run in runs:
            tasks.start_soon(score, run, True)
    asked = [(call.model, call.text) for call in provider.calls]
    assert len(asked) == len(set(asked))
    assert project.used_usd(provider.clock) == pytest.approx(float(provider.bill.usd))
    assert provider.bill.usd <= cap
    if cap == 5:
        assert all([o.status for o in run.last_outcomes] == ["scored"] * 60 for run in runs)
    assert {o.evaluator for o in project.outcomes()} == {JUDGE}


@pytest.mark.parametrize("batch", [False, True])
async def test_a_reply_that_reports_zero_tokens_forfeits_its_worst_case(project, batch):
    summary = await project.score(mock(Answer(usage=Usage(0, 0))), rows(2), batch=batch)
    assert result(summary).scored == 2
    assert result(summary).spent_usd == result(summary).forfeited_usd > 0
