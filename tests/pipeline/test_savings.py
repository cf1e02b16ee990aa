"""What the summary and the dry run say of each saving, beside the mock's own bill."""

import importlib
import os
from pathlib import Path

import pytest
from batching import by_text, cascade, leave_open, mock, result, stage, verdicts
from support import JUDGE, Project, judge, panel, rows, seat, settings

from venire.budget import listed_price
from venire.judges import Record
from venire.mock import Answer, MockPrice
from venire.pipeline import Options
from venire.pipeline.scoring.estimate import estimate
from venire.transports import Usage

EXPENSIVE = seat("gpt-4", price={"input_per_mtok": 3, "output_per_mtok": 15})
SEATS = ["claude-cheap", "gemini-cheap", EXPENSIVE]
PRICES = {"gpt-4": (3, 15)}
needs_data = pytest.mark.skipif(
    "VENIRE_REFERENCE_DATA" not in os.environ, reason="set VENIRE_REFERENCE_DATA"
)


def as_forecast(request):
    """A reply of the length that a dry run expects."""
    return Answer(by_text(request), reason="x" * 215)


def forecast(project, records, config=None, batch=False):
    items = (Record(**row) for row in records)
    return estimate(project.plan(config), Options(), items, batch=batch).evaluators[JUDGE]


async def billed(project, name, evaluator, batch=False, count=150):
    provider, fresh = mock(prices=PRICES), Project(project.folder / name)
    summary = await fresh.score(provider, rows(count), settings(evaluator), batch=batch)
    return float(provider.bill.usd), result(summary).saved_usd, verdicts(fresh)


@pytest.mark.asyncio
async def test_early_stop_keeps_the_verdicts_for_about_half_and_a_quarter_in_batches(project):
    stopping = panel(models=SEATS, early_stop=True)
    full, unsaved, expected = await billed(project, "full", panel(models=SEATS))
    early, saved, found = await billed(project, "early", stopping)
    both, _, found_in_batches = await billed(project, "both", stopping, batch=True)
    assert found == found_in_batches == expected
    assert 0.4 * full < early <= 0.55 * full
    assert both <= 0.28 * full
    assert (unsaved, saved) == ({}, {"early_stop": pytest.approx(full - early, rel=0.02)})


@pytest.mark.asyncio
async def test_a_cascade_is_set_against_its_last_stage_alone(project):
    stages = stage("cheap", seat(), settles="pass"), stage("dear", EXPENSIVE)
    alone, _, _ = await billed(project, "alone", judge(**EXPENSIVE))
    staged, saved, _ = await billed(project, "staged", cascade(*stages))
    assert staged < alone
    assert saved == {"cascade": pytest.approx(alone - staged, rel=0.02)}


@pytest.mark.asyncio
async def test_a_last_stage_that_stops_early_is_not_blamed_for_its_deciding_votes(project):
    stopping = panel(models=SEATS, early_stop=True)
    free = {"id": "free", "use": "code-output-nonempty", "settles": "fail"}
    alone, _, _ = await billed(project, "alone", stopping)
    last = {"id": "panel", "judge": stopping["judge"]}
    staged, saved, _ = await billed(project, "staged", cascade(free, last))
    assert (staged, saved) == (alone, {})


@pytest.mark.asyncio
async def test_copies_and_the_unchanged_seats_of_a_panel_are_reused(project):
    records = rows(20) + [row | {"id": f"copy-{row['id']}"} for row in rows(20)]
    provider = mock(as_forecast)
    foreseen = forecast(project, records, settings(panel()))
    summary = await project.score(provider, records, settings(panel()))
    first = float(provider.bill.usd)
    assert (provider.bill.calls, result(summary).saved_usd) == (60, {"reuse": pytest.approx(first)})
    assert foreseen.saves_usd == {"reuse": pytest.approx(first, rel=0.03)}
    changed = settings(panel(models=["claude-haiku-4-5", "gpt-6-luna", "mistral-large-4"]))
    assert forecast(project, records, changed).calls == 20
    summary = await project.score(provider, records, changed)
    assert (provider.bill.calls, result(summary).scored) == (80, 40)


@pytest.mark.asyncio
@pytest.mark.parametrize("model", ["claude-haiku-4-5", "gpt-6-luna"])
@pytest.mark.parametrize("words", [10, 5000])
async def test_a_long_question_is_cached_and_a_short_one_pays_no_surcharge(
    project, monkeypatch, model, words
):
    provider_name = "anthropic" if "claude" in model else "openai"
    url = "http://127.0.0.1:9" + "/openai/v1" * (provider_name == "openai")
    monkeypatch.setattr("support.environment", lambda: {"JUDGE_KEY": "k" * 9, "JUDGE_URL": url})
    entry = judge(model=model, criteria="kind " * words)
    del entry["judge"]["price"]
    per_million = [
        listed_price(model, provider_name).cost(usage, 1.8e9) / 10**6
        for usage in (Usage(1000, 0), Usage(0, 1000), Usage(1000, 0, 1000), Usage(1000, 0, 0, 1000))
    ]
    provider, records = mock(prices={model: MockPrice(*per_million)}), rows(20, padding=1500)
    foreseen = forecast(project, records, settings(entry)).saves_usd.get("cache", 0)
    summary = await project.score(provider, records, settings(entry))
    tokens, bill = provider.bill.tokens, float(provider.bill.usd)
    uncached = (tokens["input"] * per_million[0] + tokens["output"] * per_million[1]) / 10**6
    assert result(summary).spent_usd == pytest.approx(bill, rel=1e-4)
    assert result(summary).saved_usd.get("cache", 0) == pytest.approx(uncached - bill, abs=1e-6)
    assert foreseen == pytest.approx(uncached - bill, rel=0.05, abs=1e-6)
    assert tokens["cache_write"] == 0 if words == 10 else bill < uncached / 2


@pytest.mark.asyncio
@pytest.mark.parametrize("batch", [False, True])
async def test_the_least_effort_is_the_default_and_can_be_raised(project, batch):
    for more, effort in (({}, "none"), ({"options": {"reasoning_effort": "high"}}, "high")):
        provider = mock()
        await project.score(provider, rows(1), settings(judge(model="gpt-6-luna", **more)), batch)
        assert [call.body["reasoning_effort"] for call in provider.calls] == [effort]


@pytest.mark.asyncio
@pytest.mark.parametrize("cap", [5, 0.2, 0.08, 0.03])
async def test_the_dry_run_foresees_the_waves_and_the_saving(project, cap):
    config, provider = settings(judge(cap)), mock(as_forecast)
    live, foreseen = (forecast(project, rows(200), config, batch) for batch in (False, True))
    summary = await project.score(provider, rows(200), config, batch=True)
    assert foreseen.waves == pytest.approx(summary.waves, rel=0.15)
    assert live.could_save_usd["batch"] == foreseen.saves_usd["batch"] == foreseen.likely_usd
    if not result(summary).refused:
        assert foreseen.likely_usd == pytest.approx(float(provider.bill.usd), rel=0.03)


@pytest.mark.asyncio
async def test_the_dry_run_leaves_out_what_open_batches_hold(project):
    await leave_open(project, mock(), rows(5))
    foreseen = forecast(project, rows(8))
    assert (foreseen.in_batches, foreseen.calls) == (5, 3)
    assert foreseen.cap_left_usd < 5


def test_the_dry_run_names_the_savings_that_are_not_switched_on(project):
    project.configure(settings(panel(models=SEATS)))
    said = project.run("score", project.log(rows(10)), "--dry-run").stdout
    assert "`panel.early_stop: true` would save up to $" in said
    assert "--batch would save $" in said


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("savings")


@needs_data
def test_the_bills_of_nq301s_recorded_judges(benchmark):
    full, batch, early, both = benchmark.panel_runs(benchmark.NQ301).values()
    assert batch.usd * 2 == full.usd
    assert early.usd * 100 <= full.usd * 55
    assert both.usd * 100 <= full.usd * 28
    assert len(full.verdicts) == 1488
    assert all(full.verdicts.items() <= run.verdicts.items() for run in (batch, early, both))


@needs_data
def test_cascades_of_recorded_judges_cost_less_than_their_dearest(benchmark):
    figures = benchmark.cascade_figures()
    usd, kappa = figures["gpt-4 alone"]
    assert kappa == pytest.approx(0.6953, abs=1e-4)
    for name in (name for name in figures if "then" in name):
        assert figures[name][0] < usd
        assert figures[name][1] > kappa - 0.03


@pytest.mark.asyncio
async def test_a_seat_that_early_stop_spares_is_another_evaluators_cost(project):
    stopping = panel(models=SEATS, early_stop=True)
    alone = judge(**EXPENSIVE, id=JUDGE) | {"id": "alone", "use": JUDGE}
    config, provider = settings(stopping, alone), mock(True, prices=PRICES)
    cost = estimate(project.plan(config), Options(), (Record(**row) for row in rows(20)))
    assert [each.calls for each in cost.evaluators.values()] == [40, 20]
    summary = await project.score(provider, rows(20), config, batch=True)
    paid = sum(o.cost_usd for o in project.last_outcomes if o.evaluator == "alone")
    assert paid == pytest.approx(float(provider.bill.by_model["gpt-4"]))
    assert "reuse" not in summary.evaluators["alone"].saved_usd
