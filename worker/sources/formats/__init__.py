"""From bytes to JSON values and table rows."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

from venire.core import SetupError
from venire.sources.formats.documents import read_documents
from venire.sources.formats.lines import read_lines
from venire.sources.formats.tables import read_table
from venire.sources.items import CutOff, Parsed, Unreadable
from venire.sources.parsing import NOT_UTF8

STDIN = "-"

_HEAD_BYTES = 2**16
_EXPORT_IT = "export it as JSON Lines or as CSV in UTF-8"
_REFUSED = {
    rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|(?:[^\0]\0){2}|(?:\0[^\0]){2}|[^\0]\0\0\0": NOT_UTF8,
    rb"(?s)PK\x03\x04.{26}(?:_journal/|header\.json|samples/)": (
        "an Inspect .eval log; run `inspect log convert FILE --to json --output-dir DIR`"
    ),
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": f"a workbook or a zip archive; {_EXPORT_IT}",
    rb"PAR1[\0-\x1f]|SQLite format 3\0|ARROW1\0": f"a binary table; {_EXPORT_IT}",
    rb"\x28\xb5\x2f\xfd|BZh\d1AY|\xfd7zXZ": "compressed, but not with gzip; unpack it first",
}
_ARRAY = re.compile(rb'\[\s*(?:[\[\]{"]|$)')
_DOCUMENT = re.compile(rb"\{\r?\n|.*\}\r\{")  # indented, or with no line feeds
# An object on a line of its own. In a table's cell, its quotes would be doubled.
_JSON_LINE = re.compile(rb'^\{ ?"[^"][^\r\n]*\}[ \t\r]*\n(?!\s*[\],}])', re.MULTILINE)


def name_of(path: str | Path) -> str:
    return "stdin" if str(path) == STDIN else str(path).encode(errors="replace").decode()


def read_file(
    path: str | Path, is_column: Callable[[str], bool], rows_path: str = ""
) -> Generator[Parsed, None, None]:
    """`is_column` tells a table's header from the titles above it.

    In a document too large to read whole, the list at `rows_path` is read an element at a time.
    """
    name = name_of(path)
    with ExitStack() as stack:
        try:
            source = _open(path, stack)
        except OSError as error:
            raise SetupError(f"{name}: {error.strerror}; check the path and its rights.") from None
        stream = stack.enter_context(io.BufferedReader(source, 2**18))
        broken = None  # waits for the next row: if the file was cut, the last one broke there
        for row in _parse(source.head, stream, name, is_column, rows_path):
            if broken:
                yield broken
            broken = row if source.damaged and isinstance(row, Unreadable) else None
            if not broken:
                yield row
        if source.damaged:
            why = "the file is cut off or damaged from here on; copy or compress it again"
            yield CutOff(f"{name}:end", why)


def _open(path: str | Path, stack: ExitStack) -> "_Peekable":
    if str(path) == STDIN:
        source = _Peekable(sys.stdin.buffer)
    else:
        source = _Peekable(stack.enter_context(Path(path).open("rb")))  # noqa: SIM115
    if source.head.startswith(b"\x1f\x8b"):
        source = _Peekable(stack.enter_context(gzip.GzipFile(fileobj=io.BufferedReader(source))))
    return source


def _parse(
    head: bytes, stream: BinaryIO, name: str, is_column: Callable[[str], bool], rows_path: str
) -> Iterator[Parsed]:
    """Goes by the content, as pipes have no name and `.json` files often hold JSON Lines."""
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    if suffix in (".pb", ".binpb") and head.startswith(b"\n"):  # the tag of its one field
        from venire.sources.formats.protobuf import read_protobuf  # slow to import

        return read_protobuf(stream, name)
    for signature, why in _REFUSED.items():
        if re.match(signature, head):
            raise SetupError(f"{name}: {why}.")
    text = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if _ARRAY.match(text):
        return read_documents(stream, name, rows_path)
    if _JSON_LINE.search(text) or (suffix in (".jsonl", ".ndjson") and not _DOCUMENT.match(text)):
        return read_lines(stream, name)
    if text.startswith(b"{") or suffix == ".json":
        return read_documents(stream, name, rows_path)
    try:
        sample = codecs.getincrementaldecoder("utf-8-sig")().decode(head)
    except UnicodeDecodeError:
        raise SetupError(f"{name}: {NOT_UTF8}.") from None
    return read_table(stream, name, sample, is_column)


class _Peekable(io.RawIOBase):
    """A stream whose head can be looked at before it is read. Damage ends it early."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.damaged = False
        self.head = b""
        # A slow pipe of JSON Lines need not fill the head: its first line says enough.
        while len(self.head) < _HEAD_BYTES and not _JSON_LINE.match(self.head):
            if not (more := self._read(_HEAD_BYTES)):
                break
            self.head += more
        self._unread = self.head

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = len(buffer)
        data, self._unread = self._unread[:size] or self._read(size), self._unread[size:]
        buffer[: len(data)] = data
        return len(data)

    def _read(self, size: int) -> bytes:
        try:
            return b"" if self.damaged else self._stream.read1(size)
        except (OSError, EOFError, zlib.error):
            self.damaged = True
            return b""
