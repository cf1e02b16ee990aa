"""The cap, by the mock provider's own bill."""

import asyncio
import itertools
import random
from decimal import Decimal

import pytest
from batching import mock
from clocks import TurnedClock
from support import JUDGE, Project, judge, panel, rows, settings

from venire.budget.ledger import DAY
from venire.mock import Answer, Failure, MockProvider
from venire.transports import Usage

pytestmark = pytest.mark.asyncio


def faulty(seed):
    chance = random.Random(seed)
    faults = [Failure(503), Failure("hang"), Failure("cut"), Answer(report_usage=False)]
    return lambda request: chance.choice(faults) if chance.random() < 0.1 else True


async def test_512_in_flight_use_nearly_all_of_the_cap_and_no_more(project):
    provider = MockProvider(latency=0.01, record=False)
    summary = await project.score(provider, rows(8000, padding=300), concurrency=512)
    assert Decimal("4.75") <= provider.bill.usd <= 5
    assert summary.evaluators[JUDGE].spent_usd == float(provider.bill.usd)
    assert summary.exit_status() == 3


async def test_with_faults_the_bill_and_forfeits_reach_the_cap_together(project):
    provider = MockProvider(faulty(1), clock=TurnedClock(haste=200), record=False)
    config = settings(judge(timeout="0.2s"))
    summary = await project.score(provider, rows(8000, padding=300), config, concurrency=512)
    result = summary.evaluators[JUDGE]
    assert result.forfeited_usd > 0.5
    assert provider.bill.usd <= result.spent_usd <= 5
    assert result.spent_usd >= 4.75


async def test_calls_that_cost_their_whole_bound_cannot_all_pass_at_once(project, location):
    price = {"input_per_mtok": 0, "output_per_mtok": 60}
    provider = MockProvider(Answer(overbill=1), prices={"claude-haiku-4-5": (0, 60)}, latency=0.02)
    config = settings(judge(cap=0.10, price=price, max_output_tokens=500))
    second = Project(project.folder, project.postgres)
    await asyncio.gather(
        project.score(provider, rows(32), config), second.score(provider, rows(32, 32), config)
    )
    assert provider.bill.calls == 3
    assert provider.bill.usd == Decimal("0.09")


async def test_each_side_of_midnight_has_its_own_cap(project):
    clock = TurnedClock(start=21_000 * DAY - 30)
    provider = MockProvider(clock=clock, latency=0.005)

    def cross_midnight(request):
        if provider.bill.calls == 300:
            clock.offset += 30

    provider.script(cross_midnight)
    await project.score(provider, rows(2000), settings(judge(cap=0.2)), concurrency=512)
    first, second = provider.bill.by_day.values()
    assert 0.05 < first <= Decimal("0.2")
    assert Decimal("0.18") < second <= Decimal("0.2")


async def test_a_panel_is_never_half_paid(project):
    provider = MockProvider()
    summary = await project.score(provider, rows(200), settings(panel(cap=0.1)))
    result = summary.evaluators[JUDGE]
    assert 0 < result.scored < 200
    assert provider.bill.calls == 3 * result.scored


async def test_a_new_version_does_not_reset_the_day(project):
    provider = MockProvider()
    await project.score(provider, rows(500), settings(judge(cap=0.05)))
    await project.score(provider, rows(500), settings(judge(cap=0.05, criteria="Is it brief?")))
    assert provider.bill.usd <= Decimal("0.05")


async def test_the_total_cap_and_the_run_cap_hold_over_all_evaluators(project):
    evaluators = [judge(id=name, criteria=f"Is it {name}?") for name in ("brief", "kind")]
    provider = MockProvider()
    await project.score(provider, rows(500), settings(*evaluators), run_cap=50_000_000)
    assert Decimal("0.04") < provider.bill.usd <= Decimal("0.05")
    summary = await project.score(provider, rows(500), settings(*evaluators, max_usd_per_day=0.1))
    assert Decimal("0.09") < provider.bill.usd <= Decimal("0.1")
    assert "evals.max_usd_per_day" in summary.evaluators["kind"].examples["budget"]


async def test_a_cap_of_zero_allows_only_free_calls(project):
    provider = MockProvider()
    priced = await project.score(provider, rows(5), settings(judge(cap=0)))
    assert (priced.evaluators[JUDGE].causes, provider.calls) == ({"budget": 5}, [])
    nothing = {"input_per_mtok": 0, "output_per_mtok": 0}
    free = await project.score(provider, rows(5), settings(judge(cap=0, price=nothing)))
    assert free.evaluators[JUDGE].scored == 5


async def test_one_row_too_dear_for_the_cap_does_not_end_the_run(project):
    records = rows(50) + rows(1, start=50, padding=20_000)
    summary = await project.score(MockProvider(), records, settings(judge(cap=0.1)))
    result = summary.evaluators[JUDGE]
    assert (result.scored, result.causes) == (50, {"budget": 1})


def long_tail(count, every, padding):
    return [rows(1, n, padding * (n % every == 0))[0] for n in range(count)]


@pytest.mark.parametrize("batch", [False, True])
async def test_rows_too_dear_hold_nothing_up_and_stay_in_the_sample(project, batch):
    provider, records = mock(True), long_tail(300, 3, 40_000)
    for _ in range(2):
        summary = await project.score(provider, records, batch=batch, run_cap=120_000_000)
        result = summary.evaluators[JUDGE]
        assert (result.rate_n, result.covers, result.flags) == (200, 1, {"too_dear": 100})
        assert result.bounds == pytest.approx((2 / 3, 1))


async def test_each_capped_run_gets_further_through_a_log_with_a_long_tail(project):
    provider, records, scored = MockProvider(), long_tail(500, 5, 6000), [0]
    for _ in range(4):
        summary = await project.score(provider, records, run_cap=50_000_000)
        scored.append(summary.evaluators[JUDGE].scored)
    assert all(before + 10 < after for before, after in itertools.pairwise(scored))


async def test_a_used_up_cap_does_not_go_on_with_only_the_short_rows(project):
    provider = MockProvider(lambda request: "word word" not in request.text)
    summary = await project.score(provider, long_tail(2000, 2, 3000), run_cap=500_000_000)
    result = summary.evaluators[JUDGE]
    assert result.rate_n > 100
    assert result.interval[0] < 0.5 < result.interval[1]
    assert result.flags.get("too_dear", 0) < 5


async def test_an_error_reply_costs_nothing_and_a_timeout_its_worst_case(project):
    provider = MockProvider(clock=TurnedClock(haste=200))
    provider.script(Failure(500), times=2)
    await project.score(provider, rows(1))
    assert project.spend()[0].forfeited == 0
    provider.script(Failure("hang"), times=1)
    summary = await project.score(provider, rows(1, start=1), settings(judge(timeout="0.05s")))
    assert summary.evaluators[JUDGE].scored == 1
    assert summary.evaluators[JUDGE].forfeited_usd > 512 * 5e-6


async def test_a_bill_above_the_bound_is_recorded_and_raises_the_bound(project, caplog):
    provider = MockProvider(Answer(overbill=5))
    await project.score(provider, rows(200), settings(judge(cap=0.5)), concurrency=4)
    assert project.used_usd() == float(provider.bill.usd) <= 0.5
    assert "Later calls reserve more" in caplog.text


async def test_a_later_run_remembers_a_bill_above_the_bound(project):
    provider = MockProvider(Answer(usage=Usage(300, 60_000)))
    for _ in range(4):
        summary = await project.score(provider, rows(100), settings(judge(cap=2)))
        assert not summary.evaluators[JUDGE].flags  # no row is dearer than the others
    assert 1 < provider.bill.usd <= 2


async def test_what_a_cap_leaves_judged_is_a_uniform_sample(project):
    morning_passes = MockProvider(lambda request: "morning" in request.text)
    records = [
        row | {"response": f"{'morning' if n < 1000 else 'night'} {n}"}
        for n, row in enumerate(rows(2000))
    ]
    summary = await project.score(morning_passes, records, settings(judge(cap=0.2)))
    result = summary.evaluators[JUDGE]
    assert 200 < result.scored < 1000
    assert result.interval[0] < 0.5 < result.interval[1]
    assert result.covers == pytest.approx(result.scored / 2000, abs=0.03)


async def test_hours_judged_by_an_earlier_run_do_not_tilt_a_capped_figure(project):
    provider = MockProvider(lambda request: "morning" in request.text)
    morning = [row | {"response": f"morning {row['id']}"} for row in rows(1000)]
    await project.score(provider, morning)
    summary = await project.score(provider, morning + rows(1000, 1000), run_cap=100_000_000)
    result = summary.evaluators[JUDGE]
    assert result.passed / result.scored > 0.75
    assert result.interval[0] < 0.5 < result.interval[1]
