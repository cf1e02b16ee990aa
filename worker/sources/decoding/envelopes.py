"""What requests and responses both come wrapped in: strings, HTTP messages and copies."""

import re
from collections.abc import Callable
from typing import Any

from venire.sources.decoding.parts import Copies, Decoded
from venire.sources.decoding.text import TRUNCATED, is_prose, is_repr
from venire.sources.literals import python_value, structure_in
from venire.sources.parsing import LENIENT, as_text

_OPENING = re.compile(r"""["\[\s]*\{\s*\\*["']|\w+\(id=""")
# Pieces of messages and bodies, however they are quoted. A model's own JSON has none of them.
_SIGNS = (
    r"role\W{3,7}(?:system|developer|user|assistant|model|tool)\W{3,7}(?:content|parts|tool_)",
    r"choices\W{4,12}(?:index|message|finish_reason|delta)\W",
    r"candidates\W{4,12}content\W",
    r"(?:part_kind|toolCallId|functionCall|reasoningContent)\W",
    r"type\W{3,7}(?:output_text|summary_text)\W",
    r"(?:chatcmpl-|msg_01\w{16}|(?:resp|msg|rs|fc)_[0-9a-f]{16})",
)
_SIGN = re.compile(f"[\"'](?:{'|'.join(_SIGNS)})")
_FIRST_KEY = re.compile(
    r"\W{2,6}(?:messages|contents|generations)\W{2,6}\[\W{0,6}\{|\W?\[\{\W{1,2}(?:content|parts)\W"
)


def holds_a_body(value: Any) -> bool:
    """Whether there are messages or a provider's body somewhere in this."""
    return _SIGN.search(as_text(value)) is not None


def first_whole(value: Any, decode: Callable[[Any], Decoded], *, needs_chat: bool) -> Decoded:
    if type(value) is not Copies:
        return Decoded() if value is None else decode(value)
    best = None
    for copy in value:
        if copy is not None:
            decoded = decode(copy)
            may_stand_in = decoded.messages and (decoded.is_chat or not needs_chat)
            if decoded.defect is None and (best is None or may_stand_in):
                return decoded
            best = best or decoded
    return best or Decoded()


def structure(value: Any) -> Any:
    """What a string encodes, or else the string. A structure that stops short is a Cut."""
    if type(value) is not str or is_prose(value):
        return value
    inner = python_value(value) if is_repr(value) else structure_in(value)
    if type(inner) is str and _is_cut(inner.strip()):
        return TRUNCATED
    return inner


def _is_cut(text: str) -> bool:
    if not (_OPENING.match(text) and (_FIRST_KEY.match(text) or holds_a_body(text))):
        return False
    try:
        # A whole value with more after it is someone's own text.
        return type(LENIENT.raw_decode(text)[0]) is str
    except (ValueError, RecursionError):
        return True


def http_body(value: Any) -> Any:
    if type(value) is not dict or "body" not in value:
        return value
    body = structure(value["body"])
    is_http = not value.keys().isdisjoint(("status_code", "statusCode", "headers"))
    return body if (type(body) is dict and body) or (is_http and body) else value
