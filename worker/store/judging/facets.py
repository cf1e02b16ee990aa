"""Facets: the tool names and metadata values that an outcome keeps, to break figures down by."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING

import msgspec

from venire.judges import Record
from venire.judges.sections import as_text
from venire.judges.templates import METADATA
from venire.plan import tools_called
from venire.redaction import Redaction
from venire.store.db.database import Database
from venire.store.db.text import as_json
from venire.store.judging.redaction_key import ensure_key

if TYPE_CHECKING:
    from venire.redaction.redactor import Redactor

Facets = dict[str, list[str]]  # under `TOOL`, and under `metadata.KEY`

TOOL = "tool"
MOST_KEYS = 32
MOST_VALUES = 8  # of a list
MOST_TOOLS = 32
LONGEST = 80  # characters. A longer text is left out, since a cut one could slip by the redactor

# The redactor goes by a value's form, and these have none.
_PRIVATE = re.compile(
    r"passw|secret|credential|authorization|cookie|street|address|birth|(?:api.?key|token)$"
    r"|(?:user|first|last|full|given|family|sur|customer|display).?name|^name$",
    re.IGNORECASE,
)
_decode = msgspec.json.Decoder(Facets).decode


def facets_of(record: Record) -> Facets | None:
    """Not yet redacted."""
    if not (record.metadata or record.messages or record.tool_calls or record.steps):
        return None
    named = ((name, value) for key, value in record.metadata.items() if (name := _name(key)))
    short = ((name, texts) for name, value in named if (texts := _texts(value)))
    facets = dict(islice(short, MOST_KEYS))
    if tools := _short(tools_called(record), MOST_TOOLS):
        facets[TOOL] = tools
    return facets or None


def facets_from(column: str | None) -> Facets:
    return _decode(column) if column else {}


def visible_facets(db: Database) -> str:
    """The column as SQL, without what has expired but is not yet erased."""
    return f"CASE WHEN judged_at >= {max(db.text_since, 0.0)!r} THEN facets END"


def as_columns(db: Database, facets: Sequence[Facets | None]) -> list[str | None]:
    """What may be stored of each, whether `evals.redact` is set or not."""
    redact = Redacting(lambda: ensure_key(db))
    return [as_json(redact(each)) if each else None for each in facets]


class Redacting:
    """Replaces every kind of personal data. It asks for the key only if it finds some."""

    def __init__(self, get_key: Callable[[], bytes]) -> None:
        self._get_key = get_key
        self._key = b""

    def __call__(self, facets: Facets) -> Facets:
        if all(_is_clean(name, text) for name, texts in facets.items() for text in texts):
            return facets
        self._key = self._key or self._get_key()
        return _redactor(self._key).data(facets)


@lru_cache(4096)  # few values recur in many rows
def _is_clean(name: str, text: str) -> bool:
    pair = {name: text}
    return _redactor(b"").data(pair) is pair


@lru_cache(8)
def _redactor(key: bytes) -> "Redactor":
    from venire.redaction.redactor import Redactor  # compiling its patterns takes a while

    return Redactor(Redaction(), key)


@lru_cache(1024)
def _name(key: object) -> str | None:
    text = str(key)
    is_kept = len(text) <= LONGEST and text.isprintable() and not _PRIVATE.search(text)
    return METADATA + text if is_kept else None


def _texts(value: object) -> list[str]:
    """Spelled as `where` matches them."""
    values = value[:MOST_VALUES] if isinstance(value, list | tuple) else [value]
    return _short(
        [as_text(it) for it in values if type(it) in (str, int, float, bool)], MOST_VALUES
    )


def _short(texts: Iterable[str], most: int) -> list[str]:
    return [it for it in dict.fromkeys(texts) if 0 < len(it) <= LONGEST and it.isprintable()][:most]
