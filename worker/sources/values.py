"""Ids, names and tags, and paths into a document."""

import re
from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256
from typing import Any

import msgspec

from venire.sources.literals import structure_in
from venire.sources.parsing import as_text, embedded

MAX_NAME = 256
MAX_TAGS = 100

ABSENT: Any = object()

_encode = msgspec.json.Encoder().encode
_WORD_BREAK = re.compile(r"[\s_-]+")
_REPEAT_MARK = re.compile(r"#\d+$")
_WHOLE = re.compile(r"\d+\.0")
_NO_GROUP = re.compile(r"none|null|nan|n/a|undefined|unknown|-|[0-]{16,}", re.IGNORECASE)
_TAG_BREAK = re.compile(r"[,;|\n]")
_BARE_LIST = re.compile(r"\[([^\[\]]*)\]")  # as DuckDB writes one in a CSV: [a, b]


def as_name(value: Any) -> str | None:
    """An id, model or tag that any store can index. Distinct long ones stay distinct."""
    if type(value) is not str:
        if value is None:
            return None
        whole = type(value) is float and value.is_integer()
        value = as_text(int(value) if whole else value)
    name: str = value.strip().replace("\0", "\ufffd")
    if len(name) > MAX_NAME:
        return f"{name[: MAX_NAME - 17]}~{sha256(name.encode()).hexdigest()[:16]}"
    return name or None


def as_id(value: Any) -> str | None:
    """12, "12" and the "12.0" that pandas writes are one id."""
    name = as_name(value)
    return name[:-2] if name and "." in name and _WHOLE.fullmatch(name) else name


def as_group_id(value: Any) -> str | None:
    """Of a trace or a session. What loggers write for none must not join unrelated rows."""
    name = as_id(value)
    return None if name is None or _NO_GROUP.fullmatch(name) else name


def as_tags(value: Any) -> tuple[str, ...]:
    encoded = _encode(value)
    return _known_tags(encoded) if len(encoded) < 1000 else _tags(value)


@lru_cache(maxsize=1024)
def _known_tags(encoded: bytes) -> tuple[str, ...]:
    """A log repeats a few sets of tags."""
    return _tags(msgspec.json.decode(encoded))


def _tags(value: Any) -> tuple[str, ...]:
    value = structure_in(value)
    if type(value) is dict:
        value = [f"{key}:{as_text(item)}" for key, item in value.items() if item is not None]
    elif type(value) is str:
        listed = _BARE_LIST.fullmatch(value)
        value = _TAG_BREAK.split(listed[1] if listed else value)
    elif type(value) is not list:
        value = [value]
    return tuple(dict.fromkeys(filter(None, map(as_name, value[:MAX_TAGS]))))


def folded(key: str) -> str:
    """`Model Answer`, `model_answer` and `modelAnswer` are one name."""
    return _folded(key) if len(key) <= MAX_NAME else _folded.__wrapped__(key)


@lru_cache(maxsize=4096)
def _folded(key: str) -> str:
    return _WORD_BREAK.sub("", _REPEAT_MARK.sub("", key)).casefold()


def snake_case(heading: str) -> str:
    """`Run Type` becomes `run_type`."""
    return "_".join(heading.lower().split())


def first(source: dict[str, Any], *keys: str) -> Any:
    """The first of these keys' values that is not null."""
    for key in keys:
        if (value := source.get(key)) is not None:
            return value
    return None


def mapping_of(value: Any) -> dict[str, Any]:
    if type(value) is str:
        value = embedded(value)
    return value if isinstance(value, dict) else {}


def object_in(value: Any) -> dict[str, Any]:
    """Like `mapping_of`, but also from a cell in which pandas printed it."""
    value = structure_in(value)
    return value if isinstance(value, dict) else {}


def objects_in(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def lookup(value: Any, path: str) -> Any:
    """Follows `a.b.0.c`, through keys that hold dots and JSON inside strings; else ABSENT."""
    value = embedded(value)
    if type(value) is list:
        step, _, rest = path.partition(".")
        try:
            item = value[int(step)]
        except (ValueError, IndexError):
            return ABSENT
        return lookup(item, rest) if rest else item
    if not isinstance(value, dict):
        return ABSENT
    steps = path.split(".")
    for taken in range(len(steps), 0, -1):
        item = _member(value, ".".join(steps[:taken]))
        if item is not ABSENT and taken < len(steps):
            item = lookup(item, ".".join(steps[taken:]))
        if item is not ABSENT:
            return item
    return ABSENT


def _member(source: dict[str, Any], name: str) -> Any:
    if name in source:
        return source[name]
    name = folded(name)
    return next((item for key, item in source.items() if folded(key) == name), ABSENT)


def listing(keys: Iterable[str]) -> str:
    """Keys for a message: few, short and printable, as a headerless file's are its data."""
    names = list(keys)
    shown = [repr(name if len(name) <= 40 else f"{name[:20]}...") for name in names[:30]]
    return ", ".join(shown) + (", ..." if len(names) > len(shown) else "") or "none"


def text_or_none(value: Any) -> str | None:
    return None if value is None else as_text(value) or None
