"""Hashes an input's rows as they were logged, so that a rerun is known under any mapping."""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import TypeVar

import msgspec

from venire.sources.items import Parsed

T = TypeVar("T")
Span = tuple[int, int]  # of items: after the first, up to the second

_DIGEST = 8  # bytes
_FEW_ROWS = 10  # files this short may be equal by chance, as when each holds one canned error
_encode = msgspec.json.Encoder(enc_hook=str).encode


class _File:
    def __init__(self) -> None:
        self.hash = sha256()
        self.digests = bytearray()  # for each row, that of the file up to there
        self.starts = array("I")  # for each row, the items that came before it

    def digest(self, rows: int) -> str:
        return self.digests[(rows - 1) * _DIGEST : rows * _DIGEST].hex()


class RawRows:
    """Rows are hashed once parsed, so compression, spacing and line endings do not matter."""

    def __init__(self) -> None:
        self.items = 0  # that have been made of the rows so far
        self._files: list[_File] = []
        self._starts: list[int] = []
        self._is_new_file = True

    def add(self, row: object) -> None:
        if self._is_new_file:
            self._is_new_file = False
            self._files.append(_File())
            self._starts.append(self.items)
        file = self._files[-1]
        try:
            file.hash.update(_encode(row))
        except UnicodeEncodeError:
            file.hash.update(ascii(row).encode())
        except (TypeError, ValueError, OverflowError, RecursionError):  # no reader takes it either
            file.hash.update(b"?")
        file.digests += file.hash.digest()[:_DIGEST]
        file.starts.append(self.items)

    def hashed(self, rows: Iterable[Parsed]) -> Iterator[Parsed]:
        """One file's rows. A broken one is left out: it may be a line that is being written."""
        self._is_new_file = True
        for row in rows:
            if isinstance(row, tuple):
                self.add(row[1])
            yield row

    def counted(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            self.items += 1
            yield item

    def file_of(self, position: int) -> int:
        """Items are numbered from 1."""
        return bisect_left(self._starts, position)

    def files(self) -> list[tuple[int, str, Span]]:
        """Each one's number of rows, their digest, and its items."""
        sizes = [len(file.starts) for file in self._files]
        return [(n, self._files[i].digest(n), self._span(i, n)) for i, n in enumerate(sizes)]

    def first_rows(self) -> list[str]:
        return [file.digest(1) for file in self._files]

    def locate(self, rows: int, digest: str) -> Span | None:
        """The items of a file's first `rows`, if they have this digest."""
        found = (i for i, file in enumerate(self._files) if file.digest(rows) == digest)
        return next((self._span(index, rows) for index in found), None)

    def copied(self) -> list[Span]:
        """The items that repeat an earlier file, where one of the two begins with the other."""
        spans, alike = [], defaultdict[str, list[_File]](list)
        for index, file in enumerate(self._files):
            if len(file.starts) >= _FEW_ROWS:
                earlier = alike[file.digest(_FEW_ROWS)]
                shared = [(min(len(it.starts), len(file.starts)), it) for it in earlier]
                if rows := [n for n, it in shared if it.digest(n) == file.digest(n)]:
                    spans.append(self._span(index, max(rows)))
                earlier.append(file)
        return spans

    def _span(self, index: int, rows: int) -> Span:
        starts, later = self._files[index].starts, self._starts[index + 1 : index + 2]
        return starts[0], starts[rows] if rows < len(starts) else (later or [self.items])[0]
