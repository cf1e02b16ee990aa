"""Reads the whole lines that a log file has gained, or the rows of a Parquet file."""

import gzip
import os
import zlib
from hashlib import sha256
from itertools import islice
from pathlib import Path

from venire.sources import MAX_RECORD_BYTES, BadInput, CutOff, Unreadable, parse_json
from venire.sources.formats import read_file
from venire.sources.gaps import unreadable_line
from venire.sources.items import Parsed
from venire.sources.parsing import TOO_LARGE
from venire.store.daemon.checkpoints import Checkpoint

LINGER_SECONDS = 60.0  # a writer may go on for a while with a file that has been renamed
UNREADABLE_FILE = (OSError, EOFError, zlib.error)
CHUNK_BYTES = 2**18
_MOST_LINES = 1000
_MOST_TABLE_ROWS = 256
_HASHED_BYTES = 4096
_BLANK = b" \t\r\n\0\x1a\xef\xbb\xbf"


def digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]


class Tail:
    """A file is known by its first line, since rotation changes its name and copies its bytes."""

    def __init__(self, path: Path, path_hash: str) -> None:
        self.name = path.name.encode(errors="replace").decode()
        self.is_gzipped = path.suffix == ".gz"
        self.number = 0  # among the files of a folder that begin with the same line
        self.look_alikes = 0  # how many of those are known to be no copies of it
        self._stream = gzip.GzipFile(path) if self.is_gzipped else path.open("rb", 2**16)
        self._path_hash = path_hash
        self._key: str | None = None
        self._bytes = self._lines = 0
        self._ending = b""
        self._size_at_empty_read: int | None = None
        self._starts: dict[str, tuple[int, bytes]] = {}  # of the lines last read

    def stat(self) -> os.stat_result:
        return os.fstat(self._stream.fileno())

    def key(self) -> str:
        if self._key is None or not self._bytes:
            self._seek(0)
            first = self._stream.read(_HASHED_BYTES).lstrip(_BLANK).partition(b"\n")[0]
            self._key = f"{self._path_hash}:{digest(first.rstrip())}"
        return f"{self._key}:{self.number}" if self.number else self._key

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.key(), self._bytes, self._lines, digest(self._ending))

    def origin(self, place: str) -> bytes:
        """Identifies a line of the last read by its offset and the bytes before it."""
        file = f"{self._path_hash}{self.look_alikes or ''}"
        return b"%s:%d:%s" % (file.encode(), *self._starts[place])

    def resume(self, checkpoint: Checkpoint) -> bool:
        """Go to the checkpoint, if it was made in this file."""
        ending = self._before(checkpoint.bytes)
        if fits := digest(ending) == checkpoint.ending:
            self._bytes, self._lines, self._ending = checkpoint.bytes, checkpoint.lines, ending
        return fits

    def is_intact(self) -> bool:
        """False once it has been truncated, even if it has since grown as long again."""
        return self._before(self._bytes) == self._ending

    def read(self, *, last: bool = False) -> tuple[list[Parsed], int] | None:
        """Some documents and their size. A half-written line waits, unless this is the `last`."""
        size = self.stat().st_size
        if size == self._size_at_empty_read and not last:
            return None
        rows: list[Parsed] = []
        self._starts = {}
        start = end = self._bytes
        lines, ending = self._lines, self._ending
        self._seek(start)
        while end - start < CHUNK_BYTES and len(rows) < _MOST_LINES:
            line = piece = self._stream.readline(MAX_RECORD_BYTES + 1)
            while len(line) > MAX_RECORD_BYTES and piece and not piece.endswith(b"\n"):
                piece = self._stream.readline(2**20)
            is_ended = piece.endswith(b"\n")
            place = f"{self.name}:{self._lines + 1}"
            row, self._starts[place] = _parse(line, place), (end, self._ending)
            # No part of an object parses, so one that does is whole without its line break.
            is_object = isinstance(row, tuple) and type(row[1]) is dict
            if not line or not (is_ended or is_object or last):
                break
            if row:
                rows.append(row)
            end = self._stream.tell()
            self._lines += is_ended
            self._ending = (self._ending + line[-_HASHED_BYTES:])[-_HASHED_BYTES:]
            if len(line) > MAX_RECORD_BYTES:
                self._ending = self._before(end)
        if not self.is_gzipped and self._before(start) != ending:  # truncated since it was checked
            self._lines, self._ending = lines, ending
            return None
        self._size_at_empty_read = size if end == start else None
        if end == start:
            return None
        self.key()
        self._bytes = end
        return rows, end - start

    def close(self) -> None:
        self._stream.close()

    def _before(self, position: int) -> bytes:
        size = min(position, _HASHED_BYTES)
        self._seek(position - size)
        return self._stream.read(size)

    def _seek(self, position: int) -> None:
        if not self.is_gzipped:
            self._stream.seek(0, os.SEEK_END)  # drops the buffer, which may be stale
        self._stream.seek(position)


class ParquetTail:
    """Such a file is written once. It is known by its name, its partition and its footer."""

    def __init__(self, path: Path, path_hash: str) -> None:
        with path.open("rb") as file:
            self._size = file.seek(0, os.SEEK_END)
            file.seek(max(self._size - _HASHED_BYTES, 0))
            footer = file.read()
        if not footer.endswith(b"PAR1"):
            raise EOFError
        self._name = os.fsencode("/".join([*(it for it in path.parts if "=" in it), path.name]))
        self._key = f"{path_hash}:{digest(self._name + footer)}"
        self._rows = read_file(path, lambda _: False)
        self._taken = self._to_skip = 0
        self._is_done = self._is_damaged = False

    def key(self) -> str:
        return self._key

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self._key, self._size * self._is_done, self._taken, "")

    def origin(self, place: str) -> bytes:
        return self._name + place.rpartition(":")[2].encode()

    def resume(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint:
            self._is_done = checkpoint.bytes > 0
            self._taken = self._to_skip = checkpoint.lines

    def read(self, *, last: bool = True) -> tuple[list[Parsed], int] | None:
        if self._is_damaged:
            raise EOFError
        if self._is_done:
            return None
        rows = [*islice(self._rows, self._to_skip, self._to_skip + _MOST_TABLE_ROWS)]
        if rows and isinstance(rows[-1], CutOff):  # it is tried again if the file changes
            rows.pop()
            self._is_damaged = True
        self._is_done = len(rows) < _MOST_TABLE_ROWS and not self._is_damaged
        self._taken += len(rows)
        self._to_skip = 0
        return rows, self._size

    def close(self) -> None:
        self._rows.close()


def _parse(line: bytes, place: str) -> Parsed | None:
    if len(line) > MAX_RECORD_BYTES:
        return Unreadable(place, TOO_LARGE)
    try:
        return place, parse_json(line.lstrip(b"\0"))  # truncation can leave a hole
    except BadInput as fault:
        return unreadable_line(place, fault, line) if line.strip(_BLANK) else None
