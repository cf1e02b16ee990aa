"""Arrow's columns as the values that the same rows would have in JSON."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from decimal import Decimal
from functools import partial
from itertools import accumulate, pairwise
from math import isfinite
from typing import Any

import pyarrow as pa
from pyarrow import types

from venire.sources.decoding.text import LOST_BINARY
from venire.sources.parsing import as_text, plain


def rows_of(table: Any) -> list[dict[str, Any]]:
    """The rows of a `RecordBatch` or a `Table`."""
    names = table.schema.names
    return as_rows(names, map(values_of, table.columns, names), len(table))


def as_rows(names: list[str], columns: Iterable[Iterable[Any]], count: int) -> list[dict[str, Any]]:
    """Filled a column at a time, which is about twice as fast as `dict(zip())` for each row."""
    rows: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, column in zip(names, columns, strict=True):
        for row, value in zip(rows, column, strict=False):
            row[name] = value
    return rows


def values_of(column: Any, name: str) -> list[Any]:
    """Nested values are built from whole columns, which is much faster than one at a time."""
    if isinstance(column, pa.ChunkedArray):
        return [value for chunk in column.chunks for value in values_of(chunk, name)]
    kind = column.type
    if types.is_dictionary(kind):
        known = column.dictionary
        if types.is_string_view(known.type):  # as polars has them; Arrow cannot pick from those
            known = known.cast(pa.large_string())
        return values_of(known.take(column.indices), name)
    if types.is_struct(kind):
        return _with_nulls(_structs(column), column)
    if types.is_map(kind):
        return _with_nulls(_maps(column, name), column)
    if hasattr(kind, "value_field"):  # any of the kinds of list
        return _with_nulls(_in_lists(values_of(column.flatten(), name), column), column)
    if types.is_timestamp(kind):
        return _moments(column)
    if types.is_float32(kind):  # by way of text, or 0.1 would be 0.10000000149
        column = column.cast(pa.string()).cast(pa.float64())
    elif types.is_duration(kind):  # Python's hold no nanoseconds
        column = column.cast(pa.duration("us"), safe=False)
    elif types.is_time64(kind):
        column = column.cast(pa.time64("us"), safe=False)
    values: list[Any] = column.to_pylist()
    convert = _converter(kind, name)
    return [None if it is None else convert(it) for it in values] if convert else values


def _with_nulls(values: list[Any], column: Any) -> list[Any]:
    if not column.null_count:
        return values
    pairs = zip(values, column.is_valid().to_pylist(), strict=True)
    return [value if is_valid else None for value, is_valid in pairs]


def _structs(column: Any) -> list[dict[str, Any]]:
    """A struct has the keys of all its rows, so a null stands for a key that this one lacked."""
    names, children = column.type.names, column.flatten()
    rows = as_rows(names, map(values_of, children, names), len(column))
    if any(child.null_count for child in children):
        return [{key: it for key, it in row.items() if it is not None} for row in rows]
    return rows


def _maps(column: Any, name: str) -> list[dict[str, Any]]:
    entries = column.cast(pa.list_(pa.struct([column.type.key_field, column.type.item_field])))
    keys, items = (values_of(it, name) for it in entries.flatten().flatten())
    return [*map(dict, _in_lists([*zip(map(as_text, keys), items, strict=True)], entries))]


def _in_lists(items: list[Any], column: Any) -> list[list[Any]]:
    from pyarrow.compute import list_value_length  # slow to import

    ends = accumulate((it or 0 for it in list_value_length(column).to_pylist()), initial=0)
    return [items[start:end] for start, end in pairwise(ends)]


def _moments(column: Any) -> list[str | None]:
    """In UTC, which is what Arrow stores under any zone, and to the microsecond."""
    unit, zone = column.type.unit, "Z" if column.type.tz else ""
    texts = column.view(pa.timestamp(unit)).cast(pa.string()).to_pylist()
    return [text and f"{text[:10]}T{text[11:26]}{zone}" for text in texts]


def _converter(kind: Any, name: str) -> Callable[[Any], Any] | None:
    """What to apply to each value that is not null. None if they are JSON's already."""
    if types.is_floating(kind):
        return lambda number: float(number) if isfinite(number) else None
    if types.is_decimal(kind):
        return _number
    if types.is_duration(kind):
        return timedelta.total_seconds
    if types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind):
        return partial(_text, is_id=name.lower().endswith("id"))
    if types.is_fixed_size_binary(kind):
        return bytes.hex
    is_text = types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)
    return None if is_text or types.is_integer(kind) or types.is_boolean(kind) else plain


def _number(value: Decimal) -> int | float | str:
    """Text, if a float would lose digits."""
    if value == int(value):
        return int(value)
    return float(value) if Decimal(repr(float(value))) == value else str(value)


def _text(data: bytes, *, is_id: bool) -> str:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return data.hex() if is_id else LOST_BINARY
    return data.hex() if is_id and not text.isprintable() else text
