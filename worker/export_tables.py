"""Writes Parquet files and workbooks. Both need the `files` extra."""

import re
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

import msgspec
import pyarrow as pa
from msgspec import inspect
from pyarrow.parquet import ParquetWriter, read_schema

from venire.core import SetupError
from venire.outcome import Outcome

_GROUP_ROWS = 20_000
_MOST_SHEET_ROWS = 1_048_576
# What XML cannot hold, and text that would be taken for the escape of such a character.
_NEEDS_ESCAPE = re.compile(r"[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_SIMPLE_TYPES = {
    inspect.BoolType: pa.bool_(),
    inspect.IntType: pa.int64(),
    inspect.FloatType: pa.float64(),
    inspect.DateTimeType: pa.timestamp("us", "UTC"),
}
_encode = msgspec.json.Encoder().encode


def _arrow_type(kind: inspect.Type) -> Any:
    """From the declared type, so that every file has the same columns, even an empty one."""
    if isinstance(kind, inspect.UnionType):
        kinds = [it for it in kind.types if not isinstance(it, inspect.NoneType)]
        return _arrow_type(kinds[0]) if len(kinds) == 1 else pa.string()
    if isinstance(kind, inspect.VarTupleType):
        return pa.list_(_arrow_type(kind.item_type))
    if isinstance(kind, inspect.StructType):
        return pa.struct([(it.encode_name, _arrow_type(it.type)) for it in kind.fields])
    return _SIMPLE_TYPES.get(type(kind), pa.string())


def write_parquet_outcomes(outcomes: Iterable[Outcome], file: IO[bytes]) -> None:
    def cells(outcome: Outcome) -> Iterable[object]:
        votes = [
            msgspec.structs.asdict(it) | {"verdict": _text(it.verdict)} for it in outcome.votes
        ]
        return (msgspec.structs.asdict(outcome) | {"votes": votes}).values()

    _write_parquet(pa.schema(_arrow_type(inspect.type_info(Outcome))), map(cells, outcomes), file)


def write_parquet_sheet(
    header: Sequence[str], rows: Iterable[Iterable[object]], file: IO[bytes]
) -> None:
    schema = pa.schema([(name, pa.string()) for name in header])
    _write_parquet(schema, (map(_text, row) for row in rows), file)


def _write_parquet(schema: Any, rows: Iterable[Iterable[object]], file: IO[bytes]) -> None:
    rest = iter(rows)
    with ParquetWriter(file, schema, write_page_checksum=True) as writer:
        while some := [*islice(rest, _GROUP_ROWS)]:
            writer.write_batch(pa.record_batch([*zip(*some, strict=True)], schema=schema))


def write_workbook(
    header: Sequence[str], rows: Iterable[Iterable[object]], file: IO[bytes]
) -> None:
    """Text is typed as text, so no formula runs and an id such as 007 stays as it is."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("Venire")
    sheet.freeze_panes = "A2"

    def cell(value: object) -> object:
        if value is None or isinstance(value, int | float):
            return value
        escaped = _NEEDS_ESCAPE.sub(lambda it: f"_x{ord(it[0]):04X}_", _text(value) or "")
        made = WriteOnlyCell(sheet, escaped)
        made.data_type, made.number_format = "s", "@"
        return made

    sheet.append([*map(cell, header)])
    for number, row in enumerate(rows, 2):
        if number > _MOST_SHEET_ROWS:
            raise SetupError(f"A sheet holds {_MOST_SHEET_ROWS:,} rows. Write a .parquet file.")
        sheet.append([*map(cell, row)])
    book.save(file)


def headings_of(path: Path, *, is_parquet: bool) -> list[str]:
    """Of an earlier output. Empty for a workbook with several sheets, which is somebody's work."""
    if is_parquet:
        return [*read_schema(path).names]
    from openpyxl import load_workbook

    with suppress(BadZipFile, KeyError), closing(load_workbook(path, read_only=True)) as book:
        if len(book.sheetnames) == 1:
            return [str(cell) for cell in next(book.active.values, ())]
    return []


def _text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else _encode(value).decode()
