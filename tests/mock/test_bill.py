from datetime import date
from decimal import Decimal

import pytest

from venire.mock import Answer, MockProvider
from venire.transports import Usage

pytestmark = pytest.mark.asyncio

LONG = "word" * 5000  # 5,000 tokens


def millionths(provider):
    return [call.usd * 10**6 for call in provider.calls]


async def test_the_bill_is_exact_by_model_and_by_day(ask, clock):
    provider = MockProvider("12345678", prices={"cheap": (0.1, 0.3)}, clock=clock)
    await ask(provider, "anthropic", "x" * 400)
    clock.now += 10
    await ask(provider, "gemini", "東京" * 2, model="cheap")
    dear, cheap = Decimal("0.000110"), Decimal("0.0000009")
    assert provider.bill.by_model == {"m": dear, "cheap": cheap}
    assert provider.bill.by_day == {date(2026, 12, 31): dear, date(2027, 1, 1): cheap}
    assert provider.bill.usd == dear + cheap


@pytest.mark.parametrize(
    ("answer", "tokens", "stop"),
    [
        (Answer(text=LONG), 100, "max_tokens"),
        (Answer(reasoning_tokens=512), 100, "max_tokens"),
        (Answer(overbill=3), 300, "end_turn"),
        (Answer(usage=Usage(1, 777)), 777, "end_turn"),
    ],
)
async def test_output_passes_the_limit_only_when_scripted_to(ask, answer, tokens, stop):
    provider = MockProvider(answer)
    reply = (await ask(provider, "anthropic")).json()
    assert (reply["usage"]["output_tokens"], reply["stop_reason"]) == (tokens, stop)
    assert millionths(provider) == [1 + 5 * tokens]


@pytest.mark.parametrize("vendor", ["anthropic", "openai", "gemini", "mistral"])
async def test_a_reply_without_usage_is_still_billed(ask, vendor):
    provider = MockProvider(Answer(text="four", report_usage=False, model="other"))
    reply = await ask(provider, vendor)
    assert "usage" not in reply.text
    assert '"other"' in reply.text
    assert provider.bill.by_model == {"m": Decimal("0.000006")}


def marked(text, **control):
    return [{"type": "text", "text": text, "cache_control": {"type": "ephemeral", **control}}]


EXPLICIT = {"model": "gpt-6-luna", "prompt_cache_options": {"mode": "explicit"}}
BREAKPOINT = [{"type": "text", "text": LONG, "prompt_cache_breakpoint": {"mode": "explicit"}}]


@pytest.mark.parametrize(
    ("vendor", "fields", "first", "second"),
    [
        ("anthropic", {"system": LONG}, 5001, 5001),
        ("anthropic", {"system": marked(LONG)}, 6251, 501),
        ("anthropic", {"system": marked(LONG, ttl="1h")}, 10001, 501),
        ("anthropic", {"system": marked(LONG[:8000])}, 2001, 2001),
        ("openai", {"system": LONG, "model": "gpt-4o"}, 5001, 501),
        ("openai", {"system": LONG, "model": "gpt-6-luna"}, 6251.25, 501.25),
        ("openai", {"text": LONG, "model": "gpt-6-luna"}, 6250, 6250),
        ("openai", {"system": LONG, **EXPLICIT}, 5001, 5001),
        ("openai", {"system": BREAKPOINT, **EXPLICIT}, 6251, 501),
        ("gemini", {"system": LONG}, 5001, 501),
    ],
)
async def test_caching_is_billed_as_each_vendor_does(ask, clock, vendor, fields, first, second):
    provider = MockProvider("", clock=clock)
    for wait in (0, 60, 7200):
        clock.now += wait
        await ask(provider, vendor, **fields)
    assert millionths(provider) == [first, second, first]
