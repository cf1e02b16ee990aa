"""Against llama.cpp: set VENIRE_REAL_SERVER to its URL."""

import os

import pytest

from venire.core import Clock
from venire.transports import Call, CallError, CallErrorKind, Egress, Instructions, Seat
from venire.transports.pool import ClientPool

URL = os.environ.get("VENIRE_REAL_SERVER")
SCHEMA = {
    "type": "object",
    "properties": {"pass": {"type": "boolean"}},
    "required": ["pass"],
    "additionalProperties": False,
}
pytestmark = [
    pytest.mark.skipif(not URL, reason="VENIRE_REAL_SERVER is not set"),
    pytest.mark.asyncio,
    pytest.mark.parametrize("provider", ["openai-compatible", "anthropic"]),
]


async def ask(provider, text, key="test-key"):
    seat = Seat("smollm2", provider, Egress("allow"), "KEY", "URL", max_output_tokens=12)
    pool = ClientPool(concurrency=1, clock=Clock(), environ={"KEY": key, "URL": URL})
    try:
        return await pool.client(seat).send(Call(seat, Instructions("Judge.", SCHEMA), text))
    finally:
        await pool.aclose()


async def test_a_reply_has_text_and_usage(provider):
    reply = await ask(provider, "Is 2 + 2 = 4?")
    assert reply.text
    assert reply.usage.input_tokens > 10
    assert 0 < reply.usage.output_tokens <= 12


async def test_a_text_past_the_context_is_too_long(provider):
    with pytest.raises(CallError) as caught:
        await ask(provider, "1 2 3 " * 3000)
    assert (caught.value.kind, caught.value.maybe_billed) == (CallErrorKind.TOO_LONG, False)


async def test_a_wrong_key_is_fatal(provider):
    with pytest.raises(CallError) as caught:
        await ask(provider, "Hello", key="wrong-key")
    assert caught.value.kind is CallErrorKind.FATAL
