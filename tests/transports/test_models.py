from datetime import date

import pytest

from venire.transports.providers import (
    default_output_limit,
    families,
    infer_provider,
    refused_options,
    retirement,
)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("claude-haiku-4-5", "anthropic"),
        ("openrouter/anthropic/claude-haiku-4.5", "anthropic"),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "anthropic"),
        ("GPT-6-Luna", "openai"),
        ("azure/o4-mini", "openai"),
        ("o3", "openai"),
        ("ft:gpt-4o-mini:llama-lovers::abc", "openai"),
        ("gpt-oss:20b", "openai"),
        ("models/gemini-2.5-flash", "google"),
        ("gemma3:4b", "google"),
        ("open-mixtral-8x7b", "mistral"),
        ("llama3.1:8b", "meta"),
        ("meta.llama3-70b-instruct-v1:0", "meta"),
        ("ollama/qwen2.5", "alibaba"),
        ("groq/kimi-k2", "moonshot"),
        ("deepseek-r1-distill-llama-70b", "deepseek meta"),
        ("llama-3.1-nemotron-70b", "meta nvidia"),
        ("gpt-j-6b", ""),
        ("gpt-neox-20b", ""),
        ("ollama/dolphin", ""),
        ("marco-o1", ""),
        ("supernova", ""),
        ("prod-judge", ""),
    ],
)
def test_the_name_tells_the_family_and_the_host_does_not(model, expected):
    assert families(model) == frozenset(expected.split())


@pytest.mark.parametrize(
    ("model", "url", "expected"),
    [
        ("claude-haiku-4-5", None, "anthropic"),
        ("gpt-6-luna", None, "openai"),
        ("gemini-3.5-flash", None, "gemini"),
        ("mistral-large-4", None, "mistral"),
        ("llama3.1:8b", None, None),
        ("gpt-oss-20b", None, None),
        ("anthropic/claude-haiku-4.5", None, None),
        ("smollm2", "http://localhost/v1/messages/", "anthropic"),
        ("claude-haiku-4-5", "http://localhost/v1/chat/completions", "openai-compatible"),
        ("claude-haiku-4-5", "http://localhost/v1", "anthropic"),
        ("gpt-6-luna", "http://localhost/v1/chat/completions", "openai"),
        ("mistral:7b", "http://localhost:11434", "openai-compatible"),
        ("prod", "https://example.openai.azure.com", "azure"),
        ("prod", "http://[broken", "openai-compatible"),
    ],
)
def test_the_path_tells_the_provider_before_the_model_does(model, url, expected):
    assert infer_provider(model, url) == expected


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        ("claude-haiku-4-5", {}, 512),
        ("claude-haiku-5-5", {}, 512),
        ("claude-opus-5", {}, 512),
        ("claude-opus-5-5", {}, 2560),
        ("gpt-6-luna", {}, 512),
        ("gpt-6-astra", {}, 2560),
        ("gpt-5-mini", {}, 1024),
        ("deepseek-r1", {}, 8704),
        ("gpt-6-luna", {"reasoning_effort": "high"}, 16896),
        ("gpt-6-luna", {"reasoning_effort": None}, 8704),
        ("claude-haiku-4-5", {"thinking": {"type": "enabled", "budget_tokens": 2000}}, 2512),
        ("claude-haiku-5-5", {"thinking": {"type": "adaptive"}}, 8704),
        ("gemini-3.5-flash", {"thinkingConfig": {"thinkingLevel": "LOW"}}, 2560),
    ],
)
def test_the_output_limit_leaves_room_for_reasoning(model, options, expected):
    assert default_output_limit(model, infer_provider(model, "http://x"), options) == expected


def test_options_that_could_lift_the_cost_are_refused_at_any_depth():
    options = {
        "temperature": 0,
        "n": 2,
        "max_tokens": None,
        "tools": [{"model": "x"}],
        "generationConfig": {"candidate_count": 2, "topK": 3},
        "prompt_cache_options": {"ttl": "12h"},
        "metadata": {"model": "mine"},
        "response_format": None,
    }
    assert refused_options("openai", options) == [
        "n",
        "max_tokens",
        "tools",
        "generationConfig.candidate_count",
        "prompt_cache_options.ttl",
    ]


def test_the_output_limit_cannot_be_removed_with_its_parent():
    assert refused_options("gemini", {"generationConfig": None}) == ["generationConfig"]


@pytest.mark.parametrize(
    ("model", "said"),
    [
        ("openai/gpt-5-nano", "gpt-5-nano was shut down on 2026-12-11."),
        ("o4-mini-2025-04-16", "o4-mini-2025-04-16 was shut down on 2026-10-23."),
        ("gpt-4.1-mini", "gpt-4.1-mini ends on 2027-01-14."),
        ("claude-3-5-haiku-latest", "claude-3-5-haiku-latest was shut down on 2026-02-19."),
        ("claude-sonnet-4-6", None),
        ("claude-opus-4-5-20251101", "claude-opus-4-5-20251101 ends on 2027-01-22."),
        ("gpt-5.4", None),
    ],
)
def test_a_models_end_is_known(model, said):
    assert retirement(model, date(2027, 1, 4)) == said
