"""What a seat's first replies teach: its real cost, the room it needs, and whether it works."""

import httpx
import pytest
from batching import mock
from clocks import TurnedClock
from support import JUDGE, environment, judge, rows, settings

from venire.judges import Record
from venire.mock import Answer, Failure, MockProvider
from venire.pipeline import Options
from venire.pipeline.scoring.estimate import estimate
from venire.transports import Usage

pytestmark = pytest.mark.asyncio

LOCAL = {"provider": "openai-compatible", "price": {"input_per_mtok": 0, "output_per_mtok": 0}}
CUT_OFF = "Could not finish the message because max_tokens or model output limit was reached."


def result(summary):
    return summary.evaluators[JUDGE]


def limits(provider):
    return [call.max_output_tokens for call in provider.calls]


def forecast(project, records, config=None):
    options = Options(environ=environment())
    return result(estimate(project.plan(config), options, [Record(**row) for row in records]))


class Watched:
    """The mock, with the number of calls in flight noted as each one starts."""

    def __init__(self, provider, headers=None):
        self.clock, self.in_flight, self._now = provider.clock, [], 0
        self._inner, self._headers = provider.transport(), headers or {}

    def transport(self):
        return httpx.MockTransport(self._handle)

    async def _handle(self, request):
        self._now += 1
        self.in_flight.append(self._now)
        response = await self._inner.handle_async_request(request)
        response.headers.update(self._headers)
        self._now -= 1
        return response


async def test_a_server_that_ignores_the_output_limit_does_not_break_the_cap(project):
    provider = MockProvider(Answer(usage=Usage(300, 30_000)), latency=0.02)
    await project.score(provider, rows(100), settings(judge(cap=2)))
    assert 1.5 < provider.bill.usd <= 2


async def test_a_paid_seat_starts_with_one_call_and_reaches_full_concurrency(project):
    watched = Watched(MockProvider(latency=0.03))
    await project.score(watched, rows(200), settings(judge(cap=50)))
    assert watched.in_flight[:3] == [1, 1, 2]
    assert all(flying <= 1 + n // 2 for n, flying in enumerate(watched.in_flight))
    assert max(watched.in_flight) == 32


async def test_a_free_seat_starts_at_full_concurrency(project):
    watched = Watched(MockProvider(latency=0.2))
    await project.score(watched, rows(8), settings(judge(**LOCAL)))
    assert watched.in_flight == list(range(1, 9))


@pytest.mark.parametrize(("stated", "usd"), [("0.01", 0.03), ("1e-9", None), ("None", None)])
async def test_a_gateways_own_cost_counts_where_it_is_higher(project, stated, usd):
    provider = MockProvider()
    summary = await project.score(Watched(provider, {"x-litellm-response-cost": stated}), rows(3))
    assert result(summary).spent_usd == pytest.approx(usd or float(provider.bill.usd))


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("failure", [400, "content_filter"])
async def test_an_error_for_every_row_stops_the_run_and_spoils_no_row(project, failure, batch):
    broken = mock(Failure(failure, message="This account needs something new."))
    stopped = await project.score(broken, rows(100), batch=batch)
    assert result(stopped).stopped
    assert batch or len(broken.calls) <= 8
    assert result(await project.score(mock(True), rows(100), batch=batch)).scored == 100


@pytest.mark.parametrize(("fault", "most_billed"), [(Failure(500), 0), ("No JSON from me.", 17)])
async def test_a_seat_that_gives_no_first_verdict_stops_early(project, fault, most_billed):
    broken = MockProvider(fault, clock=TurnedClock(haste=200))
    stopped = result(await project.score(broken, rows(100)))
    assert "harmless record" in stopped.stopped
    assert stopped.failed < 8
    assert broken.bill.calls <= most_billed
    assert result(await project.score(MockProvider(), rows(100))).scored == 100


async def test_rows_that_a_seat_garbled_midway_are_sent_again(project):
    provider = MockProvider("No JSON from me.")
    provider.script(True, times=20)
    assert result(await project.score(provider, rows(300))).stopped
    assert result(await project.score(MockProvider(), rows(300))).scored == 300


async def test_rows_rejected_by_a_seat_that_broke_midway_are_sent_again(project):
    provider = MockProvider(Failure(400))
    provider.script(True, times=20)
    assert result(await project.score(provider, rows(100))).stopped
    assert result(await project.score(MockProvider(), rows(100))).scored == 100


async def test_rows_that_a_seat_never_answered_are_sent_again(project):
    await project.score(MockProvider(Failure(400)), rows(2))
    assert result(await project.score(MockProvider(), rows(2))).scored == 2


@pytest.mark.parametrize("fault", [Failure(400), "No JSON from me."])
async def test_many_bad_rows_in_a_row_do_not_stop_a_working_seat(project, fault):
    provider = MockProvider(lambda call: fault if "Question" in call.text else True)
    for _ in range(2):
        summary = await project.score(provider, rows(20))
        assert (result(summary).failed, result(summary).stopped) == (20, None)
    assert sum("Question" in call.text for call in provider.calls) == 20


@pytest.mark.parametrize("batch", [False, True])
async def test_hidden_reasoning_doubles_a_limit_that_was_not_set(project, caplog, batch):
    provider = mock(Answer(reasoning_tokens=3000))
    worst = forecast(project, rows(40)).worst_usd
    summary = await project.score(provider, rows(40), batch=batch)
    assert result(summary).scored == 40
    assert sorted(set(limits(provider))) == [512, 1024, 2048, 4096]
    assert batch or len(provider.calls) < 55
    assert "the limit is now 4,096 tokens" in caplog.text
    assert result(summary).spent_usd == pytest.approx(float(provider.bill.usd))
    assert provider.bill.usd <= worst


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize(
    ("more", "sent"),
    [
        ({}, [512, 1024, 2048, 4096, 8192]),
        ({"max_output_tokens": 512}, [512]),
        ({"context_tokens": 4096}, [512, 1024, 2048, 3072]),
    ],
)
async def test_the_doubling_ends_and_is_paid_for_once(project, more, sent, batch):
    provider, config = mock(Answer(reasoning_tokens=50_000)), settings(judge(**more))
    worst = forecast(project, rows(1), config).worst_usd
    for _ in range(2):
        summary = await project.score(provider, rows(1), config, batch=batch)
        assert (result(summary).causes, limits(provider)) == ({"truncated": 1}, sent)
    assert provider.bill.usd <= worst


async def test_a_dry_run_doubles_the_limit_only_for_the_calls_in_flight(project):
    provider = MockProvider(Answer(reasoning_tokens=8000))
    config = settings(judge(cap=1000))
    worst = forecast(project, rows(400), config).worst_usd
    await project.score(provider, rows(400), config)
    assert provider.bill.usd <= worst < 1.25 * float(provider.bill.usd)


async def test_a_dry_run_expects_the_flex_price_and_allows_for_the_full_one(project):
    full, flex = (
        forecast(project, rows(10), settings(judge(model="gpt-6-luna", **more)))
        for more in ({}, {"service_tier": "flex"})
    )
    assert flex.likely_usd == pytest.approx(full.likely_usd / 2)
    assert flex.worst_usd == full.worst_usd


async def test_the_doubling_keeps_within_the_cap(project):
    provider = MockProvider(Answer(reasoning_tokens=3000))
    summary = await project.score(provider, rows(1), run_cap=20_000_000)
    assert result(summary).causes == {"truncated": 1}
    assert provider.bill.usd <= 0.02
    assert result(await project.score(provider, rows(1))).scored == 1


async def test_a_reply_that_rambles_is_not_given_more_room(project):
    provider = MockProvider(Answer(reason="and so on " * 500))
    summary = await project.score(provider, rows(1))
    assert (result(summary).causes, limits(provider)) == ({"truncated": 1}, [512])


async def test_a_limit_raised_past_the_models_own_does_not_stop_the_run(project):
    def at_most_1024(call):
        if call.max_output_tokens > 1024:
            return Failure(400, message="max_tokens is too large.")
        return Answer(reasoning_tokens=2000 if "<1>" in call.text else 0)

    summary = await project.score(MockProvider(at_most_1024), rows(50))
    assert (result(summary).scored, result(summary).causes) == (49, {"truncated": 1})


async def test_azures_error_for_a_cut_reply_is_a_cut_reply(project):
    provider = MockProvider(
        lambda call: call.max_output_tokens > 512 or Failure(400, message=CUT_OFF)
    )
    summary = await project.score(provider, rows(3), settings(judge(provider="azure")))
    assert result(summary).scored == 3
    assert result(summary).forfeited_usd > 0


@pytest.mark.parametrize(
    "words",
    [
        "This model's maximum context length is 4096 tokens. However, you requested more.",
        "max_tokens cannot be greater than max_model_len=4096.",
        "The request exceeds the context limit.",
    ],
)
@pytest.mark.parametrize("more", [{}, {"context_tokens": 4096}, {"max_output_tokens": 4000}])
async def test_an_output_limit_never_makes_a_short_row_too_long(project, words, more):
    def counts_the_limit(call):
        tokens = len(call.instructions + call.text) // 3 + call.max_output_tokens
        return tokens <= 4096 or Failure(400, message=words)

    records = rows(10) + rows(1, 10, padding=1400) + rows(1, 11, padding=3500)
    config = settings(judge(model="qwen3-8b", **LOCAL, **more))
    summary = await project.score(MockProvider(counts_the_limit), records, config)
    assert (result(summary).scored, result(summary).causes) == (11, {"too_long": 1})


@pytest.mark.parametrize("name", ["output_config.format", "text.format", "guided_json"])
async def test_a_schema_rejected_under_another_name_is_left_out(project, name):
    rejection = Failure(400, message=f"{name}: Extra inputs are not permitted")
    provider = MockProvider(lambda call: rejection if call.schema else True)
    summary = await project.score(provider, rows(3), settings(judge(**LOCAL)))
    assert result(summary).scored == 3


async def test_a_deployment_takes_the_price_and_settings_of_its_base_model(project):
    config = settings(judge(model="prod-judge", base_model="gpt-6-luna", provider="azure"))
    del config["evals"]["evaluators"][0]["judge"]["price"]
    provider = MockProvider(Answer(usage=Usage(1000, 100)))
    summary = await project.score(provider, rows(1), config)
    assert result(summary).spent_usd == pytest.approx(1.2 * 150e-6)
    assert (provider.calls[0].model, provider.calls[0].body["reasoning_effort"]) == (
        "prod-judge",
        "none",
    )


async def test_a_batch_with_no_batch_rate_says_that_it_books_the_full_price(project):
    config = settings(judge(model="gpt-3.5-turbo-instruct"))
    del config["evals"]["evaluators"][0]["judge"]["price"]
    project.configure(config)
    done = project.run("score", project.log(rows(2)), "--batch", "--dry-run")
    assert "Booked at the full price" in done.stdout
    assert not forecast(project, rows(2)).full_price_seats
