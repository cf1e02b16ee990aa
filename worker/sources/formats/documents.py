"""JSON arrays and documents, an element at a time.

The standard decoder does the parsing, because it takes NaN and half an emoji as loggers write them.
"""

import io
import re
from collections.abc import Iterator
from json import JSONDecodeError
from typing import Any, BinaryIO

from venire.sources.hints import map_hint
from venire.sources.items import BadInput, CutOff, Parsed, TooLarge, Unreadable
from venire.sources.parsing import LENIENT, MAX_RECORD_BYTES, TOO_LARGE, json_error, parse_json

# Keys under which an export or an API lists its records.
ENVELOPES = frozenset(
    (
        *("requests", "records", "rows", "data", "items", "results", "examples", "logs"),
        *("traces", "runs", "spans"),
    )
)
_STREAMED = ENVELOPES | {"resourceSpans", "resourceLogs", "batches", "observations"}
_STREAMED |= {"samples", "testCases", "conversationalTestCases", "events"}

_CHUNK = 2**18
_TOKEN = re.compile(r"[^\s,:\ufeff\x1a]")


def read_documents(stream: BinaryIO, name: str, rows_path: str = "") -> Iterator[Parsed]:
    window = _Window(stream, name)
    try:
        while opener := window.peek():
            if opener == "[":
                yield from _elements(window)
                continue
            try:
                yield window.take()
            except TooLarge:
                if opener != "{":
                    raise
                yield from _envelope(window, rows_path)
    except BadInput as error:
        yield CutOff(window.place(), f"{error}. The rest of the file was not read")


def _elements(window: "_Window") -> Iterator[Parsed]:
    window.at += 1
    while window.peek() != "]":
        yield window.take()
    window.at += 1


def _envelope(window: "_Window", rows_path: str) -> Iterator[Parsed]:
    """An object too large to be one record may still be an envelope around many."""
    place, has_rows = window.place(), False
    why = f"{TOO_LARGE}, or name its list of records with {map_hint(rows='PATH')}"
    try:
        for row in _members(window, rows_path):
            has_rows = True
            yield row
    except TooLarge:
        raise TooLarge(why) from None
    if not has_rows:
        yield Unreadable(place, why)


def _members(window: "_Window", rows_path: str) -> Iterator[Parsed]:
    step, _, rest = rows_path.partition(".")
    window.at += 1
    while window.peek() != "}":
        key, opener = str(window.decode()[0]), window.peek()
        if opener == "[" and (key == rows_path if rows_path else key in _STREAMED):
            for row in _elements(window):
                yield row if isinstance(row, Unreadable) else (row[0], {key: [row[1]]})
        elif opener == "{" and rest and key == step:
            for row in _members(window, rest):
                yield row if isinstance(row, Unreadable) else (row[0], {key: row[1]})
        else:
            window.decode()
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

    def take(self) -> Parsed:
        place = self.place()
        _, text = self.decode()
        try:
            return place, parse_json(text.encode(errors="surrogateescape"))
        except BadInput as error:
            return Unreadable(place, str(error))

    def decode(self) -> tuple[Any, str]:
        while True:
            held = len(self._text) - self.at
            try:
                value, end = LENIENT.raw_decode(self._text, self.at)
            except JSONDecodeError as error:
                # The value may go on past the window's end.
                if held > MAX_RECORD_BYTES:
                    raise TooLarge(f"not valid JSON, or {TOO_LARGE}") from None
                if not self._extend(min(max(held, _CHUNK), MAX_RECORD_BYTES + 1 - held)):
                    raise json_error(error) from None
            except (ValueError, RecursionError) as error:
                raise json_error(error) from None
            else:
                if end < len(self._text) or not self._extend(_CHUNK):  # so may a number
                    text, self.at = self._text[self.at : end], end
                    return value, text

    def _extend(self, size: int) -> bool:
        more = self._stream.read(size)
        if more:
            self.place()
            self._text = self._text[self.at :] + more
            self.at = self._counted = 0
        return bool(more)
