import pytest
from batching import (
    MODELS,
    by_text,
    cascade,
    config_for,
    left_at_provider,
    mock,
    result,
    stage,
    stored_batches,
    verdicts,
)
from support import JUDGE, Project, judge, panel, rows, seat, settings

from venire.mock import Answer, Failure
from venire.transports.providers.batch import BatchApi

pytestmark = pytest.mark.asyncio
every_vendor = pytest.mark.parametrize("vendor", MODELS)

LOCAL = seat("llama3.1:8b", provider="openai-compatible")
PAIRS = [
    {"id": f"p{n}", "prompt": f"Q{n}", "response_a": f"a{n}", "response_b": f"b{n % 7}"}
    for n in range(30)
]


async def both_ways(project, records, config, responder=by_text):
    live, batched = mock(responder), mock(responder)
    other = Project(project.folder / "live")
    await other.score(live, records, config)
    summary = await project.score(batched, records, config, batch=True)
    assert verdicts(project) == verdicts(other)
    assert batched.bill.calls == live.bill.calls
    paid = pytest.approx(float(batched.bill.usd))
    assert result(summary).spent_usd == project.used_usd(batched.clock) == paid
    assert sum(outcome.cost_usd for outcome in project.last_outcomes) == paid
    assert stored_batches(project) == left_at_provider(batched) == []
    return summary, live, batched


@every_vendor
async def test_the_same_verdicts_for_half_the_bill(project, vendor):
    records = [*rows(40), {"id": "東京", "prompt": '"\r\n--\0', "response": "\u2028é"}]
    summary, live, batched = await both_ways(project, records, config_for(vendor))
    assert batched.bill.usd * 2 == live.bill.usd
    assert result(summary).saved_usd == {"batch": pytest.approx(float(batched.bill.usd))}
    assert (summary.waves, summary.exit_status()) == (1, 0)


@pytest.mark.parametrize(
    ("evaluator", "waves"),
    [
        (panel(), 1),
        (panel(early_stop=True), 2),
        (judge(self_consistency_k=3), 1),
        (
            cascade(
                stage("cheap", seat("gpt-6-luna"), settles="pass"), stage("dear", seat("claude-x"))
            ),
            2,
        ),
    ],
    ids=["panel", "early stop", "samples", "cascade"],
)
async def test_judgments_of_many_calls_go_in_rounds(project, evaluator, waves):
    summary, live, batched = await both_ways(project, rows(60), settings(evaluator))
    assert batched.bill.usd * 2 == live.bill.usd
    assert summary.waves == waves


async def test_pairs_are_asked_in_both_orders(project):
    def prefer(request):
        return "A" if by_text(request) else "B"

    _, _, batched = await both_ways(project, PAIRS, settings(judge(method="pairwise")), prefer)
    assert batched.bill.calls == 60


@pytest.mark.parametrize(
    "evaluator",
    [
        panel(models=["claude-haiku-4-5", "gpt-6-luna", LOCAL]),
        cascade(stage("local", LOCAL, settles="pass"), stage("dear", seat())),
    ],
    ids=["panel", "cascade"],
)
async def test_a_seat_with_no_batch_api_is_asked_live_and_named(project, evaluator):
    summary, _, batched = await both_ways(project, rows(30), settings(evaluator))
    assert {call.model for call in batched.calls if not call.batch} == {"llama3.1:8b"}
    assert result(summary).live_seats == ["llama3.1:8b"]


async def test_copies_are_paid_for_once_and_each_gets_its_outcome(project):
    records = [{**row, "id": f"{row['id']}-{copy}"} for row in rows(3) for copy in range(400)]
    provider = mock()
    summary = await project.score(provider, records, batch=True)
    assert (provider.bill.calls, result(summary).scored, summary.waves) == (3, 1200, 1)
    assert result(summary).saved_usd["reuse"] == pytest.approx(399 * float(provider.bill.usd))


async def test_two_evaluators_that_ask_the_same_share_a_batch(project):
    provider = mock()
    twin = judge(id="twin") | {"use": JUDGE}
    summary = await project.score(provider, rows(10), settings(judge(), twin), batch=True)
    assert [r.scored for r in summary.evaluators.values()] == [10, 10]
    assert provider.bill.calls == 10


@pytest.mark.parametrize(("limit", "most"), [("most_calls", 7), ("most_bytes", 12_000)])
async def test_batches_are_split_at_the_limits(project, monkeypatch, limit, most):
    monkeypatch.setattr(BatchApi, limit, most)
    provider = mock()
    summary = await project.score(provider, rows(30), settings(panel()), batch=True)
    assert (result(summary).scored, provider.bill.calls, summary.waves) == (30, 90, 1)
    assert max(len(job.items) for job in provider.batches.jobs) <= 11


@every_vendor
@pytest.mark.parametrize("limit", ["max_items", "max_queued"])
async def test_an_account_with_less_room_gets_smaller_batches(project, vendor, limit):
    provider = mock(seconds=5)
    setattr(provider.batches, limit, 12)
    if limit == "max_items" and vendor != "openai":
        provider.batches.max_items, provider.batches.max_bytes = None, 20_000
    summary = await project.score(provider, rows(50), config_for(vendor), batch=True)
    assert (result(summary).scored, provider.bill.calls) == (50, 50)
    assert left_at_provider(provider) == []


@every_vendor
async def test_calls_that_expire_or_fail_in_passing_are_asked_again(project, vendor):
    provider = mock()
    provider.script(Failure("expired"), containing="<1>", times=2)
    provider.script(Failure(500), containing="<2>", times=1)
    provider.script(Failure("expired"), containing="<3>")
    provider.script(Failure("too_long"), containing="<4>")
    provider.script("I cannot tell.", containing="<5>")
    summary = await project.score(provider, rows(10), config_for(vendor), batch=True)
    causes = {o.req_id: o.cause for o in project.last_outcomes if o.cause}
    assert causes == {"r3": "timeout", "r4": "too_long", "r5": "unreadable_reply"}
    assert provider.bill.calls == 8
    assert result(summary).spent_usd == pytest.approx(float(provider.bill.usd))


@every_vendor
async def test_a_batch_that_expires_whole_costs_nothing_and_is_sent_again(project, vendor):
    provider = mock(seconds=30)
    provider.clock.on_sleep = lambda: (
        len(provider.batches.jobs) == 1 and provider.batches.finish(expire=True)
    )
    summary = await project.score(provider, rows(5), config_for(vendor), batch=True)
    assert (result(summary).scored, result(summary).forfeited_usd, summary.waves) == (5, 0, 2)


async def test_retry_failed_asks_once_more(project):
    provider = mock("I cannot tell.")
    for calls, options in ((4, {}), (4, {}), (8, {"retry_failed": True})):
        summary = await project.score(provider, rows(4), batch=True, **options)
        assert (result(summary).failed, provider.bill.calls) == (4, calls)


@every_vendor
async def test_a_model_without_structured_output_is_asked_in_plain_json(project, vendor):
    provider = mock('{"reason": "Fine.", "pass": true}')
    provider.script(Failure("schema_rejected"))
    summary = await project.score(provider, rows(5), config_for(vendor), batch=True)
    assert result(summary).scored == 5


@every_vendor
@pytest.mark.parametrize("wrong", [{"key": "another"}, {"models": ["another"]}], ids=str)
async def test_a_wrong_key_or_model_stops_the_run_with_nothing_held(project, vendor, wrong):
    provider = mock(**wrong)
    summary = await project.score(provider, rows(5), config_for(vendor), batch=True)
    assert MODELS[vendor] in result(summary).stopped
    assert (summary.exit_status(), summary.open_batches, project.used_usd()) == (1, [], 0)
    assert len(provider.batches.jobs) <= 1


async def test_a_reply_without_usage_forfeits_its_worst_case(project):
    provider = mock(Answer(report_usage=False))
    summary = await project.score(provider, rows(5), config_for("openai"), batch=True)
    assert result(summary).forfeited_usd == result(summary).spent_usd > provider.bill.usd


async def test_results_are_never_fetched_from_a_url_in_a_reply(project):
    provider = mock()
    provider.batches.results_origin = "http://127.0.0.1:10"
    origins, handle = set(), provider.handle
    provider.handle = lambda incoming: origins.add(incoming.origin) or handle(incoming)
    summary = await project.score(provider, rows(3), batch=True)
    assert (result(summary).scored, origins) == (3, {"http://127.0.0.1:9"})


async def test_polling_starts_soon_and_backs_off(project):
    provider = mock(seconds=1800)
    await project.score(provider, rows(3), batch=True)
    sleeps = provider.clock.sleeps
    assert sleeps == sorted(sleeps)
    assert (sleeps[0], sleeps[-1]) == (0.25, 60)
