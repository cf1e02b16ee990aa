"""Redacts texts and whole records."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from hashlib import blake2b
from typing import Any, Literal, TypeVar, get_origin

import msgspec
from msgspec.structs import replace

from venire.judges import Record
from venire.judges.checks.base import Check
from venire.judges.record import Original
from venire.redaction.detector import detect
from venire.redaction.numbers import Span
from venire.redaction.rules import PLACEHOLDER, Redaction, compile_pattern

T = TypeVar("T")
_Found = dict[tuple[str, str], list[Span]]  # by text and label

_LETTERS = str.maketrans("0123456789abcdef", "abcdefghijklmnop")  # digits would look like a number
_KEPT_FIELDS = ("id", "case", "session", "refused", "original")
_KEPT_ENDINGS = ("_id", "_ids", "_hash")
_LABEL_CHARS = 40
_REASON_CHARS = 8000  # more than a stored reason holds


class Redactor:
    """A placeholder is a keyed hash of its value.

    So all who share the key give a value the same one, and nobody else can test a guess.
    """

    def __init__(self, rules: Redaction, key: bytes) -> None:
        self._kinds = rules.kinds
        self._patterns = [(name, compile_pattern(it)) for name, it in rules.patterns.items()]
        self._hash = blake2b(key=key, digest_size=4)

    def text(self, text: str) -> str:
        """Redacting it again changes nothing."""
        spans = self._find(text)
        return self._replace(text, spans, _kinds_by_value(spans)) if spans else text

    def data(self, value: T) -> T:
        """Any JSON value or struct. It is the same object if it holds nothing to redact."""
        return self._redact(value)[0]

    def record(self, record: Record, checks: Iterable[Check] = (), force: bool = False) -> Record:
        """A redacted copy carries the true text's hash, and what `checks` said of that text.

        Other checks refuse it. A record with nothing to redact is left as it is, unless `force`.
        """
        redacted, found, known = self._redact(record)
        if record.original or not (known or force):
            return redacted
        results = {it.key: it.run(record, partial(self._mask, found, known)) for it in checks}
        return replace(redacted, original=Original(record.content_hash(), results))

    def _redact(self, value: T) -> tuple[T, _Found, dict[str, str]]:
        found: _Found = {}

        def scan(text: str, label: str) -> str:
            if (text, label) not in found:
                found[text, label] = self._find(text, label)
            return text

        _map_text(value, scan)
        # A number that the prompt calls a phone is one in the response too.
        if known := _kinds_by_value(span for spans in found.values() for span in spans):
            value = _map_text(value, lambda *at: self._replace(at[0], found[at], known))
        return value, found, known

    def _mask(self, found: _Found, known: dict[str, str], reason: str) -> str:
        """Redacts a check's reason, where a value may have lost the context that gave it away."""
        spans = self._find(reason)
        reason = self._replace(reason, spans, _kinds_by_value(spans) | known)[:_REASON_CHARS]
        for (text, _), spans in found.items():
            for start, end, kind, value in spans:
                if kind and text[start:end] in reason:
                    placeholder = self._placeholder(kind, value)
                    reason = reason.replace(text[start:end], placeholder)[:_REASON_CHARS]
        return reason

    def _find(self, text: str, label: str = "") -> list[Span]:
        """`label` is the key that the text stands under, which may say what it is."""
        if "[REDACTED_" not in text:
            return self._find_in_plain(text, label)
        spans, start = [], 0
        for part in PLACEHOLDER.split(text):
            if not PLACEHOLDER.fullmatch(part):
                spans += _shifted(self._find_in_plain(part, "" if start else label), start)
            start += len(part)
        return spans

    def _find_in_plain(self, text: str, label: str) -> list[Span]:
        spans = _shifted(detect(f"{label}: {text}"), -len(label) - 2) if label else detect(text)
        if spans:
            spans = [span for span in spans if span.kind is None or span.kind in self._kinds]
        for name, pattern in self._patterns:
            spans += [Span(*it.span(), name, it[0]) for it in pattern.finditer(text) if it[0]]
        return spans

    def _replace(self, text: str, spans: list[Span], known: dict[str, str]) -> str:
        parts: list[str] = []
        done = 0
        if len(spans) > 1:
            spans = sorted(spans, key=lambda span: (span.start, -span.end, span.kind is None))
        for start, end, _, value in spans:
            if end > done and (kind := known.get(value)):
                parts += text[done:start], self._placeholder(kind, value)
                done = end
        return "".join(parts) + text[done:] if parts else text

    def _placeholder(self, kind: str, value: str) -> str:
        digest = self._hash.copy()
        digest.update(value.encode(errors="replace"))
        return f"[REDACTED_{kind.upper()}_{digest.hexdigest().translate(_LETTERS)}]"


def _shifted(spans: list[Span], by: int) -> list[Span]:
    return [Span(it.start + by, it.end + by, *it[2:]) for it in spans if it.start + by >= 0]


def _kinds_by_value(spans: Iterable[Span]) -> dict[str, str]:
    return {span.value: span.kind for span in spans if span.kind}


def _map_text(value: Any, change: Callable[[str, str], str], label: str = "") -> Any:
    """Apply `change` to every text, key and long number in a value, with the key above it."""
    if not value:
        return value
    if isinstance(value, str):
        return change(value, label)
    if isinstance(value, msgspec.Struct):
        changed = {}
        for name in _text_fields(type(value)):
            if (old := getattr(value, name)) and (new := _map_text(old, change)) is not old:
                changed[name] = new
        return replace(value, **changed) if changed else value
    if isinstance(value, list | tuple):
        items = [_map_text(item, change, label) for item in value]
        return getattr(value, "_make", type(value))(items)
    if isinstance(value, dict):
        mapped: dict[Any, Any] = {}
        for key, item in value.items():
            name = _map_text(key, change)
            while name in mapped:  # two spellings of one value
                name = f"{name}'"
            mapped[name] = _map_text(item, change, f"{label} {key}"[-_LABEL_CHARS:])
        return mapped
    if isinstance(value, int | float) and 10**5 <= value < 10**19 and value == int(value):
        digits = str(int(value))
        return value if (text := change(digits, label)) == digits else text
    return value


@cache
def _text_fields(struct: type[msgspec.Struct]) -> list[str]:
    """All but ids, which labels and traces refer to, and fixed words such as a turn's role."""
    return [
        field.name
        for field in msgspec.structs.fields(struct)
        if field.name not in _KEPT_FIELDS
        and not field.name.endswith(_KEPT_ENDINGS)
        and get_origin(field.type) is not Literal
    ]
