"""What a model's id tells: who made it and which wire it speaks."""

import re
from functools import lru_cache
from urllib.parse import urlsplit

from venire.transports.providers.options import default_output_limit, refused_options
from venire.transports.types import Provider

__all__ = ["default_output_limit", "families", "infer_provider", "refused_options"]

_NAMES = {
    "anthropic": r"claude",
    "openai": r"(?:chat)?gpt(?!-?(?:j|neo|4all|sw3))|codex|davinci|babbage|(?<![^.])o\d(?!\d)",
    "google": r"gemini|(?:code|med|pali|shield)?gemma",
    "mistral": r"(?:mis|mix|minis|codes|devs|magis|pix|vox|maths|leans)tral",
    "meta": r"(?:code)?llama|muse",
    "alibaba": r"(?:code)?qwen|qwq|qvq",
    "deepseek": r"deepseek",
    "xai": r"grok",
    "moonshot": r"kimi|moonshot",
    "zai": r"(?:chat)?glm",
    "cohere": r"command",
    "amazon": r"nova|titan",
    "microsoft": r"phi",
    "nvidia": r"nemotron",
    "nous": r"hermes",
}
_PATTERNS = {family: rf"(?<![a-z])(?:{names})(?![a-z])" for family, names in _NAMES.items()}

# Ids as each vendor's own API spells them. A routed or open-weights id is served by others.
_VENDOR_IDS: dict[Provider, str] = {
    "anthropic": r"claude-[\w.-]+",
    "openai": r"(?:ft:)?(?:(?:chat)?gpt-(?!oss|j|neo)|o\d\b|codex-)[^/]*",
    "gemini": r"(?:models/)?(?:gemini-[\w.-]+|gemma-\d[\w.-]*-it)",
    "mistral": rf"(?:ft:[^/]*)?(?:open-|labs-)?{_NAMES['mistral']}-[\w.-]+(?::[\w-]+:[^/]+)?",
}
_AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
_CHAT_HOSTS: dict[str, Provider] = {"api.openai.com": "openai", "api.mistral.ai": "mistral"}


@lru_cache(maxsize=1024)
def families(model: str) -> frozenset[str]:
    """The makers of a model: two for a distilled one, none when the id does not tell."""
    name = model.strip().lower().removeprefix("ft:").rpartition("/")[2]
    name = name.removeprefix("ft:").lstrip("~")
    if model.lower().startswith("ft:") or "/ft:" in model.lower():
        name = name.partition(":")[0]  # the rest is the owner's own words
    return frozenset(family for family, pattern in _PATTERNS.items() if re.search(pattern, name))


def infer_provider(model: str, url: str | None) -> Provider | None:
    """The wire for a seat that names none. None: an unknown model with no endpoint."""
    name = model.strip().lower()
    vendor = next((v for v, ids in _VENDOR_IDS.items() if re.fullmatch(ids, name)), None)
    if url is None:
        return vendor
    try:
        parts = urlsplit(url.strip())
    except ValueError:  # explained when the seat's channel is made
        return vendor or "openai-compatible"
    host, path = parts.hostname or "", parts.path.rstrip("/")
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
