"""From bytes to JSON values and table rows."""

import codecs
import gzip
import io
import os
import re
import shutil
import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO

from venire import progress
from venire.core import SetupError, require_files_extra
from venire.sources.formats.documents import read_documents
from venire.sources.formats.lines import read_lines
from venire.sources.formats.tables import read_table
from venire.sources.items import Parsed, Unreadable, damaged
from venire.sources.locations import (
    STDIN,
    BucketPath,
    folders_above,
    name_of,
    open_file,
    split_sheet,
)
from venire.sources.parsing import NOT_UTF8, parse_json

__all__ = ["name_of", "read_file"]

_HEAD_BYTES = 2**16
_DOWNLOAD_BYTES = 2**22  # each read of an object is a request
_PARQUET = re.compile(rb"PAR1(?:[\0-\x1f]|$)")
_ARROW_STREAM = b"\xff\xff\xff\xff"
_BINARY = re.compile(_PARQUET.pattern + rb"|ARROW1\0|\xff{4}|PK\x03\x04")
_REFUSED = {
    rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|(?:[^\0]\0){2}|(?:\0[^\0]){2}|[^\0]\0\0\0": NOT_UTF8,
    rb"(?s)PK\x03\x04.{26}(?:_journal/|header\.json|samples/)": (
        "an Inspect .eval log; run `inspect log convert FILE --to json --output-dir DIR`"
    ),
    rb"(?s)PK\x03\x04.{26}mimetypeapplication/vnd\.oasis": "an .ods workbook; save it as .xlsx",
    rb"\xd0\xcf\x11\xe0": "an .xls workbook, or one with a password; save it as a plain .xlsx",
    rb"PARE[\0-\x1f]|SQLite format 3\0": "a database or an encrypted table; export it as Parquet",
    rb"\x28\xb5\x2f\xfd|BZh\d1AY|\xfd7zXZ": "compressed, but not with gzip; unpack it first",
}
_ARRAY = re.compile(rb'\[\s*(?:[\[\]{"]|$)')
_DOCUMENT = re.compile(rb"\{\r?\n|.*\}\r\{")  # indented, or with no line feeds
# An object on a line of its own. In a table's cell, its quotes would be doubled.
_JSON_LINE = re.compile(rb'^\{ ?"[^"][^\r\n]*\}[ \t\r]*\n(?!\s*[\],}])', re.MULTILINE)


def read_file(
    path: str | Path,
    is_column: Callable[[str], bool],
    rows_path: str = "",
    parse_line: Callable[[bytes], object] = parse_json,
) -> Generator[Parsed, None, None]:
    """`is_column` tells a table's header from the titles above it.

    In a document too large to read whole, the list at `rows_path` is read an element at a time.
    """
    name = name_of(path)
    with ExitStack() as stack:
        try:
            file = sys.stdin.buffer if str(path) == STDIN else stack.enter_context(open_file(path))
        except OSError as error:
            raise SetupError(f"{name}: {error.strerror}; check the path and its rights.") from None
        is_remote = isinstance(path, BucketPath)
        size = 0 if is_remote else _size_of(file)
        reading = progress.task(f"Reading {Path(name).name}", size, progress.BYTES)
        task = stack.enter_context(reading)
        source = _Peekable(file, _DOWNLOAD_BYTES if is_remote else 0, task)
        if is_gzip := source.head.startswith(b"\x1f\x8b"):
            unpacked = gzip.GzipFile(fileobj=io.BufferedReader(source))
            packed, source = source, _Peekable(stack.enter_context(unpacked))
        stream = stack.enter_context(io.BufferedReader(source, 2**18))
        for signature, why in _REFUSED.items():
            if re.match(signature, source.head):
                raise SetupError(f"{name}: {why}.")
        if _BINARY.match(source.head):
            require_files_extra(name)
            # These formats need to seek. In a bucket, only Parquet does so in few requests.
            needs_download = is_remote and not _PARQUET.match(source.head)
            if is_gzip or needs_download or source.damaged or not file.seekable():
                shutil.copyfileobj(stream, file := stack.enter_context(TemporaryFile()))
            if source.damaged:
                yield damaged(name)
                return
            rows = _parse_binary(source.head, file, path, is_column)
            yield from progress.counting(task.name, rows, unit="rows")
            return
        if len(source.head) < 4 and name.lower().endswith((".parquet", ".xlsx")):
            yield damaged(name)
            return
        broken = None  # waits for the next row: if the file was cut, the last one broke there
        for row in _parse(source.head, stream, name, is_column, rows_path, parse_line):
            if broken:
                yield broken
            broken = row if source.damaged and isinstance(row, Unreadable) else None
            if not broken:
                yield row
        if source.damaged or (is_gzip and packed.damaged):
            yield damaged(name)


def _size_of(file: BinaryIO) -> int:
    """0 for a pipe."""
    try:
        return os.fstat(file.fileno()).st_size if file.seekable() else 0
    except OSError:
        return 0


def _parse_binary(
    head: bytes, file: BinaryIO, path: str | Path, is_column: Callable[[str], bool]
) -> Iterator[Parsed]:
    """The imports are slow, and need the extra."""
    if not _PARQUET.match(head):
        file.seek(0)
    if head.startswith(b"PK"):
        from venire.sources.formats.workbooks import read_workbook

        return read_workbook(file, name_of(path), split_sheet(path)[1], is_column)
    from venire.sources.formats.parquet import read_arrow, read_parquet

    name, folders = name_of(path), folders_above(path)
    if _PARQUET.match(head):
        return read_parquet(file, name, folders)
    return read_arrow(file, name, folders, is_stream=head.startswith(_ARROW_STREAM))


def _parse(
    head: bytes,
    stream: BinaryIO,
    name: str,
    is_column: Callable[[str], bool],
    rows_path: str,
    parse_line: Callable[[bytes], object],
) -> Iterator[Parsed]:
    """Goes by the content, as pipes have no name and `.json` files often hold JSON Lines."""
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    if suffix in (".pb", ".binpb") and head.startswith(b"\n"):  # the tag of its one field
        from venire.sources.formats.protobuf import read_protobuf  # slow to import

        return read_protobuf(stream, name)
    text = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if _ARRAY.match(text):
        return read_documents(stream, name, rows_path)
    if _JSON_LINE.search(text) or (suffix in (".jsonl", ".ndjson") and not _DOCUMENT.match(text)):
        return read_lines(stream, name, parse_line)
    if text.startswith(b"{") or suffix == ".json":
        return read_documents(stream, name, rows_path)
    try:
        sample = codecs.getincrementaldecoder("utf-8-sig")().decode(head)
    except UnicodeDecodeError:
        raise SetupError(f"{name}: {NOT_UTF8}.") from None
    return read_table(stream, name, sample, is_column)


class _Peekable(io.RawIOBase):
    """A stream whose head can be looked at before it is read. Damage ends it early."""

    def __init__(self, stream: Any, least: int = 0, task: progress.Task | None = None) -> None:
        self._task = task
        self._stream = stream
        self._least = least  # bytes to ask for at a time, after the head
        self.damaged = False
        self.head = b""
        # A slow pipe of JSON Lines need not fill the head: its first line says enough.
        while len(self.head) < _HEAD_BYTES and not _JSON_LINE.match(self.head):
            if not (more := self._read(_HEAD_BYTES)):
                break
            self.head += more
        self._unread = memoryview(self.head)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = len(buffer)
        unread = self._unread or memoryview(self._read(max(size, self._least)))
        data, self._unread = unread[:size], unread[size:]
        buffer[: len(data)] = data
        return len(data)

    def _read(self, size: int) -> bytes:
        try:
            data: bytes = b"" if self.damaged else self._stream.read1(size)
        except (OSError, EOFError, zlib.error, ValueError):  # a failed download closes itself
            self.damaged = True
            return b""
        if self._task:
            self._task.done += len(data)
        return data
