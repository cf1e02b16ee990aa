"""Hashes an input's rows as they were logged, so that a rerun is known under any mapping."""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeVar
from zlib import crc32

import msgspec

from venire.sources.items import Parsed
from venire.sources.undecoded import Undecoded

T = TypeVar("T")
Positions = tuple[int, int]  # of items: after the first, up to the second

VERDICTS = "venire_verdicts"  # a key of the rows that `outcomes --with-text` writes
FEW_ROWS = 10  # files this short may be equal by chance, as when each holds one canned error
_RESPELLED = frozenset((int, float, bool))
_encode = msgspec.msgpack.Encoder(enc_hook=str).encode


class _File:
    """A checksum and a size tell one user's files apart. SHA-256 slows reading by a third."""

    def __init__(self) -> None:
        # For each row: the checksum and size of the file up to there, and the items before it.
        self.checksums, self.sizes, self.starts = array("I"), array("Q"), array("I")
        self.checksum = self.size = 0

    def digest(self, rows: int) -> str:
        if not 0 < rows <= len(self.starts):
            return ""
        return f"{self.checksums[rows - 1]:08x}{self.sizes[rows - 1]:x}"

    def marks(self) -> str:
        """Checksums at steps of at most a sixteenth. They begin with those of a shorter copy."""
        if not (first := self.digest(FEW_ROWS)):
            return ""
        rows, marks = FEW_ROWS, [first, ":"]
        while (rows := rows + max(1, rows // 16)) <= len(self.starts):
            marks.append(f"{self.checksums[rows - 1] & 0xFFFF:04x}")
        return "".join(marks)


def _as_cell(value: object) -> object:
    """A table spells 12 and 12.0 alike, and cannot tell a null from an absent key."""
    if type(value) is float and value.is_integer():
        return str(int(value))
    return str(value).lower() if type(value) in _RESPELLED else value


def _spelled(row: object) -> bytes:
    """For a row with half an emoji or a huge number, which MessagePack cannot hold."""
    try:
        return ascii(row).encode()
    except (ValueError, RecursionError):  # no reader takes it either
        return b"?"


class RawRows:
    """Rows are hashed once parsed, so the format, compression and spacing do not matter."""

    def __init__(self) -> None:
        self.items = 0  # that have been made of the rows so far
        self.undecoded: Undecoded | None = Undecoded()  # None once it is known not to be needed
        self.is_picked = False  # a file's rows were chosen by their verdicts, and are no sample
        self._files: list[_File] = []
        self._starts: list[int] = []
        self._file: _File | None = None  # the one being read, once it has a row

    def add(self, row: object) -> None:
        if (file := self._file) is None:
            file = self._file = _File()
            self._files.append(file)
            self._starts.append(self.items)
            self.is_picked |= isinstance(row, dict) and VERDICTS in row
        try:
            if isinstance(row, dict) and not (
                all(values := row.values()) and _RESPELLED.isdisjoint(map(type, values))
            ):
                row = {key: _as_cell(it) for key, it in row.items() if it is not None and it != ""}
            data = _encode(row)
        except (TypeError, ValueError, OverflowError, RecursionError):
            data = _spelled(row)
        file.checksum = checksum = crc32(data, file.checksum)
        file.size = size = file.size + len(data)
        file.checksums.append(checksum)
        file.sizes.append(size)
        file.starts.append(self.items)

    def hashed(self, rows: Iterable[Parsed]) -> Iterator[Parsed]:
        """One file's rows. A broken one is left out: it may be a line that is being written."""
        self._file, add = None, self.add
        for row in rows:
            if type(row) is tuple:
                add(row[1])
            yield row

    def counted(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            self.items += 1
            yield item

    def file_of(self, position: int) -> int:
        """Items are numbered from 1."""
        return bisect_left(self._starts, position)

    def files(self) -> list[tuple[int, str, Positions]]:
        """Each one's number of rows, their digest, and its items."""
        sizes = [len(file.starts) for file in self._files]
        return [(n, self._files[i].digest(n), self._span(i, n)) for i, n in enumerate(sizes)]

    def marks(self) -> list[str]:
        return [file.marks() for file in self._files]

    def first_rows(self) -> list[str]:
        return [file.digest(1) for file in self._files]

    def locate(self, rows: int, digest: str) -> Positions | None:
        """The items of a file's first `rows`, if they have this digest."""
        found = (i for i, file in enumerate(self._files) if file.digest(rows) == digest)
        return next((self._span(index, rows) for index in found), None)

    def copied(self) -> list[Positions]:
        """The items that repeat an earlier file, where one of the two begins with the other."""
        spans, alike = [], defaultdict[str, list[_File]](list)
        for index, file in enumerate(self._files):
            if len(file.starts) >= FEW_ROWS:
                earlier = alike[file.digest(FEW_ROWS)]
                shared = [(min(len(it.starts), len(file.starts)), it) for it in earlier]
                if rows := [n for n, it in shared if it.digest(n) == file.digest(n)]:
                    spans.append(self._span(index, max(rows)))
                earlier.append(file)
        return spans

    def _span(self, index: int, rows: int) -> Positions:
        starts, later = self._files[index].starts, self._starts[index + 1 : index + 2]
        return starts[0], starts[rows] if rows < len(starts) else (later or [self.items])[0]
