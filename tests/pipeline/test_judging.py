"""Failures are never scores, and paid work is kept."""

import asyncio
import random
import re
import time
from datetime import UTC, datetime

import pytest
from clocks import TurnedClock
from support import JUDGE, PANEL, Project, judge, panel, rows, settings

from venire.evidence.stats.rates import wilson
from venire.judges import Record
from venire.mock import Answer, Failure, Limits, MockProvider
from venire.pipeline.selection import draw_of
from venire.store import Store
from venire.store.admin.retention import sweep

pytestmark = pytest.mark.asyncio


@pytest.fixture
def provider():
    return MockProvider(clock=TurnedClock(haste=200))


async def test_outcomes_come_back_in_the_order_of_the_input(project, provider):
    provider.script(Answer(False, "Wrong."), containing="<3>")
    summary = await project.score(provider, rows(20))
    assert [o.req_id for o in project.last_outcomes] == [row["id"] for row in rows(20)]
    failed = project.last_outcomes[3]
    assert (failed.passed, failed.value, failed.reason) == (False, 0, "Wrong.")
    assert failed.basis == "reported"
    assert summary.evaluators[JUDGE].pass_rate == 0.95
    assert sum(o.cost_usd for o in project.outcomes()) == pytest.approx(float(provider.bill.usd))


async def test_stored_outcomes_equal_those_first_given(project, provider):
    records = [row | {"tags": ("eu",), "case": "c", "model": "claude-opus-5"} for row in rows(3)]
    await project.score(provider, records, settings(panel()))
    first = project.last_outcomes
    await project.score(provider, records, settings(panel()))
    assert project.last_outcomes == first
    assert first[0].flags == ("same_family",)
    assert len(provider.calls) == 9


async def test_one_reply_in_prose_fails_one_row_and_is_not_bought_again(project, provider):
    provider.script("It seems fine to me.", containing="<37>")
    for _ in range(2):
        summary = await project.score(provider, rows(100))
        result = summary.evaluators[JUDGE]
        assert (result.scored, result.causes, result.pass_rate) == (99, {"unreadable_reply": 1}, 1)
        assert len(provider.calls) == 100
    provider.clear_script()
    summary = await project.score(provider, rows(100), retry_failed=True)
    assert (summary.evaluators[JUDGE].scored, len(provider.calls)) == (100, 101)


async def test_a_reply_eaten_by_reasoning_is_charged_and_waits_for_a_higher_limit(
    project, provider
):
    provider.script(Answer(reasoning_tokens=600), containing="<1>")
    for _ in range(2):
        await project.score(provider, rows(3), settings(judge(max_output_tokens=512)))
    cut = next(o for o in project.outcomes() if o.req_id == "r1")
    assert (cut.status, cut.cause, cut.passed) == ("failed", "truncated", None)
    assert "max_output_tokens" in cut.reason
    first_try = next(o for o in project.outcomes("TRUE") if o.req_id == "r1")
    assert (first_try.cost_usd > 512 * 5e-6, cut.cost_usd) == (True, 0)
    summary = await project.score(provider, rows(3), settings(judge(max_output_tokens=1000)))
    assert (summary.evaluators[JUDGE].scored, len(provider.calls)) == (3, 4)


async def test_calls_that_hang_or_drip_end_at_the_deadline(project):
    provider = MockProvider(clock=TurnedClock(haste=200))
    provider.script(Failure("hang"), containing="<1>")
    provider.script(Failure("drip", drip_seconds=2), containing="<2>")
    summary = await project.score(provider, rows(10), settings(judge(timeout="0.1s")))
    result = summary.evaluators[JUDGE]
    assert (result.scored, result.causes) == (8, {"timeout": 2})


async def test_a_passing_fault_is_tried_again_and_the_other_seats_are_not(project, provider):
    provider.script(Failure(503), model=PANEL[1])
    summary = await project.score(provider, rows(5), settings(panel()))
    assert summary.evaluators[JUDGE].causes == {"seat_failed": 5}
    provider.clear_script()
    summary = await project.score(provider, rows(5), settings(panel()))
    assert (summary.evaluators[JUDGE].scored, provider.bill.calls) == (5, 15)
    spent = sum(o.cost_usd for o in project.outcomes("TRUE"))
    assert spent == pytest.approx(float(provider.bill.usd))


@pytest.mark.parametrize("fault", ["bad_key", "no_credit", "unknown_model"])
async def test_a_fault_that_would_fail_every_row_stops_that_evaluator(project, provider, fault):
    provider.script(Failure(fault, message=None))
    check = {"id": "code-output-nonempty", "sample_rate": 1}
    summary = await project.score(provider, rows(500), settings(judge(), check), concurrency=4)
    result = summary.evaluators[JUDGE]
    assert (result.failed, result.left, result.spent_usd) == (0, 500, 0)
    assert "claude-haiku-4-5" in result.stopped
    assert len(provider.calls) <= 4
    assert summary.evaluators["code-output-nonempty"].scored == 500
    assert summary.exit_status() == 1


async def test_a_seat_that_never_gives_a_verdict_is_not_paid_for_ever(project):
    provider = MockProvider("No JSON from me.")
    summary = await project.score(provider, rows(2000), concurrency=8)
    assert "unreadable_reply" in summary.evaluators[JUDGE].stopped
    assert provider.bill.calls < 20


async def test_a_server_that_allows_five_at_a_time_fails_no_row(project):
    provider = MockProvider(limits=Limits(5), latency=0.002)
    summary = await project.score(provider, rows(500), concurrency=64)
    assert summary.evaluators[JUDGE].scored == 500
    assert provider.statuses[429] < 150


async def test_identical_content_is_paid_for_once_even_in_flight(project):
    provider = MockProvider(latency=0.05)
    copies = [{"id": f"c{n}", "prompt": "Hi", "response": f"Hello {n % 3}"} for n in range(900)]
    summary = await project.score(provider, copies, concurrency=64)
    assert (summary.evaluators[JUDGE].scored, len(provider.calls)) == (900, 3)
    assert len(project.outcomes()) == 900


async def test_changing_one_seat_reuses_the_others_votes(project, provider):
    await project.score(provider, rows(10), settings(panel()))
    await project.score(provider, rows(10), settings(panel(models=(*PANEL[:2], "mistral-large-4"))))
    assert len(provider.calls) == 40
    assert len({outcome.eval_ver for outcome in project.outcomes()}) == 2


async def test_new_criteria_or_new_content_are_judged_afresh(project, provider):
    await project.score(provider, rows(5), settings(judge(criteria="Is it brief?")))
    await project.score(provider, rows(5), settings(judge(criteria="Is it short?", cap=9)))
    await project.score(provider, rows(5), settings(judge(criteria="Is it short?", cap=3)))
    assert len(provider.calls) == 10
    await project.score(provider, rows(5, padding=1), settings(judge(criteria="Is it short?")))
    assert len(provider.calls) == 15


async def test_a_request_logged_twice_counts_once(project, provider):
    dated = [row | {"ts": datetime(2026, 6, 1, tzinfo=UTC)} for row in rows(4)]
    result = (await project.score(provider, dated + dated[:2])).evaluators[JUDGE]
    assert (result.sampled, result.scored, result.skipped) == (4, 4, {"repeated": 2})


async def test_two_runs_over_one_file_share_the_work(project, location):
    provider = MockProvider(latency=0.005)
    summaries = await asyncio.gather(
        project.score(provider, rows(1000)),
        Project(project.folder, project.postgres).score(provider, rows(1000)),
    )
    assert [summary.evaluators[JUDGE].scored for summary in summaries] == [1000, 1000]
    assert len(provider.calls) == len(project.outcomes()) == 1000


async def test_samples_are_stable_and_nested(project, provider):
    async def sampled(rate, records):
        await project.score(
            provider, records, settings({"id": "code-output-nonempty", "sample_rate": rate})
        )
        return {outcome.req_id for outcome in project.last_outcomes}

    records = rows(2000)
    tenth = await sampled(0.1, records)
    assert await sampled(0.1, random.Random(0).sample(records, 2000)) == tenth
    assert 160 < len(tenth) < 240
    assert tenth < await sampled(0.25, records)
    assert [len(await sampled(rate, records)) for rate in (0, 1)] == [0, 2000]


async def test_rows_of_one_case_are_sampled_together(project, provider):
    records = [row | {"case": f"case{n // 4}"} for n, row in enumerate(rows(400))]
    await project.score(provider, records, settings(judge(rate=0.3)))
    assert len(project.last_outcomes) == 4 * len({o.case for o in project.last_outcomes}) > 0


async def test_a_filter_that_matches_nothing_is_counted_and_fails_the_run(project, provider):
    summary = await project.score(provider, rows(5), settings(judge() | {"where": {"model": "x"}}))
    assert summary.evaluators[JUDGE].skipped == {"where.model": 5}
    assert summary.exit_status() == 1


async def test_missing_and_overlong_responses_are_refused_at_no_cost(project, provider):
    records = [
        Record("none", "Hi"),
        Record("long", "Hi", "word " * 400_000),
        Record("empty", "Hi", ""),
    ]
    await project.score(provider, records)
    assert [o.cause for o in project.last_outcomes] == ["missing_field", "too_long", None]
    assert len(provider.calls) == 1


async def test_a_cancelled_run_keeps_its_votes_and_forfeits_what_was_in_flight(project):
    provider = MockProvider(latency=lambda request: 0 if len(provider.calls) <= 20 else 60)
    run = asyncio.create_task(project.score(provider, rows(100), concurrency=8))
    while len(provider.calls) < 28:
        await asyncio.sleep(0.01)
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    (day,) = project.spend()
    assert (len(project.outcomes()), day.calls, day.held) == (20, 28, 0)
    assert day.forfeited > 8 * 512 * 5000


def stored_bytes(project):
    return b"".join(path.read_bytes() for path in project.store.parent.iterdir())


async def test_by_default_no_body_is_stored_and_reasons_can_be_left_out(project):
    provider = MockProvider(Answer(True, "It says QUOTED."))
    config = settings() | {"dashboard": {"capture": {"reasons": False}}}
    await project.score(provider, [Record("r", "SECRET question", "SECRET answer")], config)
    assert project.last_outcomes[0].reason == "It says QUOTED."
    assert b"SECRET" not in stored_bytes(project)
    assert b"QUOTED" not in stored_bytes(project)


async def test_captured_text_is_erased_after_its_ttl(project):
    provider = MockProvider(Answer(True, "It says QUOTED."), clock=TurnedClock())
    config = settings() | {"dashboard": {"capture": {"response": True, "ttl": "1h"}}}
    await project.score(provider, [Record("r", "ASKED", "ANSWERED")], config)
    assert [w in stored_bytes(project) for w in (b"ASKED", b"ANSWERED", b"QUOTED")] == [0, 1, 1]
    provider.clock.offset += 3601
    with Store(project.store, provider.clock) as store:
        await sweep(project.plan(config), store.write)
    assert [w in stored_bytes(project) for w in (b"ANSWERED", b"QUOTED")] == [0, 0]
    assert project.outcomes()[0].passed


async def test_many_tries_of_few_cases_do_not_narrow_the_interval(project):
    provider = MockProvider(lambda request: "good" in request.text)
    records = [
        row | {"case": f"c{n % 10}", "response": f"{'good' if n % 10 < 8 else 'bad'} {n}"}
        for n, row in enumerate(rows(200))
    ]
    result = (await project.score(provider, records)).evaluators[JUDGE]
    assert result.pass_rate == 0.8
    assert result.interval == pytest.approx(wilson(8, 10), abs=0.02)


async def test_no_row_is_overtaken_for_long_while_the_store_is_slow(project, monkeypatch):
    """A run that is killed covers only the rows before its first gap."""
    change = Store._change
    monkeypatch.setattr(Store, "_change", lambda *it: time.sleep(0.005) or change(*it))
    provider = MockProvider(latency=0.001)
    await project.score(provider, rows(200), concurrency=4)
    by_draw = sorted(range(200), key=lambda n: draw_of(f"r{n}"))
    sent = [int(re.search(r"<(\d+)>", call.text)[1]) for call in provider.calls]
    assert max(place - by_draw.index(n) for place, n in enumerate(sent)) < 30
