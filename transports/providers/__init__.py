"""The providers, one vendor a file. To add one, write its file and list it in `PROVIDERS`."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlsplit

from venire.transports.providers.anthropic import AnthropicProvider
from venire.transports.providers.base import Provider
from venire.transports.providers.bedrock import BedrockProvider
from venire.transports.providers.chat import ChatProvider
from venire.transports.providers.gemini import GeminiProvider
from venire.transports.providers.mistral import MistralProvider
from venire.transports.providers.models import families, retirement
from venire.transports.providers.openai import AzureProvider, OpenAIProvider
from venire.transports.providers.options import default_output_limit, refused_options
from venire.transports.providers.sidecar import SidecarProvider
from venire.transports.providers.vertex import VertexProvider
from venire.transports.types import Cloud, Seat

__all__ = [
    "BATCH_APIS",
    "Provider",
    "ProviderName",
    "default_output_limit",
    "families",
    "infer_provider",
    "provider_for",
    "refused_options",
    "retirement",
]

PROVIDERS: dict[str, type[Provider]] = {
    "anthropic": AnthropicProvider,
    "openai": OpenAIProvider,
    "gemini": GeminiProvider,
    "mistral": MistralProvider,
    "azure": AzureProvider,
    "bedrock": BedrockProvider,
    "vertex": VertexProvider,
    "openai-compatible": ChatProvider,
    "sidecar": SidecarProvider,
}
BATCH_APIS = {name: api for name, provider in PROVIDERS.items() if (api := provider.batch_api())}

# The values of `provider` in a configuration. A sidecar has a key of its own.
if TYPE_CHECKING:
    ProviderName = str
else:
    ProviderName = Literal[tuple(name for name in PROVIDERS if name != "sidecar")]

_AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
# A cloud also serves other vendors' APIs, under such paths.
_OTHER_APIS = r"(?<!/)(?<!publishers)/(anthropic|messages|openai|openapi|chat)(?:[/?]|$)"
_CHAT_HOSTS = {"api.openai.com": "openai", "api.mistral.ai": "mistral"}


def provider_for(seat: Seat) -> Provider:
    return PROVIDERS[seat.provider].for_seat(seat)


@lru_cache(maxsize=256)
def infer_provider(model: str, url: str | None, cloud: Cloud | None = None) -> str | None:
    """The provider for a seat that names none. None: an unknown model with no endpoint."""
    vendor = next((name for name, provider in PROVIDERS.items() if provider.serves(model)), None)
    if cloud:
        names_api = re.search(_OTHER_APIS, url or "")
        if names_api and names_api[1] in ("anthropic", "messages"):
            return "anthropic"
        if cloud == "azure":
            return "anthropic" if vendor == "anthropic" else "azure"
        return "openai-compatible" if names_api else {"aws": "bedrock", "google": "vertex"}[cloud]
    if url is None:
        return vendor
    try:
        parts = urlsplit(url.strip())
    except ValueError:  # explained when the seat's client is made
        return vendor or "openai-compatible"
    host, path = parts.hostname or "", parts.path.rstrip("/")
    if path.endswith("/converse") or (host.startswith("bedrock-runtime.") and not path):
        return "bedrock"
    if path.endswith(":rawPredict"):
        return "vertex"
    if path.endswith("/messages"):
        return "anthropic"
    if path.endswith(":generateContent"):
        return "gemini"
    if "/openai/deployments/" in path or (host.endswith(_AZURE_HOSTS) and vendor != "anthropic"):
        return "azure"
    if host in _CHAT_HOSTS:
        return _CHAT_HOSTS[host]
    speaks_chat = path.endswith(("/chat/completions", "/openai")) or host == "openrouter.ai"
    if speaks_chat and vendor not in ("openai", "mistral"):
        return "openai-compatible"
    return vendor or "openai-compatible"
