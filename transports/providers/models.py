"""What a model's id tells: who made it, how little it can reason, and when it ends."""

import re
from datetime import date
from functools import lru_cache

MISTRAL_NAMES = r"(?:mis|mix|minis|codes|devs|magis|pix|vox|maths|leans)tral"
_NAMES = {
    "anthropic": r"claude",
    "openai": r"(?:chat)?gpt(?!-?(?:j|neo|4all|sw3))|codex|davinci|babbage|(?<![^.])o\d(?!\d)",
    "google": r"gemini|(?:code|med|pali|shield)?gemma",
    "mistral": MISTRAL_NAMES,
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
# Each also covers the id's dated snapshots.
_SHUTDOWNS = {
    r"claude-3-opus": "2026-01-05",
    r"claude-3-7-sonnet|claude-3-5-haiku": "2026-02-19",
    r"claude-(?:opus|sonnet)-4(?:-0)?": "2026-06-15",
    r"mistral-large-2411": "2026-05-31",
    r"gpt-4\.1-nano|o4-mini|o3-mini|o1|gpt-4|gpt-4-turbo|gpt-3\.5-turbo": "2026-10-23",
    r"gpt-5|gpt-5-mini|gpt-5-nano|o3": "2026-12-11",
    r"gpt-4o|gpt-4o-mini|gpt-4\.1|gpt-4\.1-mini": "2027-01-14",
    r"claude-opus-4-5": "2027-01-22",
    r"gpt-5\.1|gpt-5\.4-nano": "2027-04-01",
}


@lru_cache(maxsize=1024)
def families(model: str) -> frozenset[str]:
    """The makers of a model: two for a distilled one, none when the id does not tell."""
    name = model.strip().lower().removeprefix("ft:").rpartition("/")[2]
    name = name.removeprefix("ft:").lstrip("~")
    if model.lower().startswith("ft:") or "/ft:" in model.lower():
        name = name.partition(":")[0]  # the rest is the owner's own words
    return frozenset(family for family, pattern in _PATTERNS.items() if re.search(pattern, name))


def retirement(model: str, today: date) -> str | None:
    """A sentence on the model's end at its maker, where one is announced."""
    name = model.strip().lower().rpartition("/")[2]
    if name == "gemini-2.5-flash":
        return f"{name} has been served by gemini-3.5-flash-lite since 2026-12-01."
    for ids, day in _SHUTDOWNS.items():
        if re.fullmatch(rf"(?:{ids})(?:-\d{{4}}(?:-?\d\d-?\d\d)?|-latest)?", name):
            return f"{name} {'ends' if today.isoformat() < day else 'was shut down'} on {day}."
    return None


def least_effort(model: str) -> str | None:
    name = model.lower()
    return next((effort for ids, effort in _LEAST_EFFORT.items() if re.search(ids, name)), None)


def reasons_unasked(model: str) -> bool:
    name = model.lower()
    return bool(re.search(_ALWAYS_REASONS, name)) and not re.search("instruct|non-reasoning", name)
