"""JSON within the stated limits, as values that can always be encoded again."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from venire.sources.items import BadInput, TooLarge

MAX_RECORD_BYTES = 16 * 2**20
MAX_DEPTH = 100

TOO_LARGE = (
    f"larger than the limit of {MAX_RECORD_BYTES >> 20} MiB for one record; "
    "shorten it, or put each record on a line of its own"
)
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels; flatten it"
NOT_UTF8 = 'not UTF-8 text; save the file as UTF-8 (in a spreadsheet, as "CSV UTF-8")'

SURROGATE = re.compile("[\ud800-\udfff]")

# Takes what loggers write and strict JSON forbids: NaN, half an emoji, a raw tab.
LENIENT = json.JSONDecoder(strict=False)

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
_NESTED = frozenset((dict, list))
_BRACKET, _BRACE = b"[{"


def parse_json(data: bytes) -> Any:
    """One JSON line or body. Raises BadInput, or its subclass TooLarge past a limit."""
    if len(data) > MAX_RECORD_BYTES:
        raise TooLarge(TOO_LARGE)
    try:
        value = _decode(data)
    except RecursionError:
        raise TooLarge(TOO_DEEP) from None
    except ValueError:
        return _parse_leniently(data)
    if _BRACKET in data or data.find(_BRACE, 1) > 0:
        # Counting by deletion is several times faster than `count`.
        openers = len(data) - len(data.replace(b"[", b"").replace(b"{", b""))
        if openers > MAX_DEPTH:
            _check_depth(value)
    return value


def _parse_leniently(data: bytes) -> Any:
    try:
        return plain(LENIENT.decode(data.decode("utf-8-sig")))
    except UnicodeDecodeError:
        raise BadInput(NOT_UTF8) from None
    except (ValueError, RecursionError) as error:
        raise json_error(error) from None


def json_error(error: ValueError | RecursionError) -> BadInput:
    if isinstance(error, RecursionError):
        return TooLarge(TOO_DEEP)
    cause = "a number is too long"
    if isinstance(error, json.JSONDecodeError):
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
    return BadInput(f"not valid JSON ({cause}); repair or remove it")


def _check_depth(value: Any) -> None:
    level = [value] if type(value) in _NESTED else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in _NESTED
        ]
        if not level:
            return
    raise TooLarge(TOO_DEEP)


def plain(value: Any, depth: int = 0) -> Any:
    """A copy made only of JSON's types, with valid Unicode and finite numbers."""
    if isinstance(value, str):
        return valid_unicode(value)
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if depth >= MAX_DEPTH:
        raise TooLarge(TOO_DEEP)
    depth += 1
    if isinstance(value, (dict, Mapping)):
        return {valid_unicode(str(key)): plain(child, depth) for key, child in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(child, depth) for child in value]
    if isinstance(value, (bytes, bytearray)):
        return value.decode(errors="replace")
    try:
        return plain(msgspec.to_builtins(value, enc_hook=_from_a_data_frame), depth)
    except TypeError:
        raise BadInput(f"holds a {type(value).__name__}; pass JSON values only") from None


def _from_a_data_frame(value: Any) -> Any:
    """The cells that pandas and numpy give."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError


def valid_unicode(text: str) -> str:
    if type(text) is str and text.isascii():
        return text
    try:
        return text.encode().decode()
    except UnicodeEncodeError:
        return SURROGATE.sub("\ufffd", text)


def embedded(value: Any) -> Any:
    """The object or array that a string spells, however often encoded; else the value itself."""
    if type(value) is not str:
        return value
    inner: Any = value
    while type(inner) is str and inner.lstrip()[:1] in ("{", "[", '"'):
        try:
            inner = parse_json(inner.encode())
        except BadInput:
            break
    return inner if type(inner) in _NESTED else value


def unquoted(value: Any) -> Any:
    """The text that a JSON string spells, however often encoded; else the value itself."""
    while type(value) is str and value[:1] == '"' == value[-1:]:
        try:
            value = valid_unicode(_decode(value))
        except ValueError:
            break
    return value


def as_text(value: Any) -> str:
    return value if type(value) is str else _encode(value).decode()
