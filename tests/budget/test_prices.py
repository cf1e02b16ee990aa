from datetime import UTC, datetime
from types import SimpleNamespace

import genai_prices
import pytest

from venire.budget import Price, format_usd, listed_price, to_nanos
from venire.transports import Usage

NOW = datetime(2027, 1, 2, 12, tzinfo=UTC)
MODELS = [
    ("claude-haiku-4-5", "anthropic", "anthropic"),
    ("claude-haiku-5-5", "anthropic", "anthropic"),
    ("gpt-6-luna", "openai", "openai"),
    ("gemini-3.5-flash-lite", "gemini", "google"),
    ("mistral-large-4", "mistral", "mistral"),
]


def call_of(input_tokens, output_tokens):
    return SimpleNamespace(input_bound=lambda: input_tokens, max_output_tokens=output_tokens)


@pytest.mark.parametrize(("model", "provider", "table_id"), MODELS)
@pytest.mark.parametrize("input_tokens", [900, 100_000, 100_001, 272_000, 300_000])
@pytest.mark.parametrize("batch", [False, True])
def test_a_cost_is_the_price_tables_own(model, provider, table_id, input_tokens, batch):
    expected = genai_prices.calc_price(
        genai_prices.Usage(
            input_tokens=input_tokens,
            output_tokens=70,
            cache_read_tokens=300,
            cache_write_tokens=200,
        ),
        model,
        provider_id=table_id,
        genai_request_timestamp=NOW,
        price_context={"processing": "batch"} if batch else None,
    ).total_price
    price = listed_price(model, provider)
    cost = price.cost(Usage(input_tokens, 70, 300, 200), NOW.timestamp(), batch=batch)
    assert 0 <= cost - to_nanos(expected) <= 1
    assert cost <= price.worst_case(call_of(input_tokens, 70), NOW.timestamp(), batch=batch)


def test_the_worst_case_allows_for_all_input_being_written_to_the_cache():
    price = listed_price("claude-haiku-4-5", "anthropic")
    assert (
        price.worst_case(call_of(1000, 10), 0)
        == price.cost(Usage(1000, 10, 0, 1000), 0)
        == 1_300_000
    )


def test_a_rate_change_applies_from_its_date():
    price = listed_price("mistral-large-4", "mistral")
    before, after = (datetime(2026, 10, day, tzinfo=UTC).timestamp() for day in (25, 30))
    assert [price.cost(Usage(1000, 0), when) for when in (before, after)] == [1_360_000, 700_000]


@pytest.mark.parametrize(("model", "provider"), [("nonesuch", "openai"), ("gemma-3-27b", "gemini")])
def test_an_unknown_price_is_not_zero(model, provider):
    assert listed_price(model, provider) is None


def test_a_providers_own_higher_figure_is_believed():
    assert Price.fixed(1, 5).cost(Usage(10, 10, cost_usd=0.5), 0) == to_nanos(0.5)


@pytest.mark.parametrize(
    ("usd", "text"),
    [(0, "$0.00"), (1234.5, "$1,234.50"), (0.0123, "$0.0123"), (2e-7, "$0.0000002")],
)
def test_a_real_cost_never_reads_as_zero(usd, text):
    assert format_usd(usd) == text


AZURE = "https://mine.openai.azure.com/openai/v1"
GATEWAY = "http://127.0.0.1:4000"


@pytest.mark.parametrize(
    ("model", "provider", "url"),
    [
        ("gpt-oss-120b", "azure", AZURE),
        ("gpt-oss-120b", "azure", GATEWAY),
        ("DeepSeek-V3.2", "azure", AZURE),
        ("gpt-oss-120b", "openai", GATEWAY),
        ("gpt-oss-120b", "openai", ""),
        ("deepseek-chat", "openai-compatible", GATEWAY),
        ("mistral-large-4", "mistral", "https://api.groq.com/openai/v1"),
    ],
)
def test_a_makers_price_does_not_stand_in_for_a_hosts(model, provider, url):
    assert listed_price(model, provider, url) is None


@pytest.mark.parametrize(
    ("model", "provider", "url", "usd"),
    [
        ("gpt-6-luna", "openai", None, 0.10),
        ("gpt-6-luna", "openai", GATEWAY, 0.10),
        ("openai/gpt-6-luna", "openai-compatible", GATEWAY, 0.10),
        ("gpt-6-luna", "openai", "https://eu.api.openai.com/v1", 0.11),
        ("gpt-6-luna", "azure", AZURE, 0.12),
        ("claude-haiku-4-5", "anthropic", "https://aiplatform.googleapis.com/v1", 1),
        ("claude-haiku-4-5", "anthropic", "https://us-east5-aiplatform.googleapis.com/v1", 1.1),
        ("claude-haiku-4-5", "anthropic", "https://aiplatform.eu.rep.googleapis.com/v1", 1.1),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "openai-compatible", GATEWAY, 1.1),
        ("global.anthropic.claude-haiku-4-5-20251001-v1:0", "bedrock", GATEWAY, 1),
    ],
)
def test_a_region_costs_more(model, provider, url, usd):
    cost = listed_price(model, provider, url).cost(Usage(1000, 0), NOW.timestamp())
    assert cost == to_nanos(usd) // 1000


def test_the_tier_and_region_that_a_reply_names_set_its_cost():
    price, now = listed_price("gpt-6-luna", "openai"), NOW.timestamp()
    usages = [Usage(1000, 0), Usage(1000, 0, flex=True), Usage(1000, 0, regional=True)]
    assert [price.cost(usage, now) for usage in usages] == [100_000, 50_000, 110_000]
