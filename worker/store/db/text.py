"""Makes any text storable. One odd row must not fail the commit that it shares with others."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256

import msgspec

# Five of these fit in one entry of a PostgreSQL index, which holds 2,704 bytes.
LONGEST_KEY = 500

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_encode = msgspec.json.Encoder().encode
_decode_tags = msgspec.json.Decoder(tuple[str, ...]).decode


def as_key(text: str) -> str:
    """A user's text, made fit for an indexed column. Different texts stay different."""
    if len(text) <= LONGEST_KEY // 4 and text.isprintable():
        return text
    raw = text.encode(errors="surrogatepass")
    if len(raw) <= LONGEST_KEY and not _UNSTORABLE.search(text):
        return text
    return f"{_storable(text[:100])}~{sha256(raw).hexdigest()[:32]}"


def as_json(value: object) -> str:
    try:
        return _encode(value).decode()
    except UnicodeEncodeError:
        return _storable(json.dumps(msgspec.to_builtins(value), ensure_ascii=False))


@lru_cache(1024)  # few lists recur in many rows
def tags_from(column: str | None) -> tuple[str, ...]:
    return _decode_tags(column) if column else ()


def storable_values(values: Sequence[object]) -> list[object]:
    return [_storable(value) if isinstance(value, str) else value for value in values]


def _storable(text: str) -> str:
    return _UNSTORABLE.sub("\ufffd", text)
