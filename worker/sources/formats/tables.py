"""CSV and TSV, as spreadsheets save them."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from importlib.util import find_spec, module_from_spec
from itertools import compress, islice
from typing import Any, BinaryIO

from venire.core import SetupError
from venire.sources.columns import field_of
from venire.sources.items import Cells, Parsed, TooLarge, Unreadable
from venire.sources.parsing import MAX_RECORD_BYTES, NOT_UTF8, TOO_LARGE, valid_unicode

MAX_TITLE_LINES = 100
ROUNDED_ID = "its {!r} was saved as a number too long to keep its last digits; save ids as text"

_DELIMITERS = "\t;|,"
_DELIMITER = re.compile(f"[{_DELIMITERS}]")
_QUOTED = re.compile(r'"[^"]*"')
_BAD_QUOTE = 'a quoted cell is not closed properly; write a quote inside a cell as ""'


@cache
def _csv() -> Any:
    """A private copy of the parser, as its limit on a cell's size is set for a whole module."""
    spec = find_spec("_csv")
    assert spec
    assert spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2**31 - 1)  # `_Lines` limits the whole row
    return module


def read_table(
    stream: BinaryIO, name: str, head: str, is_column: Callable[[str], bool]
) -> Iterator[Parsed]:
    top = list(islice(io.StringIO(head, newline=None), MAX_TITLE_LINES))
    if not (header_line := max(top, key=partial(_line_score, is_column), default="")).strip():
        return
    delimiter = max(_DELIMITERS, key=_QUOTED.sub("", header_line).count)
    if delimiter not in header_line:
        delimiter = ","
    rows = _rows(_Lines(stream, top.index(header_line)), header_line, delimiter)
    number, header = next(rows)
    if isinstance(header, str):
        raise SetupError(f"{name}:{number}: {header}.")
    keys = distinct(header)
    for number, cells in rows:
        place = f"{name}:{number}"
        if isinstance(cells, str):
            yield Unreadable(place, cells)
        elif not any(map(str.strip, cells)) or cells == header:
            continue
        elif any(map(str.strip, cells[len(keys) :])):
            why = f"{len(cells)} cells under {len(keys)} headings"
            yield Unreadable(place, f"{why}; quote cells that hold {delimiter!r}")
        elif len(cells) == 1 < len(keys):
            yield Unreadable(
                place, f"one cell under {len(keys)} headings; remove it if it is no row"
            )
        elif not all(map(str.isascii, cells)) and any(valid_unicode(c) != c for c in cells):
            yield Unreadable(place, NOT_UTF8)
        else:
            yield place, Cells(compress(zip(keys, cells, strict=False), keys))


def holds_ids(key: str) -> bool:
    return field_of(key) in ("id", "case", "session", "trace_id")


def _line_score(is_column: Callable[[str], bool], line: str) -> tuple[int, int]:
    # A doubled quote is inside a cell, such as JSON that lists the names `id` and `date`.
    return header_score(is_column, (cell for cell in _DELIMITER.split(line) if '""' not in cell))


def header_score(is_column: Callable[[str], bool], cells: Iterable[str]) -> tuple[int, int]:
    """The header is the row with most known names, or else the first with several cells."""
    names = [name for cell in cells if (name := _heading(cell))]
    known = len({name for name in names if len(name) < 100 and is_column(name)})
    return known, 0 if known else min(len(names), 2)


def _heading(cell: str) -> str:
    return cell.strip().strip('\ufeff"').strip()


def distinct(names: list[str]) -> list[str]:
    """A repeated heading becomes `name#2`, so that neither column hides the other."""
    seen: Counter[str] = Counter()
    keys = []
    for name in map(_heading, names):
        seen[name] += 1
        keys.append(f"{name}#{seen[name]}" if name and seen[name] > 1 else name)
    return keys


def _rows(lines: "_Lines", header: str, delimiter: str) -> Iterator[tuple[int, list[str] | str]]:
    """Each row's first line number, with its cells or with what is wrong."""
    spaced = header.count(f"{delimiter} ") == header.count(delimiter) > 0
    start = partial(_csv().reader, lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)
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
        except _csv().Error:
            for at, line in enumerate(lines.taken, number):
                # The TSV standard has no quoting, so there a stray quote is only text.
                if delimiter == "\t" and line.count("\t") == header.count("\t"):
                    yield at, line.removesuffix("\n").split("\t")
                elif line.strip():
                    yield at, _BAD_QUOTE


class _Lines:
    """Feeds the CSV reader, and keeps the lines of the current row up to the size limit."""

    def __init__(self, stream: BinaryIO, titles: int) -> None:
        self._read = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape").readline
        self._before = 0
        self.taken = [self._read() for _ in range(titles)]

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
