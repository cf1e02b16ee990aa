"""Arrow's columns as the values that the same rows would have in JSON."""

from collections.abc import Callable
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


def values_of(column: Any, name: str) -> list[Any]:
    """Values that need converting are converted a whole column at a time, however deep."""
    if _is_json(column):
        return [*column.to_pylist()]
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
    if _is_list(kind):
        return _with_nulls(_in_lists(values_of(column.flatten(), name), column), column)
    if types.is_timestamp(kind):
        return _moments(column)
    if types.is_float32(kind):  # by way of text, or 0.1 would be 0.10000000149
        column = column.cast(pa.string()).cast(pa.float64())
    elif types.is_duration(kind):  # Python's hold no nanoseconds
        column = column.cast(pa.duration("us"), safe=False)
    elif types.is_time64(kind):
        column = column.cast(pa.time64("us"), safe=False)
    convert = _converter(kind, name)
    return [None if it is None else convert(it) for it in column.to_pylist()]


def _is_json(column: Any) -> bool:
    """Whether Arrow's own conversion, which is the fastest, gives the right values."""
    kind = column.type
    if types.is_struct(kind):
        is_distinct = len({*kind.names}) == kind.num_fields
        return is_distinct and all(not it.null_count and _is_json(it) for it in column.flatten())
    if _is_list(kind):
        return _is_json(column.flatten())
    is_text = types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)
    return bool(is_text or types.is_integer(kind) or types.is_boolean(kind))


def _is_list(kind: Any) -> bool:
    return hasattr(kind, "value_field") and not types.is_map(kind)


def _with_nulls(values: list[Any], column: Any) -> list[Any]:
    if not column.null_count:
        return values
    pairs = zip(values, column.is_valid().to_pylist(), strict=True)
    return [value if is_valid else None for value, is_valid in pairs]


def _structs(column: Any) -> list[dict[str, Any]]:
    """A struct has the keys of all its rows, so a null stands for a key that this one lacked."""
    rows: list[dict[str, Any]] = [{} for _ in range(len(column))]
    for name, child in zip(column.type.names, column.flatten(), strict=True):
        if child.null_count < len(child):
            for row, value in zip(rows, values_of(child, name), strict=True):
                if value is not None:
                    row[name] = value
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
    from pyarrow.compute import binary_replace_slice as replace  # slow to import

    unit, zone = column.type.unit, "Z" if column.type.tz else ""
    texts = column.view(pa.timestamp(unit)).cast(pa.string())  # 2027-01-31 09:30:00.000000000
    return [*replace(replace(texts, 10, 11, "T"), 26, 29, zone).to_pylist()]


def _converter(kind: Any, name: str) -> Callable[[Any], Any]:
    """What to apply to each value that is not null."""
    if types.is_floating(kind):
        return lambda number: float(number) if isfinite(number) else None
    if types.is_decimal(kind):
        return _number
    if types.is_duration(kind):
        return timedelta.total_seconds
    if types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind):
        return partial(_text, is_id=name.lower().endswith("id"))
    return bytes.hex if types.is_fixed_size_binary(kind) else plain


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
