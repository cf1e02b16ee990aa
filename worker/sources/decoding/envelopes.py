"""What requests and responses both come wrapped in: strings, HTTP messages and copies."""

import re
from collections.abc import Callable
from typing import Any

from venire.sources.decoding.parts import Copies, Decoded
from venire.sources.decoding.text import TRUNCATED, is_prose, is_repr
from venire.sources.literals import python_value, structure_in
from venire.sources.parsing import LENIENT

_OPENING = re.compile(r"""["\[\s]*\{\s*\\*["']|\w+\(id=""")
# How messages and bodies begin, for telling one that was cut from a model's own broken JSON.
_STRUCTURE = re.compile(
    r"""["']role\W{3,7}(?:system|developer|user|assistant|model|tool)\W{3,7}(?:content|parts|tool_)"""
    r"""|^\W{2,6}(?:messages|contents|generations)\W{2,6}\[\W{0,6}[{]|^\W?\[\{\W{1,2}(?:content|parts)\W"""
    r"""|\Wid\W{2,7}(?:chatcmpl-|msg_|resp_)|["']candidates\W{4,12}content\W"""
    r"""|["']choices\W{4,12}(?:index|message|finish_reason|delta)\W"""
)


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
    if not (_OPENING.match(text) and _STRUCTURE.search(text[:2000])):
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
