"""JSON arrays and documents, an element at a time.

The standard decoder does the parsing, because it takes NaN and half an emoji as loggers write them.
"""

import io
import re
from collections.abc import Iterator
from json import JSONDecodeError
from typing import Any, BinaryIO

from venire.sources.items import BadInput, Parsed, TooLarge, Unreadable
from venire.sources.parsing import LENIENT, MAX_RECORD_BYTES, TOO_LARGE, json_fault, parse_json

# Keys under which an export or an API lists its records.
ENVELOPES = frozenset(
    ("requests", "records", "rows", "data", "items", "results", "examples", "logs", "traces")
)
_STREAMED = ENVELOPES | {"resourceSpans", "resourceLogs", "batches", "observations"}

_CHUNK = 2**18
_TOKEN = re.compile(r"[^\s,:\ufeff\x1a]")
_TOP_LEVEL_LINE = re.compile(r"\n(?=[\[{])")
# How an element opens: its indentation if it has any, else its first key.
_OPENING = re.compile(r'\{(?:\n[ \t]{0,40}"| ?"\w{1,40}")')
_MAX_FAULTS_IN_A_ROW = 100


def read_documents(stream: BinaryIO, name: str) -> Iterator[Parsed]:
    window = _Window(stream, name)
    while opener := window.peek():
        in_array = opener == "["
        try:
            if in_array:
                yield from _elements(window)
                continue
            try:
                yield window.take()
            except TooLarge as fault:
                if opener != "{" or str(fault) != TOO_LARGE:
                    raise
                yield from _members(window)
        except BadInput as fault:
            lost = "; the rest of this array was not read" if in_array else ""
            yield Unreadable(window.place(), f"{fault}{lost}")
            window.skip_to(_TOP_LEVEL_LINE)


def _elements(window: "_Window") -> Iterator[Parsed]:
    window.at += 1
    faults = 0
    while window.peek() != "]":
        try:
            yield window.take()
            faults = 0
        except BadInput as fault:
            faults += 1
            if faults > _MAX_FAULTS_IN_A_ROW:
                raise
            yield Unreadable(window.place(), str(fault))
            if not window.skip_to(re.compile(rf",\s*(?={re.escape(window.opening())})")):
                return
    window.at += 1


def _members(window: "_Window") -> Iterator[Parsed]:
    """An object too large to be one record may still be an envelope around many."""
    window.at += 1
    found = False
    while window.peek() != "}":
        key, _ = window.decode()
        if window.peek() == "[" and type(key) is str and key in _STREAMED:
            found = True
            for row in _elements(window):
                yield row if isinstance(row, Unreadable) else (row[0], {key: [row[1]]})
        else:
            window.decode()
    if not found:
        raise TooLarge(TOO_LARGE)
    window.at += 1


class _Window:
    """The part of the text that is being read: at most one record's limit, and a chunk."""

    def __init__(self, stream: BinaryIO, name: str) -> None:
        self._stream = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape")
        self._name = name
        self._text = ""
        self._line = 1
        self._counted = 0
        self.at = 0

    def place(self) -> str:
        self._line += self._text.count("\n", self._counted, self.at)
        self._counted = self.at
        return f"{self._name}:{self._line}"

    def peek(self) -> str:
        """Moves to the next value or bracket. Empty at the end."""
        while (token := _TOKEN.search(self._text, self.at)) is None:
            self.at = len(self._text)
            if not self._extend(_CHUNK):
                return ""
        self.at = token.start()
        return token[0]

    def opening(self) -> str:
        match = _OPENING.match(self._text, self.at)
        return match[0] if match else "{"

    def skip_to(self, pattern: re.Pattern[str]) -> bool:
        while (match := pattern.search(self._text, self.at)) is None:
            self.at = max(self.at, len(self._text) - 200)
            if not self._extend(_CHUNK):
                self.at = len(self._text)
                return False
        self.at = match.end()
        return True

    def take(self) -> Parsed:
        place = self.place()
        _, text = self.decode()
        try:
            return place, parse_json(text.encode(errors="surrogateescape"))
        except BadInput as fault:
            return Unreadable(place, str(fault))

    def decode(self) -> tuple[Any, str]:
        while True:
            held = len(self._text) - self.at
            try:
                value, end = LENIENT.raw_decode(self._text, self.at)
            except JSONDecodeError as error:
                # Only a value that runs into the window's end can be cured by more text.
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if cut and held > MAX_RECORD_BYTES:
                    raise TooLarge(TOO_LARGE) from None
                more = min(max(held, _CHUNK), MAX_RECORD_BYTES + 1 - held)
                if not (cut and self._extend(more)):
                    raise json_fault(error) from None
            except (ValueError, RecursionError) as error:
                raise json_fault(error) from None
            else:
                text, self.at = self._text[self.at : end], end
                return value, text

    def _extend(self, size: int) -> bool:
        more = self._stream.read(size)
        if more:
            self.place()
            self._text = self._text[self.at :] + more
            self.at = self._counted = 0
        return bool(more)
