import asyncio
import random

import httpx
import pytest
from clocks import LoopClock, in_virtual_time

from transports.rig import COMPLETION, ask, call, client_pool, error_of, now, seat
from venire.mock import Failure, Limits, MockProvider
from venire.transports import CallErrorKind

OPENAI = "gpt-6-luna", "openai"
ANTHROPIC = "claude-haiku-4-5", "anthropic"
GEMINI = "gemini-3.5-flash", "gemini"  # sends no rate-limit headers


def provider(latency=0.5, **settings):
    chance = random.Random(1)
    return MockProvider(
        latency=lambda _: latency * chance.uniform(0.6, 1.4), clock=LoopClock(), **settings
    )


async def flood(mock, to, calls, concurrency=64):
    pool, chance = client_pool(mock.transport(), concurrency), random.Random(2)
    texts = ["word " * chance.randrange(100, 500) for _ in range(calls)]
    await asyncio.gather(*(ask(pool, call(to, text)) for text in texts))
    return mock.statuses[429] / mock.statuses.total()


@pytest.mark.parametrize("latency", [0.05, 2])
@pytest.mark.parametrize("model", [OPENAI, ANTHROPIC, GEMINI])
@in_virtual_time
async def test_a_request_limit_is_reached_with_few_refusals(model, latency):
    mock = provider(latency, limits=Limits(rpm=300))
    assert await flood(mock, seat(*model), 900) < 0.05
    assert 120 / now() > 0.9  # 300 at once, then 600 more at 300 a minute


@pytest.mark.parametrize("model", [ANTHROPIC, GEMINI])
@in_virtual_time
async def test_a_token_limit_is_reached_with_few_refusals(model):
    mock = provider(limits=Limits(rpm=1000, tpm=100_000))
    assert await flood(mock, seat(*model), 900) < 0.05
    tokens = sum(request.usage.input_tokens for request in mock.calls if request.usage)
    assert (tokens - 100_000) / (now() / 60) > 0.9 * 100_000


@in_virtual_time
async def test_a_limit_that_resets_each_minute_is_reached_with_few_refusals():
    used, statuses = [0] * 10, []

    async def answer(_):
        minute, left = int(now() // 60), 60 - now() % 60
        refused = used[minute] == 100
        used[minute] += not refused
        statuses.append(429 if refused else 200)
        headers = {
            "x-ratelimit-limit-requests": "100",
            "x-ratelimit-remaining-requests": str(100 - used[minute]),
            "x-ratelimit-reset-requests": f"{left:.3f}s",
            "retry-after": f"{left:.3f}",
        }
        await asyncio.sleep(0 if refused else 1)
        return httpx.Response(429 if refused else 200, headers=headers, json=COMPLETION)

    pool, to = client_pool(httpx.MockTransport(answer), 64), seat()
    await asyncio.gather(*(ask(pool, call(to)) for _ in range(500)))
    assert min(used[:5]) >= 90
    assert statuses.count(429) < 25


@in_virtual_time
async def test_500_calls_pass_a_server_that_allows_five_at_a_time():
    mock = provider(1, limits=Limits(concurrent=5, retry_after=2))
    await flood(mock, seat(), 500)
    assert now() < 120  # 100 s is the least possible
    assert mock.statuses[429] < 59 + 10  # the first 64 go together


@pytest.mark.parametrize("stated", [{"rpm": 600}, {"tpm": 240_000}])
@in_virtual_time
async def test_a_stated_limit_is_kept_from_the_first_call(stated):
    mock = provider(limits=Limits(**stated, burst_seconds=3))
    assert await flood(mock, seat(*GEMINI, **stated), 400) == 0
    assert now() < 50


@in_virtual_time
async def test_refusals_that_no_pace_avoids_do_not_stall_the_run():
    chance, mock = random.Random(3), provider(1)
    mock.script(lambda _: Failure(429, retry_after=1) if chance.random() < 0.1 else True)
    await flood(mock, seat(), 400)
    assert now() < 60


@in_virtual_time
async def test_full_concurrency_returns_after_a_limit_has_gone():
    mock = provider(1)
    mock.script(Failure(429, retry_after=1), times=14)
    await flood(mock, seat(), 1200, concurrency=16)
    assert sum(request.time > mock.last_call_at - 5 for request in mock.calls) > 70


@in_virtual_time
async def test_seats_of_one_endpoint_share_its_concurrency_in_order_of_arrival():
    mock = provider()
    pool, seats = client_pool(mock.transport(), 3), [seat(*OPENAI), seat(*ANTHROPIC)]
    await asyncio.gather(*(ask(pool, call(seats[n % 3 == 0], str(n))) for n in range(20)))
    assert mock.peak_in_flight == 3
    assert [request.text for request in mock.calls] == [str(n) for n in range(20)]


@in_virtual_time
async def test_one_models_limit_does_not_hold_up_another():
    mock = provider()
    mock.script(Failure(429, retry_after=30), model="gpt-6-sol", times=1)
    pool = client_pool(mock.transport(), 1)
    limited = asyncio.create_task(ask(pool, call(seat("gpt-6-sol"))))
    await asyncio.sleep(1)
    await ask(pool, call(seat()))
    assert now() < 2
    await limited
    assert now() >= 30


@in_virtual_time
async def test_cancelled_turns_give_their_place_back():
    client = client_pool(provider().transport(), 1).client(to := seat())
    with await client.permit(call(to)):
        waiting, granted = (asyncio.create_task(client.permit(call(to))) for _ in range(2))
        await asyncio.sleep(1)
        waiting.cancel()
    granted.cancel()
    await asyncio.wait([waiting, granted])
    with await client.permit(call(to)):
        assert (await client.send(call(to))).stop == "done"


@in_virtual_time
async def test_a_turn_left_without_sending_uses_none_of_the_limit():
    client = client_pool(provider().transport()).client(to := seat(rpm=6))
    for _ in range(50):
        with await client.permit(call(to)):
            pass
    assert now() < 1


@in_virtual_time
async def test_nothing_but_refusals_stops_the_run_after_a_few_minutes():
    mock = provider()
    mock.script(Failure(429, retry_after=1))
    error = await error_of(ask(client_pool(mock.transport()), call(seat())))
    assert error.kind is CallErrorKind.FATAL
    assert 60 < now() < 600


@in_virtual_time
async def test_a_later_run_does_not_inherit_the_giving_up():
    mock = provider()
    mock.script(Failure(429, retry_after=1), times=16)
    pool, to = client_pool(mock.transport()), seat()
    assert (await error_of(ask(pool, call(to)))).kind is CallErrorKind.FATAL
    await asyncio.sleep(600)
    assert (await ask(pool, call(to))).stop == "done"
    assert mock.statuses[429] == 16
