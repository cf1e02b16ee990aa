"""Turns pydantic's errors into plain messages. None repeats a typed value, except a number."""

from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from venire.config.problems import Findings, KeyPath, nearest, suggest
from venire.config.schema.block import NO_VALUE, Block, blocks_in
from venire.config.schema.settings import SECTIONS, Settings

_NO_CONSENT = "Nothing may leave this process without consent. Write exactly `external: allow`."
_MISSING = {
    "external": _NO_CONSENT,
    "sample_rate": "Is required. Give the share to judge, from 0 (none) to 1 (all).",
    "endpoint_env": "Is required. Give the NAME of a variable that holds the URL.",
    "url_env": "Is required. Give the NAME of a variable that holds the URL.",
}
_NEVER_WRITTEN = {
    "api_key": "A key is never written here. Export it, and name the variable in `api_key_env`.",
    **dict.fromkeys(
        ("endpoint", "url", "base_url", "api_base"),
        "A URL is never written here. Export it, and name the variable in `{}`.",
    ),
}
_BY_TYPE = {
    "model_type": "Must be a block of `key: value` lines. Check the indentation.",
    "dict_type": "Must be a block of `key: value` lines. Check the indentation.",
    "tuple_type": "Must be a list. Start each item with `- `, or write them in [brackets].",
    "bool": "Must be true or false.",
    "int": "Must be a whole number, such as 3.",
    "float": "Must be a plain number, such as 2 or 0.05, with no unit or comma.",
    "finite_number": "Must be a finite number, such as 2 or 0.05.",
    "too_short": "Needs {min_length} or more entries. Add to it.",
    "too_long": "Takes at most {max_length} entries. Split it.",
    "literal_error": "Must be {expected}.",
    "value_error": "{error}",
    "greater_than": "Must be above {gt:g}, but is {number}. Raise it.",
    "greater_than_equal": "Must be at least {ge:g}, but is {number}. Raise it.",
    "less_than": "Must be below {lt:g}, but is {number}. Lower it.",
    "less_than_equal": "Must be at most {le:g}, but is {number}. Lower it.",
}


def explain(failure: ValidationError, findings: Findings) -> None:
    errors = failure.errors(include_url=False)
    misspelt = {_meant(error["loc"]) for error in errors if error["type"] == "extra_forbidden"}
    parents = {error["loc"][:size] for error in errors for size in range(len(error["loc"]))}
    for error in errors:
        at, kind = error["loc"], error["type"]
        # A list whose items are invalid is also too short, and a misspelt key is also missing.
        if (kind == "too_short" and at in parents) or (kind == "missing" and at in misspelt):
            continue
        findings.error(tuple(key for key in at if key != "[key]"), _message(error))


def _message(error: ErrorDetails) -> str:
    at, kind = error["loc"], error["type"]
    key = str(at[-1]) if at else ""
    if kind == "extra_forbidden":
        return _unknown_key(at)
    if kind == "missing":
        return _MISSING.get(key, f"Is required. Add `{key}`.")
    if key == "external":
        return _NO_CONSENT
    if error["input"] is NO_VALUE:
        return "Has no value. Give it one, or remove the key."
    template = _BY_TYPE.get(kind) or _BY_TYPE.get(kind.partition("_")[0])
    if template is None:
        return "Must be a plain value: text, a number, true, false, a list or a block."
    return template.format(**error.get("ctx", {}), number=_as_number(error["input"]))


def _as_number(value: Any) -> str:
    try:
        return f"{float(value):.10g}"
    except (TypeError, ValueError, OverflowError):
        return "out of range"


def _unknown_key(at: KeyPath) -> str:
    key, known = str(at[-1]), _block_at(at[:-1]).model_fields
    if key in _NEVER_WRITTEN and "endpoint_env" in known:
        return _NEVER_WRITTEN[key].format("endpoint_env")
    sections = [place for place, block in SECTIONS.items() if key in block.model_fields]
    if key == "redact" or (sections and _block_at(at[:-1]).shared and key != "enabled"):
        return f"Belongs {sections[0]}. Indent it there."
    if key == "enabled" and at[-2:-1] == ("evals",):
        return "There is no master switch. Remove it; `sample_rate: 0` pauses an evaluator."
    if len(at) > 2 and not nearest(key, known, 0.8) and (place := _right_place(at)):
        return f"Unknown key here. It belongs {place}."
    return f"Unknown key. {suggest(key, known)}"


def _right_place(at: KeyPath) -> str | None:
    """Where a key belongs that is indented one level too far, or not far enough."""
    key, block = at[-1], _block_at(at[:-1])
    for name, field in block.model_fields.items():
        if any(key in inner.model_fields for inner in blocks_in(field.annotation)):
            return f"inside `{name}`" if name in ("judge", "panel", "auto_validate") else None
    if isinstance(at[-2], str) and key in _block_at(at[:-2]).model_fields:
        return f"beside `{at[-2]}`, one level out"
    return None


def _meant(at: KeyPath) -> KeyPath:
    return (*at[:-1], nearest(str(at[-1]), _block_at(at[:-1]).model_fields, 0.8) or "")


def _block_at(at: KeyPath) -> type[Block]:
    block: type[Block] = Settings
    for key in at:
        if isinstance(key, str):
            block = next(blocks_in(block.model_fields[key].annotation))
    return block
