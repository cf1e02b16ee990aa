"""The kinds of value that keys take. No message here repeats what was typed."""

import json
import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    WithJsonSchema,
)

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(ms|s|m|h|d) ?"
_ENV_NAME = "[A-Z_][A-Z0-9_]*"
_SLUG = "[A-Za-z0-9][A-Za-z0-9._-]{0,99}"


def _not_a_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Must be a number, such as 1 or 0.05.")
    return value


def _text(value: object) -> str:
    if type(value) is int and abs(value) < 10**31:
        return str(value)
    if not isinstance(value, str):
        raise ValueError("Must be text. Put it in quotes.")
    if not value.strip():
        raise ValueError("Must not be empty. Give it a value.")
    if re.search("[\0\ud800-\udfff]", value):
        raise ValueError("Holds a character that is not text. Remove it.")
    return value.strip()


def _slug(text: str) -> str:
    if not re.fullmatch(_SLUG, text):
        raise ValueError("Use up to 100 letters, digits, `-`, `_` and `.`, as in `polite-tone`.")
    return text


def _region(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,38}[a-z0-9]", text):
        raise ValueError("Write the region's code, such as us-east-1, europe-west4 or global.")
    return text


def _project(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9.:-]{0,99}", text):
        raise ValueError("Write the project's id or number, such as my-project-123, not its name.")
    return text


def _env_name(value: object) -> str:
    if isinstance(value, str) and re.fullmatch(_ENV_NAME, value):
        return value
    held = "URL" if isinstance(value, str) and "://" in value else "value"
    raise ValueError(
        f"Must be the upper-case NAME of an environment variable, with no `$`, never the {held} "
        f"itself. Export the {held} under a name, and write that name here."
    )


def _seconds(value: object) -> float:
    text = value.strip().lower() if isinstance(value, str) else ""
    if text == "0" or (value == 0 and value is not False):
        return 0.0
    if text.startswith("-"):
        raise ValueError("Must not be negative. Write a duration such as 90s, 1h30m or 30d.")
    if not re.fullmatch(f"(?:{_DURATION_PART}){{1,5}}", text):
        raise ValueError("Must be a duration with a unit, such as 90s, 1h30m or 30d.")
    return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_DURATION_PART, text))


def duration(text: str) -> Any:
    """A default in seconds, which the JSON Schema shows as a user would write it."""
    return Field(default=_seconds(text), json_schema_extra={"default": text})


def _above_zero(seconds: float) -> float:
    if seconds == 0:
        raise ValueError("Must be longer than 0s. Write a duration such as 90s.")
    return seconds


def _host(text: str) -> str:
    host = text.lower().removeprefix("[").removesuffix("]")
    if not re.fullmatch(r"[\w.-]+|[0-9a-f.]*(:[0-9a-f.]*){2,7}", host):
        raise ValueError("Write a bare host, such as api.openai.com: no scheme, port, path or `*`.")
    return host


def _json(value: object) -> object:
    try:
        return json.loads(json.dumps(value, allow_nan=False, ensure_ascii=False).encode())
    except (TypeError, ValueError, RecursionError):
        raise ValueError(
            "Must hold only text, finite numbers, switches, lists and blocks."
        ) from None


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


def _spelled(value: object) -> object:
    return json.dumps(value) if isinstance(value, bool | float) else value


def _distinct(named: dict[str, str]) -> dict[str, str]:
    if len({name.lower() for name in named}) < len(named):
        raise ValueError("Two names differ only in case. Give each its own.")
    return named


def _either(plain: Any, nested: Any, shapes: Any) -> PlainValidator:
    """A union whose member is chosen by the value's shape, so that only its errors are shown."""

    def validate(value: object) -> object:
        return TypeAdapter(nested if isinstance(value, shapes) else plain).validate_python(value)

    return PlainValidator(validate, json_schema_input_type=plain | nested)


_number = BeforeValidator(_not_a_bool)

Allow = Literal["allow"]
Text = Annotated[str, BeforeValidator(_text)]
Slug = Annotated[
    Text, AfterValidator(_slug), WithJsonSchema({"type": "string", "pattern": f"^{_SLUG}$"})
]
Region = Annotated[Text, AfterValidator(_region)]
Project = Annotated[Text, AfterValidator(_project)]
Host = Annotated[Text, AfterValidator(_host)]
EnvName = Annotated[
    str, BeforeValidator(_env_name), WithJsonSchema({"type": "string", "pattern": f"^{_ENV_NAME}$"})
]
Patterns = Annotated[
    tuple[Text, ...],
    Field(min_length=1),
    BeforeValidator(_listed, json_schema_input_type=str | list[str]),
]
MetadataValues = Annotated[
    tuple[Annotated[Text, BeforeValidator(_spelled)], ...],
    Field(min_length=1),
    BeforeValidator(_listed, json_schema_input_type=str | float | bool | list[str | float | bool]),
]
Names = Annotated[
    tuple[Slug, ...],
    Field(min_length=1),
    BeforeValidator(_listed, json_schema_input_type=str | list[str]),
]
_Named = Annotated[dict[Slug, Text], Field(min_length=1, max_length=50), AfterValidator(_distinct)]
Categories = Annotated[_Named, Field(min_length=2)]
Criteria = Annotated[str | dict[str, str], _either(Text, _Named, dict)]
SwitchOrNames = Annotated[bool | tuple[str, ...], _either(bool, Names, list | tuple)]
JsonObject = Annotated[dict[str, Any], AfterValidator(_json)]
Examples = Annotated[
    str | tuple[dict[str, Any], ...], _either(Text, tuple[JsonObject, ...], list | tuple | dict)
]
Seconds = Annotated[
    float,
    BeforeValidator(_seconds),
    WithJsonSchema(
        {"anyOf": [{"type": "string", "pattern": f"^({_DURATION_PART})+$"}, {"const": 0}]}
    ),
]
PositiveSeconds = Annotated[Seconds, AfterValidator(_above_zero)]

# Sums of money are stored as nanodollars in 64 bits.
Usd = Annotated[float, Field(ge=0, le=10**9, allow_inf_nan=False), _number]
Share = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False), _number]
PositiveShare = Annotated[float, Field(gt=0, le=1, allow_inf_nan=False), _number]
Probability = Annotated[float, Field(gt=0, lt=1, allow_inf_nan=False), _number]
Kappa = Annotated[float, Field(ge=0.5, le=1, allow_inf_nan=False), _number]
Count = Annotated[int, Field(ge=1, le=10**12), _number]
CalibrationRows = Annotated[int, Field(ge=50, le=10**12), _number]
Samples = Annotated[int, Field(ge=1, le=99), _number]
Level = Annotated[int, Field(ge=-1000, le=1000), _number]
