"""The names under which one model is logged: behind a route, and as a dated snapshot.

Records and outcomes keep the name as it was logged. Ids and promotions depend on it.
"""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

# Gateways, hosts and makers. Any other prefix may name the owner of another model, as in
# `team-a/llama-4` and `team-b/llama-4`.
_ROUTE = re.compile(
    r"""
    (?: openai | azure(?:_ai|_openai)? | anthropic | google(?:_genai|_vertexai|-gla|-vertex)?
      | gemini | vertex(?:_ai(?:_beta)?)? | bedrock(?:_converse)? | converse | invoke | responses
      | mistral(?:ai)? | x-?ai | deepseek(?:-ai)? | meta(?:-llama)? | qwen | cohere(?:_chat)?
      | openrouter | litellm(?:_proxy)? | groq | together(?:_ai)? | fireworks(?:_ai)? | deepinfra
      | cerebras | databricks | huggingface | ollama(?:_chat)? | (?:hosted_)?vllm
    ) (?: / | :(?=[a-z]+[-\d]) )  # but `qwen:14b` is one of Ollama's tags
    | models/ | accounts/fireworks/ | (?:projects/[^/]+/locations/[^/]+/)?publishers/[^/]+/
    | (?:(?:us|us-gov|eu|apac|au|jp|ca|global)\.)?(?:anthropic|amazon|meta|mistral|openai)\.
    # Nobody else can own a closed model, so whatever stands before one is a route.
    | [^/]+/ (?= (?:.*/)? (?:gpt-[3-9]|claude-|gemini-|o\d\b) )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_MONTH, _DAY = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_SNAPSHOT = re.compile(
    rf"(?:[-@](?:20\d\d-?{_MONTH}-?{_DAY}|{_MONTH}-?{_DAY}|2[3-9]{_MONTH}|00\d|latest))?"
    r"(?:-v\d:\d)?$"  # Bedrock's revision
)
_LONGEST = 300  # no model has a longer name


@lru_cache(maxsize=4096)
def without_route(model: str) -> str:
    """`gpt-6-luna` for `openai/gpt-6-luna`. A snapshot keeps its date."""
    return _routed_names(model)[-1]


@lru_cache(maxsize=4096)
def names_of(model: str) -> tuple[str, ...]:
    """Every name that selects this model: with or without its route, and its snapshot's date."""
    if len(model) > _LONGEST:
        return (model,)
    routed = _routed_names(model)
    undated = [_SNAPSHOT.sub("", name, count=1) or name for name in routed]
    return tuple(dict.fromkeys(routed + undated))


def merged_names(models: Iterable[str]) -> dict[str, str]:
    """The name to report each under: its own, unless several routes lead to one model."""
    bare = {model: without_route(model) for model in models}
    routes = Counter(bare.values())
    return {model: name if routes[name] > 1 else model for model, name in bare.items()}


def _routed_names(model: str) -> list[str]:
    names = [model]
    while len(model) <= _LONGEST and (route := _ROUTE.match(model)) and route.end() < len(model):
        model = model[route.end() :]
        names.append(model)
    return names
