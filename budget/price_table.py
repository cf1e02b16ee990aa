"""Finds a host's own price for a model in the bundled table."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING

from venire.budget.prices import Price, Rates, Tier, to_picos

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider, TieredPrices

# The table's name for the host, by the first word of `provider`.
_VENDORS = {"anthropic": "anthropic", "openai": "openai", "gemini": "google", "mistral": "mistral"}
_CLOUDS = {"azure": "azure", "bedrock": "aws", "vertex": "google"}
_UNLISTED_HOSTS = {
    r"https://\w+\.api\.openai\.com": "openai",
    r"https://bedrock-mantle\.": "aws",
    r"https://aws-external-anthropic\.": "anthropic",
}
# Only its maker sets the price of a closed model. Each host of an open one sets its own.
_OPEN_WEIGHTS = r"gpt-oss|gemma|mixtral|nemo|\d+b\b|^open-"
_RESOLD = {"azure": ("openai", "anthropic"), "google": ("anthropic",)}
_BEDROCK_ID = r"(?:bedrock/)?(?:converse/)?((?:[a-z-]+\.)?(?:anthropic|openai|mistral)\..+)"
_REGIONAL_HOSTS = r"https://(\w+\.api\.openai\.com|[\w-]+-aiplatform\.|aiplatform\.\w+\.rep\.)"
_REGIONAL = Decimal("1.1")
_AZURE_DATA_ZONE = Decimal("1.2")  # the dearest kind of deployment, since no URL tells the kind
_CONTEXTS: dict[Tier, dict[str, str] | None] = {
    None: None,
    "batch": {"processing": "batch"},
    "flex": {"service_tier": "flex"},
}


def listed_price(
    model: str, provider: str, url: str | None = None, *, region: str | None = None
) -> Price | None:
    """The host's own price, or None: an unknown price is never zero, nor another host's.

    With no `url`, the host is the provider's own. A host that the table does not know is taken
    for a gateway, which passes on the price of a closed model.
    """
    from genai_prices import data_snapshot  # slow to import, and often not needed

    hosts = {host.id: host for host in data_snapshot.get_snapshot().providers}
    model, url = model.strip().lower(), url and url.strip().lower()
    host = _host(hosts, provider, url)
    if host is None and (routed := re.fullmatch(_BEDROCK_ID, model)):
        host, model = "aws", routed[1]
    sellers = [host] if host else []
    if not re.search(_OPEN_WEIGHTS, model):
        sellers += _RESOLD.get(host, ()) if host else _VENDORS.values()
    names = [model] if host else [model, model.removeprefix(f"{_maker(model)}/")]
    found = (hosts[seller].find_model(name) for seller in sellers for name in names)
    info = next(filter(None, found), None)
    if info is None:
        return None
    rates_at = partial(_rates, info, _surcharge(host, model, url, region))
    today = rates_at(datetime.now(UTC).timestamp(), None)[0]
    # The table lists some models with no rates at all.
    return Price(rates_at, info.context_window) if today.input and today.output else None


def _host(hosts: "dict[str, Provider]", provider: str, url: str | None) -> str | None:
    name = provider.partition("-")[0]
    if url is None and provider in _VENDORS:
        return _VENDORS[provider]
    patterns = [*((host.api_pattern, host.id) for host in hosts.values()), *_UNLISTED_HOSTS.items()]
    return next((host for it, host in patterns if re.match(it, url or "")), _CLOUDS.get(name))


def _maker(model: str) -> str | None:
    """A gateway's route, if it leads to the model's own maker."""
    route = model.partition("/")[0]
    return route if route in (*_VENDORS, "google", "mistralai", "models") else None


def _surcharge(host: str | None, model: str, url: str | None, region: str | None) -> Decimal:
    if host == "aws" or region == "global":  # Bedrock's regions have their own rows in the table
        return Decimal(1)
    if host == "azure":
        return _REGIONAL if "claude" in model else _AZURE_DATA_ZONE
    return _REGIONAL if region or re.match(_REGIONAL_HOSTS, url or "") else Decimal(1)


def _rates(info: "ModelInfo", surcharge: Decimal, now: float, tier: Tier) -> list[Rates]:
    from genai_prices.types import TieredPrices

    listed = info.get_prices(datetime.fromtimestamp(now, UTC), _CONTEXTS[tier])
    columns = (
        listed.input_mtok,
        listed.output_mtok,
        listed.cache_read_mtok or listed.input_mtok,
        listed.cache_write_mtok or listed.input_mtok,
    )

    def rate(column: "Decimal | TieredPrices | None", above: int) -> int:
        if isinstance(column, TieredPrices):
            reached = [step.price for step in column.tiers if step.start <= above]
            column = reached[-1] if reached else column.base
        return to_picos((column or 0) * surcharge)

    tiered = [column for column in columns if isinstance(column, TieredPrices)]
    starts = sorted({-1, *(step.start for column in tiered for step in column.tiers)})
    return [Rates(start, *(rate(column, start) for column in columns)) for start in starts]
