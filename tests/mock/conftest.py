import httpx
import pytest
from clocks import StoppedClock

BEARER = {"authorization": "Bearer k"}
GEMINI = "https://generativelanguage.googleapis.com/v1/models/{model}:generateContent"
ENDPOINTS = {
    "anthropic": (
        "https://api.anthropic.com/v1/messages",
        {"x-api-key": "k", "anthropic-version": "2026-10-21"},
    ),
    "openai": ("https://api.openai.com/v1/chat/completions", BEARER),
    "azure": ("https://r.openai.azure.com/openai/v1/chat/completions", {"api-key": "k"}),
    "mistral": ("https://api.mistral.ai/v1/chat/completions", BEARER),
    "gemini": (GEMINI, {"x-goog-api-key": "k"}),
    "openai-compatible": ("http://localhost:8000/v1/chat/completions", {}),
}


@pytest.fixture
def clock():
    return StoppedClock(1_798_761_590.0)  # ten seconds before 2027


@pytest.fixture
def send():
    """One request through the provider's transport, which opens no socket whatever the host."""

    async def send(provider, url, body=None, headers=None, method="POST"):
        request = httpx.Request(method, url, json=body, headers=headers)
        return await provider.transport().handle_async_request(request)

    return send


@pytest.fixture
def ask(send):
    async def ask(provider, vendor, text="four", *, model="m", system="", headers=None, **fields):
        url, usual_headers = ENDPOINTS[vendor]
        user = {"role": "user", "content": text}
        if vendor == "anthropic":
            body = {"model": model, "max_tokens": 100, "system": system, "messages": [user]}
        elif vendor == "gemini":
            body = {"contents": [{"parts": [{"text": text}]}]}
            body["systemInstruction"] = {"parts": [{"text": system}]}
        else:
            body = {"model": model, "messages": [{"role": "system", "content": system}, user]}
        headers = usual_headers if headers is None else headers
        return await send(provider, url.format(model=model), body | fields, headers)

    return ask
