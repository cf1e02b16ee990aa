"""Parquet, and Arrow's own files, a few rows at a time."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import repeat
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from venire.core import SetupError
from venire.sources.formats.arrow import values_of
from venire.sources.formats.tables import ROUNDED_ID, distinct, holds_ids
from venire.sources.items import BadInput, CutOff, Parsed, Unreadable, damaged
from venire.sources.parsing import MAX_RECORD_BYTES, NOT_UTF8, TOO_LARGE, as_text
from venire.sources.values import mapping_of, objects_in

_MOST_ROWS = 256
_BATCH_BYTES = 2**22
_BUFFER_BYTES = 2**20  # for each column. Without a buffer, a whole row group is read at once
# A failed download closes its file, and a damaged length asks for more memory than there is.
_FAILURES = (OSError, pa.ArrowException, ValueError, MemoryError)
_UNNAMED_INDEX = "__index_level_"
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(file: Any, name: str, folders: Iterable[str]) -> Iterator[Parsed]:
    """`folders` are those above the file. One named `key=value` is a column of all its rows."""
    try:
        parquet = ParquetFile(
            file, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        )
        table = _Table(name, parquet.schema_arrow, folders, parquet.metadata.num_rows)
        for index in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(index)
            fitting = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
            size = min(max(fitting, 1), _MOST_ROWS)
            for batch in parquet.iter_batches(size, [index], use_threads=False):
                yield from table.rows(batch)
    except _FAILURES as error:
        yield _loss(name, error)


def read_arrow(
    file: Any, name: str, folders: Iterable[str], *, is_stream: bool
) -> Iterator[Parsed]:
    """Feather, or the stream that Hugging Face's `save_to_disk` writes."""
    try:
        if is_stream:
            batches = reader = pa.ipc.open_stream(file)
        else:
            reader = pa.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        table = _Table(name, reader.schema, folders, None)
        for batch in batches:
            batch.validate(full=True)  # unlike Parquet's, its offsets are used as they are stored
            for start in range(0, len(batch), _MOST_ROWS):
                yield from table.rows(batch.slice(start, _MOST_ROWS))
    except _FAILURES as error:
        yield _loss(name, error)


def _loss(name: str, error: Exception) -> CutOff:
    if isinstance(error, pa.ArrowNotImplementedError):
        raise SetupError(f"{name}: {error}. Write it again without that.") from None
    return damaged(name)


class _Table:
    """One file's columns, with those that its writer keeps in the path or the metadata."""

    def __init__(self, name: str, schema: Any, folders: Iterable[str], length: int | None) -> None:
        self._name = name
        self._read = 0
        notes = {
            key: mapping_of(value.decode(errors="replace"))
            for key, value in (schema.metadata or {}).items()
        }
        self._stored = {
            key: at
            for at, key in enumerate(distinct(schema.names))
            if key and not key.startswith(_UNNAMED_INDEX)
        }
        self._classes = {
            key: names
            for key, names in _class_names(notes.get(b"huggingface", {})).items()
            if key in self._stored and pa.types.is_integer(schema.types[self._stored[key]])
        }
        added = _partition_keys(folders) | _range_index(notes.get(b"pandas", {}), length)
        self._added = {key: values for key, values in added.items() if key not in self._stored}
        self._float_ids = [
            key
            for key, at in self._stored.items()
            if holds_ids(key) and pa.types.is_floating(schema.types[at])
        ]

    def rows(self, batch: Any) -> Iterable[Parsed]:
        first, count = self._read + 1, len(batch)
        try:
            rows = self._converted(batch)
        except BadInput as error:
            if count > 1:  # only the rows at fault are lost
                return [row for at in range(count) for row in self.rows(batch.slice(at, 1))]
            self._read += 1
            return [Unreadable(f"{self._name}:{first}", str(error))]
        self._read += count
        prefix = f"{self._name}:"
        return zip([f"{prefix}{n}" for n in range(first, first + count)], rows, strict=False)

    def _converted(self, batch: Any) -> list[dict[str, Any]]:
        try:
            columns = {key: values_of(batch.column(at), key) for key, at in self._stored.items()}
        except UnicodeDecodeError:
            raise BadInput(NOT_UTF8.partition(" (")[0]) from None
        except (OverflowError, ValueError):
            raise BadInput("a value in it, such as a date, is out of range; correct it") from None
        for key in self._float_ids:
            if any(abs(it) >= 2**53 for it in columns[key] if it):
                raise BadInput(ROUNDED_ID.format(key))
        for key, names in self._classes.items():
            columns[key] = [*map(names.get, columns[key])]
        start, end = self._read, self._read + len(batch)
        added = {
            key: it[start:end] if isinstance(it, range) else repeat(it)
            for key, it in self._added.items()
        }
        rows = _as_rows(columns | added, len(batch))
        may_be_large = batch.get_total_buffer_size() > MAX_RECORD_BYTES
        if may_be_large and any(len(as_text(row)) > MAX_RECORD_BYTES for row in rows):
            raise BadInput(TOO_LARGE.partition(", or")[0])
        return rows


def _as_rows(columns: Mapping[str, Iterable[Any]], count: int) -> list[dict[str, Any]]:
    """Filled a column at a time, which is about twice as fast as `dict(zip())` for each row."""
    rows: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, column in columns.items():
        for row, value in zip(rows, column, strict=False):
            row[name] = value
    return rows


def _partition_keys(folders: Iterable[str]) -> dict[str, Any]:
    pairs = (folder.partition("=") for folder in folders)
    return {
        unquote(key): None if value == _NO_PARTITION else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def _range_index(pandas: dict[str, Any], length: int | None) -> dict[str, Any]:
    """After `set_index("id")`, pandas stores evenly spaced ids only as a start and a step."""
    for index in objects_in(pandas.get("index_columns")):
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            ids = range(index["start"], index["stop"], index["step"])
            if index["name"] and len(ids) == length:  # else rows have been removed since
                return {str(index["name"]): ids}
    return {}


def _class_names(notes: dict[str, Any]) -> dict[str, dict[int, str]]:
    """Hugging Face stores a `ClassLabel` as its number, and 0 may well stand for `pass`."""
    features = mapping_of(mapping_of(notes.get("info")).get("features"))
    return {
        key: dict(enumerate(feature["names"]))
        for key, feature in zip(features, map(mapping_of, features.values()), strict=True)
        if feature.get("_type") == "ClassLabel" and type(feature.get("names")) is list
    }
