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
    seat = SimpleNamespace(max_output_tokens=output_tokens)
    return SimpleNamespace(input_bound=lambda: input_tokens, seat=seat)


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
