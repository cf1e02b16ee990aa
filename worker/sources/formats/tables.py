"""CSV and TSV, as spreadsheets save them."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress, islice
from typing import BinaryIO, NamedTuple

from venire.sources.items import Cells, Parsed, TooLarge, Unreadable
from venire.sources.parsing import MAX_RECORD_BYTES, NOT_UTF8, TOO_LARGE, valid_unicode

_DELIMITERS = ",\t;|"
_SAMPLE_ROWS = 40
_BAD_QUOTE = 'a quoted cell is not closed properly; write a quote inside a cell as ""'


class _Header(NamedTuple):
    delimiter: str
    line: int  # the last one that it takes up
    spaced: bool  # every delimiter is followed by a space
    names: list[str]


def read_table(
    stream: BinaryIO, name: str, head: str, is_column: Callable[[str], bool]
) -> Iterator[Parsed]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    header = _find_header(head, is_column)
    if header is None:
        return
    keys = _distinct(header.names)
    lines = _Lines(stream)
    for number, cells in _rows(lines, header):
        place = f"{name}:{number}"
        if number <= header.line:
            continue
        if isinstance(cells, str):
            yield Unreadable(place, cells)
        elif not any(map(str.strip, cells)) or cells == header.names:
            continue
        elif any(map(str.strip, cells[len(keys) :])):
            why = f"{len(cells)} cells under {len(keys)} headings"
            yield Unreadable(place, f"{why}; quote cells that hold {header.delimiter!r}")
        elif len(cells) == 1 < len(keys):
            yield Unreadable(
                place, f"one cell under {len(keys)} headings; remove it if it is no row"
            )
        elif not all(map(str.isascii, cells)) and any(valid_unicode(c) != c for c in cells):
            yield Unreadable(place, NOT_UTF8)
        else:
            yield place, Cells(compress(zip(keys, cells, strict=False), keys))


def _find_header(head: str, is_column: Callable[[str], bool]) -> _Header | None:
    """The row with most known names, under any delimiter; else the first that looks like one."""
    best: tuple[tuple[int, ...], _Header] | None = None
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(head, newline=None), delimiter=delimiter)
        filled = ((reader.line_num, row) for row in reader if any(map(str.strip, row)))
        rows = list(islice(filled, _SAMPLE_ROWS))
        widths = Counter(len(row) for _, row in rows)
        for line, row in rows:
            names = [name for cell in row if (name := _heading(cell))]
            known = sum(len(name) < 100 and is_column(name) for name in names)
            score = (known, len(names) if known else len(names) > 1, widths[len(row)], -line)
            if best is None or score > best[0]:
                spaced = all(cell[:1] in " " for cell in row[1:]) and row[0] == row[0].strip()
                best = score, _Header(delimiter, line, spaced and len(names) > 1, row)
    return best[1] if best else None


def _heading(cell: str) -> str:
    return cell.strip().strip('\ufeff"').strip()


def _distinct(names: list[str]) -> list[str]:
    """A repeated heading becomes `name#2`, so that neither column hides the other."""
    seen: Counter[str] = Counter()
    keys = []
    for name in map(_heading, names):
        seen[name] += 1
        keys.append(f"{name}#{seen[name]}" if name and seen[name] > 1 else name)
    return keys


def _rows(lines: "_Lines", header: _Header) -> Iterator[tuple[int, list[str] | str]]:
    """Each row's first line number, with its cells or with what is wrong."""
    start = partial(
        csv.reader, lines, delimiter=header.delimiter, skipinitialspace=header.spaced, strict=True
    )
    reader = start()
    while True:
        number = lines.start_row()
        try:
            yield number, next(reader)
        except StopIteration:
            return
        except TooLarge:
            yield number, TOO_LARGE
            reader = start()
        except csv.Error:
            for at, line in enumerate(lines.taken, number):
                cells = line.removesuffix("\n").split("\t")
                # Many programs write TSV with no quoting, so a quote there is only a quote.
                unquoted = header.delimiter == "\t" and len(cells) == len(header.names)
                if line.strip():
                    yield at, cells if unquoted else _BAD_QUOTE


class _Lines:
    """Feeds the CSV reader, and keeps the lines of the current row up to the size limit."""

    def __init__(self, stream: BinaryIO) -> None:
        self._read = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape").readline
        self._before = 0
        self.taken: list[str] = []

    def start_row(self) -> int:
        self._before += len(self.taken)
        self.taken.clear()
        return self._before + 1

    def __iter__(self) -> Iterator[str]:
        read, taken, size = self._read, self.taken, 0
        while line := read(MAX_RECORD_BYTES + 1):
            size = size + len(line) if taken else len(line)
            taken.append(line)
            if size > MAX_RECORD_BYTES:
                self._skip_rest_of_row(line)
                raise TooLarge(TOO_LARGE)
            yield line

    def _skip_rest_of_row(self, line: str) -> None:
        quotes = sum(taken.count('"') for taken in self.taken)
        while line and (quotes % 2 or not line.endswith("\n")):
            self._before += line.endswith("\n")
            line = self._read(2**20)
            quotes += line.count('"')
