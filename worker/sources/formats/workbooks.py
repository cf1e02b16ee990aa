"""One sheet of an .xlsx workbook, with its cells as text."""

import re
import warnings
import zlib
from collections.abc import Callable, Iterator
from datetime import date, time
from functools import cached_property, partial
from itertools import compress, islice
from typing import Any, BinaryIO, NamedTuple
from zipfile import BadZipFile, ZipFile

from openpyxl import load_workbook
from openpyxl.utils import range_boundaries
from openpyxl.utils.escape import unescape

from venire.core import SetupError
from venire.sources.decoding.text import LOST_CELL_END, LOST_FORMULA
from venire.sources.formats.tables import (
    MAX_TITLE_LINES,
    ROUNDED_ID,
    distinct,
    header_score,
    holds_ids,
)
from venire.sources.items import Cells, Parsed, Unreadable, damaged
from venire.sources.parsing import SURROGATE
from venire.sources.values import listing

_LONGEST_CELL = 32_767
_EXACT_NUMBERS = 10**15  # Excel keeps 15 digits
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_NOT_CALCULATED = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
_LAST_ROW = 1_048_576
# SyntaxError is what either XML parser raises, and RuntimeError is zipfile's for a wrong flag.
_DAMAGE = (
    *(BadZipFile, zlib.error, OSError, EOFError, RuntimeError),
    *(SyntaxError, LookupError, ValueError, TypeError, OverflowError),
)


class _Header(NamedTuple):
    score: tuple[int, int]
    number: int  # of its row
    names: list[str]


def read_workbook(
    file: BinaryIO, name: str, title: str, is_column: Callable[[str], bool]
) -> Iterator[Parsed]:
    """`title` names the sheet. It may be empty if only one holds a table."""
    # They are about styles and extensions, which would matter only to saving it again.
    warnings.filterwarnings("ignore", module="openpyxl")
    try:
        book = _Workbook(file, name)
        title = title or book.only_table(is_column)
        if title not in book.sheets:
            raise SetupError(f"{name}: no such sheet. Its sheets are {listing(book.sheets)}.")
        yield from book.rows(title, book.header(title, is_column))
    except _DAMAGE:
        yield damaged(name)


class _Workbook:
    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name
        with ZipFile(file) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                raise SetupError(f"{name}: no .xlsx workbook; unpack it, or save it as one.")
            self._is_calculated = not _NOT_CALCULATED.search(archive.read("xl/workbook.xml"))
        self.sheets = self._load(data_only=False)

    def _load(self, *, data_only: bool) -> dict[str, Any]:
        book = load_workbook(self._file, read_only=True, data_only=data_only, keep_links=False)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some writers state too few rows
        return {sheet.title: sheet for sheet in book.worksheets}

    @cached_property
    def _results(self) -> dict[str, Any]:
        """openpyxl gives either the formulas or their results, so this is a second reading."""
        return self._load(data_only=True)

    def only_table(self, is_column: Callable[[str], bool]) -> str:
        shown = [title for title, it in self.sheets.items() if it.sheet_state == "visible"]
        scores = {title: self.header(title, is_column).score for title in shown or self.sheets}
        if len(tables := [title for title, (known, _) in scores.items() if known > 1]) > 1:
            raise SetupError(
                f"{self._name}: the sheets {listing(tables)} could each hold the rows. "
                f"Name one or more, as in '{self._name}#{tables[0]}'."
            )
        return max(scores, key=scores.__getitem__)

    def header(self, title: str, is_column: Callable[[str], bool]) -> _Header:
        top = ((n, [*map(_text, cells)]) for n, cells in self._cells(title))
        headers = [
            _Header(header_score(is_column, texts), number, texts)
            for number, texts in islice(top, MAX_TITLE_LINES)
        ]
        return max(headers, key=lambda it: it.score, default=_Header((0, 0), 0, []))

    def rows(self, title: str, header: _Header) -> Iterator[Parsed]:
        keys = distinct(header.names)
        ids = [at for at, key in enumerate(keys) if holds_ids(key)]
        merged = _merged_down(self.sheets[title])
        filling: dict[int, tuple[int, Any]] = {}  # for each column: to which row, and with what
        for number, cells in islice(self._cells(title), header.number, None):
            if not cells:
                continue
            cells = [*cells, *[None] * len(keys)][: len(keys)]
            is_blank = all(cell is None for cell in cells)
            for at, (last, value) in filling.items():
                cells[at] = value if number <= last else cells[at]
            filling |= {at: (last, cells[at]) for at, last in merged.get(number, ()) if cells[at:]}
            texts = [*map(_text, cells)]
            if is_blank or not any(map(str.strip, texts)) or texts == header.names:
                continue
            place = f"{self._name}:{number}"
            if rounded := [keys[at] for at in ids if _is_rounded(cells[at])]:
                yield Unreadable(place, ROUNDED_ID.format(rounded[0]))
            else:
                yield place, Cells(compress(zip(keys, texts, strict=True), keys))

    def _cells(self, title: str) -> Iterator[tuple[int, list[Any]]]:
        results: Iterator[tuple[int, Any]] | None = None
        for number, cells in enumerate(self.sheets[title].iter_rows(), 1):
            if number > _LAST_ROW:  # openpyxl makes up blank rows until it reaches any number
                raise ValueError
            if self._is_calculated and any(cell.data_type == "f" for cell in cells):
                results = results or enumerate(self._results[title].iter_rows(), 1)
                calculated = next(row for at, row in results if at == number)
                yield number, [*map(_result, cells, calculated)]
            else:
                yield number, [*map(_value, cells)]


def _merged_down(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """For each row, the columns whose cell also covers rows below, with the last of those.

    The list is at the end of the sheet, and openpyxl does not give it when it streams.
    """
    merged: dict[int, list[tuple[int, int]]] = {}
    with sheet._get_source() as xml:
        before = b""
        for chunk in iter(partial(xml.read, 2**20), b""):
            for cells in _MERGED.findall(before + chunk):
                column, first, _, last = range_boundaries(cells.decode())
                merged.setdefault(first, []).append((column - 1, last))
            before = chunk[-50:]
    return merged


def _result(cell: Any, result: Any) -> Any:
    if cell.data_type == "f" and result.data_type == "e":
        return LOST_FORMULA
    return _value(cell if result.value is None and result.data_type == "n" else result)


def _value(cell: Any) -> Any:
    """A formula that was never calculated is its text: pandas saves any `=…` as a formula."""
    value = cell.value
    if cell.data_type == "f" and type(value) is not str:  # an array's, or a data table's
        return LOST_FORMULA
    if type(value) in (int, float) and cell.number_format.endswith("%"):
        return f"{value * 100:.15g}%"
    return value


def _is_rounded(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) >= _EXACT_NUMBERS


def _text(value: Any) -> str:
    if type(value) is str:
        text: str = value
        if "_x" in text:  # such as _x000D_, for a carriage return
            text = SURROGATE.sub("\ufffd", unescape(text))
        if len(value) * 2 < _LONGEST_CELL:
            return text
        lengths = len(value), len(text), len(text.encode("utf-16-le")) // 2
        return text + LOST_CELL_END if _LONGEST_CELL in lengths else text
    if type(value) is bool:
        return str(value).lower()
    if type(value) is float:
        return str(int(value)) if value.is_integer() else f"{value:.15g}"
    if isinstance(value, date | time):
        return value.isoformat()
    return "" if value is None else str(value)
