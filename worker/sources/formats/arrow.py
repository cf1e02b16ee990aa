"""Arrow's columns as the values that the same rows would have in JSON."""

from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial
from itertools import repeat
from math import isfinite
from typing import Any

import pyarrow as pa
from pyarrow import types

from venire.sources.decoding.text import LOST_BINARY
from venire.sources.parsing import as_text, plain

Convert = Callable[[Any], Any]


def rows_of(table: Any) -> list[dict[str, Any]]:
    """The rows of a `RecordBatch` or a `Table`."""
    names = table.schema.names
    return as_rows(names, map(values_of, table.columns, names))


def as_rows(names: list[str], columns: Iterable[Iterable[Any]]) -> list[dict[str, Any]]:
    return [*map(dict, map(zip, repeat(names), zip(*columns, strict=False)))]


def values_of(column: Any, name: str) -> list[Any]:
    if types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if types.is_float32(column.type):  # by way of text, or 0.1 would be 0.10000000149
        column = column.cast(pa.string()).cast(pa.float64())
    if (kind := _in_microseconds(column.type)) != column.type:
        column = column.cast(kind, safe=False)
    if types.is_timestamp(kind):  # Arrow writes them many times faster than Python does
        texts = column.cast(pa.timestamp(kind.unit)).cast(pa.string()).to_pylist()
        return [text and f"{text[:10]}T{text[11:]}{'Z' if kind.tz else ''}" for text in texts]
    values: list[Any] = column.to_pylist()
    convert = _converter(kind, name)
    return [None if it is None else convert(it) for it in values] if convert else values


def _is_list(kind: Any) -> bool:
    return hasattr(kind, "value_field")


def _in_microseconds(kind: Any) -> Any:
    """Python's times hold no nanoseconds, and a zone's name may be unknown on this machine."""
    if types.is_timestamp(kind):
        return pa.timestamp("us" if kind.unit == "ns" else kind.unit, kind.tz and "UTC")
    if types.is_duration(kind):
        return pa.duration("us")
    if types.is_time64(kind):
        return pa.time64("us")
    if types.is_struct(kind):
        return pa.struct([it.with_type(_in_microseconds(it.type)) for it in kind])
    if types.is_map(kind) and (item := _in_microseconds(kind.item_type)) != kind.item_type:
        return pa.map_(kind.key_type, item)
    if _is_list(kind) and (item := _in_microseconds(kind.value_type)) != kind.value_type:
        return pa.large_list(item)
    return kind


def _converter(kind: Any, name: str) -> Convert | None:
    """What to apply to each value that is not null. None if they are JSON's already."""
    if types.is_dictionary(kind):
        return _converter(kind.value_type, name)
    if types.is_struct(kind):
        changed = {it.name: _converter(it.type, it.name) for it in kind}
        return partial(_struct, [(key, convert) for key, convert in changed.items() if convert])
    if types.is_map(kind):
        item = _converter(kind.item_type, name) or _same
        return lambda pairs: {
            as_text(plain(key)): None if it is None else item(it) for key, it in pairs
        }
    if _is_list(kind):
        each = _converter(kind.value_type, name)
        return (lambda items: [None if it is None else each(it) for it in items]) if each else None
    if types.is_floating(kind):
        return lambda number: float(number) if isfinite(number) else None
    if types.is_decimal(kind):
        return _number
    if types.is_duration(kind):
        return lambda duration: duration.total_seconds()
    if types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind):
        return partial(_text, is_id=name.lower().endswith("id"))
    if types.is_fixed_size_binary(kind):
        return bytes.hex
    is_text = types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)
    return None if is_text or types.is_integer(kind) or types.is_boolean(kind) else plain


def _same(value: Any) -> Any:
    return value


def _struct(converters: list[tuple[str, Convert]], value: dict[str, Any]) -> dict[str, Any]:
    """A struct has the keys of all its rows, so a null stands for a key that this one lacked."""
    for key, convert in converters:
        if value[key] is not None:
            value[key] = convert(value[key])
    return {key: item for key, item in value.items() if item is not None}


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
