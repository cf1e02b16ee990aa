"""The least reasoning effort that each model allows."""

import re

# The first match holds. A model that is not here is sent no effort and is taken not to reason.
_LEAST_EFFORT = {
    r"claude-haiku-5|claude-(sonnet|opus)-5(?![-.]\d\b)": "none",
    r"claude-(fable|mythos|[a-z]+-[5-9](?!\d))": "low",
    r"gpt-[\d.]+-chat|o1-mini": None,
    r"gpt-5(?![.\d])": "minimal",
    r"gpt-5\.\d|gpt-6-(sol|luna)|gpt-6\.1-terra": "none",
    r"gpt-[6-9]|gpt-oss|(^|[/:])o[134]\b": "low",
    r"gemini-[12]\.0|gemini-1\.5": None,
    r"gemini-(2\.5|3|3\.[1-6])-flash|gemini-flash-lite": "minimal",
    r"gemini-": "low",
    r"mistral-large-(4|latest)": "low",
    r"(mistral|magistral)-(small|medium)(-latest|-2[6-9]\d\d|-3[-.]5|$)": "none",
}
# These reason unasked, and their hosts share no way to turn that down.
_ALWAYS_REASONS = (
    r"deepseek-(r\d|reasoner|v[4-9])|qwq|qwen-?3|thinking|reasoning|grok-[3-9]|glm-?[4-9]"
)


def least_effort(model: str) -> str | None:
    name = model.lower()
    return next((effort for ids, effort in _LEAST_EFFORT.items() if re.search(ids, name)), None)


def reasons_unasked(model: str) -> bool:
    name = model.lower()
    return bool(re.search(_ALWAYS_REASONS, name)) and not re.search("instruct|non-reasoning", name)
