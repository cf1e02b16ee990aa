"""A seat's `options`: which are refused, what room they need, and how they join a request."""

from collections.abc import Iterator, Mapping
from typing import Any

from venire.transports.providers.models import least_effort, reasons_unasked

_ANSWER_TOKENS = 512
_REASONING_TOKENS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192, "high": 16384}
_MOST_REASONING_TOKENS = 32768

# Names are compared in lower case without underscores, since Gemini takes both spellings.
_REFUSED = {
    "what is asked": "model messages contents system systeminstruction prompt input instructions "
    "stream streamoptions anthropicversion chattemplate documents cachedcontent",
    "the output limit": "maxtokens maxcompletiontokens maxoutputtokens maxnewtokens "
    "maxtokenstosample npredict numpredict",
    "more completions": "n ncmpl bestof candidatecount numreturnsequences usebeamsearch prediction "
    "numretries maxretries",
    "tools": "tools toolchoice toolconfig functions functioncall mcpservers container plugins "
    "websearchoptions searchparameters enablesearch datasources contextmanagement",
    "a dearer rate": "servicetier speed inferencegeo ttl cachecontrol promptcacheretention audio "
    "modalities responsemodalities speechconfig",
    "another model": "models route fallbacks contextwindowfallbackdict routingconfig "
    "modelselectionconfig deploymentid apibase baseurl apikey",
}
_REFUSED_NAMES = frozenset(" ".join(_REFUSED.values()).split())
# Each is billed on top, or replaces what is asked.
_REFUSED_ON_BEDROCK = ("performanceConfig", "guardrailConfig", "promptVariables")
# Ours to set. Null turns it off, for a server that cannot cope.
_SCHEMA_NAMES = {"responseformat", "format", "responseschema", "responsejsonschema", "jsonschema"}
# The keys inside these are the user's own words.
_FREE_FORM = {"metadata", "labels", "logitbias", "chattemplatekwargs"}
_EFFORT_NAMES = {"reasoningeffort", "effort", "thinkinglevel"}
_BUDGET_NAMES = {"budgettokens", "thinkingbudget", "maxtokens"}
_SWITCH_NAMES = {"thinking", "thinkingconfig", "reasoning"}


def refused_options(provider: str, options: Mapping[str, Any]) -> list[str]:
    """Dotted paths of the options that could lift the cost or replace what Venire sets."""
    if provider == "sidecar":
        return [str(key) for key in options]
    refused = [key for key in options if provider == "bedrock" and key in _REFUSED_ON_BEDROCK]
    for path, name, value in _walk(options):
        inside_refused = any(path.startswith(f"{outer}.") for outer in refused)
        if not inside_refused and _is_refused(path, name, value):
            refused.append(path)
    return refused


def default_output_limit(model: str, provider: str, options: Mapping[str, Any]) -> int:
    """Room for an answer, and for the reasoning that the model or the options bring."""
    if provider == "sidecar":
        return _ANSWER_TOKENS
    least = least_effort(model) or ("medium" if reasons_unasked(model) else "none")
    room = _REASONING_TOKENS[least]
    unsteered = _REASONING_TOKENS["medium" if least_effort(model) else least]
    asked: list[int] = []
    for _, name, value in _walk(options):
        if name in _BUDGET_NAMES and isinstance(value, int):
            asked.append(value if value >= 0 else unsteered)
        elif name in _EFFORT_NAMES and isinstance(value, str):
            asked.append(_REASONING_TOKENS.get(value.lower(), _MOST_REASONING_TOKENS))
        elif value is None and name in _EFFORT_NAMES | _SWITCH_NAMES:
            room = unsteered
        elif name in _SWITCH_NAMES and isinstance(value, Mapping) and _turns_on(value):
            room = _REASONING_TOKENS["medium"]
    return _ANSWER_TOKENS + max(asked, default=room)


def merged(fields: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """`fields` with `options` laid over them. Null removes a field."""
    result = dict(fields)
    for key, value in options.items():
        if isinstance(value, Mapping) and value:
            ours = result.get(key)
            value = merged(ours if isinstance(ours, Mapping) else {}, value) or None
        if value is None:
            result.pop(key, None)
        else:
            result[key] = value
    return result


def option_names(options: Mapping[str, Any]) -> set[str]:
    """The words by which a provider's error would name these options."""
    names = set()
    for path, _, value in _walk(options):
        if value is not None and not isinstance(value, Mapping):
            keys = [key for key in path.split(".") if key not in ("type", "mode", "enabled")]
            names.update(keys[-1:])
    return names


def _is_refused(path: str, name: str, value: Any) -> bool:
    if path == "reasoning.max_tokens":  # a share of the output limit
        return False
    if name in _SCHEMA_NAMES:
        return value is not None and value != {"type": "json_object"}
    if name in ("generationconfig", "inferenceconfig"):  # holds the output limit
        return not isinstance(value, Mapping)
    return name in _REFUSED_NAMES or path == "reasoning.mode"


def _turns_on(switch: Mapping[str, Any]) -> bool:
    return switch.get("type") in ("adaptive", "enabled") or switch.get("enabled") is True


def _walk(value: Any, prefix: str = "") -> Iterator[tuple[str, str, Any]]:
    if isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _walk(item, f"{prefix}{index}.")
    elif isinstance(value, Mapping):
        for key, item in value.items():
            name = str(key).lower().replace("_", "")
            yield f"{prefix}{key}", name, item
            if name not in _FREE_FORM:
                yield from _walk(item, f"{prefix}{key}.")
