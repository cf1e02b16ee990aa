"""Seats, calls and a pool to make them on."""

import asyncio

import pytest
from clocks import LoopClock

from venire.transports import Call, CallError, Egress, Instructions, Seat
from venire.transports.pool import ClientPool
from venire.transports.providers import default_output_limit

KEY = "sk-canary-0123456789"
ENVIRON = {"KEY": KEY, "URL": "http://127.0.0.1:9"}
SCHEMA = {
    "type": "object",
    "properties": {"reason": {"type": "string"}, "pass": {"type": "boolean"}},
    "required": ["reason", "pass"],
    "additionalProperties": False,
}
INSTRUCTIONS = Instructions("Judge the answer.", SCHEMA)
COMPLETION = {
    "choices": [{"message": {"content": "{}"}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 10, "completion_tokens": 2},
}


def seat(model="gpt-6-luna", provider="openai", **settings):
    limit = default_output_limit(model, provider, settings.get("options", {}))
    defaults = {"egress": Egress("allow"), "api_key_env": "KEY", "endpoint_env": "URL"}
    return Seat(model, provider, **defaults | {"max_output_tokens": limit} | settings)


def call(to, text="Is it so?", instructions=INSTRUCTIONS):
    return Call(to, instructions, text)


def client_pool(transport=None, concurrency=8, environ=ENVIRON, clock=None, **settings):
    clock = clock or LoopClock()
    return ClientPool(
        concurrency=concurrency, clock=clock, transport=transport, environ=environ, **settings
    )


async def ask(pool, call):
    client = pool.client(call.seat)

    async def attempt():
        with await client.permit(call):
            return await client.send(call)

    return await client.with_retries(attempt)


async def error_of(awaitable):
    with pytest.raises(CallError) as caught:
        await awaitable
    return caught.value


def now():
    return asyncio.get_running_loop().time()
