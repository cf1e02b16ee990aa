import pytest

from venire.mock import Limits, MockProvider

pytestmark = pytest.mark.asyncio


def gemini_hint(reply):
    return float(reply.json()["error"]["details"][-1]["retryDelay"].removesuffix("s"))


@pytest.mark.parametrize(
    ("vendor", "hint"),
    [
        ("anthropic", lambda reply: int(reply.headers["retry-after"])),
        ("mistral", lambda reply: int(reply.headers["retry-after"])),
        ("openai", lambda reply: int(reply.headers["retry-after-ms"]) / 1000),
        ("gemini", gemini_hint),
    ],
)
async def test_waiting_as_long_as_told_is_enough_and_needed(ask, clock, vendor, hint):
    provider = MockProvider(limits=Limits(rpm=3), clock=clock)
    replies = [await ask(provider, vendor) for _ in range(4)]
    assert [reply.status_code for reply in replies] == [200, 200, 200, 429]
    assert hint(replies[-1]) == 20
    clock.now += 19
    assert (await ask(provider, vendor)).status_code == 429
    clock.now += 1
    assert (await ask(provider, vendor)).status_code == 200
    assert provider.bill.calls == 4


async def test_headers_tell_what_is_left(ask, clock):
    provider = MockProvider(limits=Limits(rpm=60, tpm=600), clock=clock)
    headers = (await ask(provider, "anthropic", "word" * 100)).headers
    assert headers["anthropic-ratelimit-requests-remaining"] == "59"
    assert headers["anthropic-ratelimit-tokens-remaining"] == "500"
    assert headers["anthropic-ratelimit-tokens-reset"] == "2027-01-01T00:00:00Z"
    headers = (await ask(provider, "openai", "word" * 100, max_completion_tokens=50)).headers
    assert headers["x-ratelimit-limit-tokens"] == "600"
    assert headers["x-ratelimit-remaining-tokens"] == "450"
    assert headers["x-ratelimit-reset-tokens"] == "15s"


async def test_idle_time_saves_up_no_more_than_the_burst(ask, clock):
    provider = MockProvider(limits=Limits(rpm=120, burst_seconds=1), clock=clock)
    clock.now += 600
    assert [(await ask(provider, "openai")).status_code for _ in range(3)] == [200, 200, 429]
