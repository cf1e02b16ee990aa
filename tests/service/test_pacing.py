import os
import random

import pytest
from clocks import TurnedClock
from serving import in_process
from support import JUDGE, judge, rows, settings

from venire.budget.ledger import DAY
from venire.budget.pacing import Outlook, Pacer
from venire.config.schema.settings import Validation
from venire.evidence.reports.evaluators import known_evaluators
from venire.evidence.reports.report import ReportQuery, report_on
from venire.evidence.reports.slices import fails_among
from venire.evidence.stats.rates import WeightedSums, weighted_rate
from venire.judges import Record
from venire.mock import Answer, MockProvider
from venire.pipeline.selection import draw
from venire.store import Store
from venire.store.reporting.pacing import weight_factors
from venire.store.reporting.verdict_rows import verdict_rows
from venire.transports import Usage

MIDNIGHT = 20_834 * DAY
USD_A_CALL = 0.001
LONG = bool(os.environ.get("VENIRE_LONG"))
STEPS, BATCH = (288, 100) if LONG else (72, 100)


def provider_at(moment):
    def answer(request):
        return Answer("Rude" not in request.text, usage=Usage(500, 100))

    return MockProvider(answer, clock=TurnedClock(moment), record=False)


async def live_a_day(project, config):
    """90% of answers pass before noon and 70% after. Gives the true rate and the bill."""
    provider, chance, passed = provider_at(MIDNIGHT), random.Random(0), 0
    async with in_process(project, config, provider) as daemon:
        for step in range(STEPS):
            provider.clock.offset += MIDNIGHT + (step + 0.5) * DAY / STEPS - provider.clock.time()
            await daemon.daemon.heartbeat.beat()
            batch = rows(BATCH, step * BATCH)
            for row in batch:
                good = chance.random() < (0.9 if step < STEPS / 2 else 0.7)
                row["response"] += "" if good else " Rude"
                passed += good
            await daemon.post(batch)
            await daemon.drained()
            await daemon.daemon.heartbeat.beat()
    return passed / (STEPS * BATCH), provider.bill.usd


def estimate(project, evaluator=JUDGE):
    scored = [o for o in project.outcomes() if o.status == "scored" and o.evaluator == evaluator]
    sums = WeightedSums.of([o.passed for o in scored], [1 / o.inclusion_p for o in scored])
    return weighted_rate(sums)


@pytest.mark.asyncio
@pytest.mark.parametrize("paced", [True, False] if LONG else [True])
async def test_a_day_with_budget_for_half_the_sample(project, paced):
    """VENIRE_LONG=1 has four times the traffic, and shows the figure without pacing too."""
    cap = STEPS * BATCH * USD_A_CALL / 2
    config = settings(judge(cap=cap), **({} if paced else {"pacing": {"enabled": False}}))
    truth, bill = await live_a_day(project, config)
    found = estimate(project)
    print(f"truth {truth:.4f}, {found}, billed {bill} of {cap}")
    assert 0.95 * cap < bill <= cap
    if paced:
        assert abs(found.value - truth) < 0.02
        assert found.low < truth < found.high
        assert all(draw(Record(o.req_id)) < o.inclusion_p for o in project.outcomes())
        assert sum(o.status == "refused" for o in project.outcomes()) < BATCH / 2
    else:
        assert found.value - truth > 0.08  # a morning's figure


@pytest.mark.asyncio
async def test_one_huge_burst_does_not_take_the_day_from_a_shared_cap(project, location):
    provider = provider_at(MIDNIGHT + DAY / 4)
    check = {"id": "code-output-nonempty", "sample_rate": 1}
    config = settings(judge(cap=100), check, max_usd_per_day=0.5)
    async with in_process(project, config, provider) as daemon:
        await daemon.post(rows(30))
        await daemon.drained()
        await daemon.daemon.heartbeat.beat()
        results = (await daemon.post(rows(1000, 30))).json()["results"]
        await daemon.drained()
        await daemon.daemon.heartbeat.beat()
        assert daemon.service.evaluators[JUDGE].rate < 0.05
    assert all(check["id"] in result["sampled"] for result in results)
    assert all(JUDGE in result["sampled"] for result in results[:169])  # up to 40% of the cap
    assert provider.bill.usd < 0.25


@pytest.mark.asyncio
async def test_a_paced_cap_that_covers_no_call_is_announced_and_hides_nothing(project, caplog):
    provider, config = provider_at(MIDNIGHT + DAY / 2), settings(judge(cap=0.02))
    await project.score(provider, rows(30), config)
    assert 0.02 - project.used_usd() > USD_A_CALL  # but less than a call's worst case
    async with in_process(project, config, provider) as daemon:
        assert daemon.service.evaluators[JUDGE].cap_used_up
        await daemon.post(rows(50, 200))
        await daemon.drained()
    assert [r.action for r in caplog.records].count("cap_used_up") == 1
    late = [o for o in project.outcomes() if int(o.req_id[1:]) >= 200]
    assert [(o.cause, o.inclusion_p) for o in late] == [("budget", 1)] * 50


@pytest.mark.parametrize("gone", [0, 0.25, 0.5, 0.99])
def test_nothing_is_thinned_under_the_line_however_high_the_forecast(gone):
    line = 1000 * (0.2 + 0.8 * gone)

    def rate(committed):
        outlook = Outlook(1000, MIDNIGHT + gone * DAY, committed, demand=1e9)
        return Pacer(0.5, cost=1, outlooks=[outlook]).rate()

    assert rate(line - 0.01) == 0.5
    assert rate(line + 0.01) == 0.001


def test_a_cap_that_will_last_thins_nothing_and_the_floor_never_raises_a_rate():
    assert Pacer(0.5, cost=1, outlooks=[Outlook(1000, DAY / 2, 700, 200 / DAY)]).rate() == 0.5
    assert Pacer(1e-5, cost=1, outlooks=[Outlook(1000, DAY / 2, 1000, 1)]).rate() == 1e-5


@pytest.mark.asyncio
async def test_metadata_and_failures_are_weighted_as_a_paced_report_is(project, location):
    provider, config = provider_at(MIDNIGHT + DAY / 4), settings(judge(cap=0.5))
    traffic = [row | {"metadata": {"plan": "pro"}} for row in rows(1030)]
    for row in traffic[500::3]:
        row["response"] += " Rude"
    async with in_process(project, config, provider) as daemon:
        for batch in traffic[:30], traffic[30:]:
            await daemon.post(batch)
            await daemon.drained()
            await daemon.daemon.heartbeat.beat()
    with Store(project.store, provider.clock) as store, store.reading() as db:
        (known,) = known_evaluators(db, ())
        report = report_on(db, known, ReportQuery(by=["metadata.plan"]), Validation())
        assert set(weight_factors(db, known.scope).values()) - {1.0}
        fails = fails_among(verdict_rows(db, known.scope)).all
    assert 0 < report.pass_rate < 1
    assert report.by["metadata.plan"]["pro"].pass_rate == pytest.approx(report.pass_rate)
    assert fails.rate == pytest.approx(1 - report.pass_rate)
