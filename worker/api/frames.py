"""pandas and polars frames. Neither library is imported: whoever has a frame has done that."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from venire.api.reading import snapshot
from venire.core import SetupError

Column = tuple[type, Sequence[object]]  # bool, float or str, and values that may be None

_ROWS_AT_ONCE = 1024


class DataFrame(Protocol):
    """For type checkers: a frame of either library."""

    @property
    def columns(self) -> Any: ...


class Frame(ABC):
    """A copy of the caller's frame, so that later changes cannot shift its rows."""

    _frame: Any

    def __len__(self) -> int:
        return len(self._frame)

    @abstractmethod
    def __iter__(self) -> Iterator[Any]:
        """The rows, as dicts."""

    @abstractmethod
    def with_columns(self, columns: Mapping[str, Column]) -> Any:
        """A new frame. The values go by position, whatever the index."""


def as_frame(records: Any) -> Any:
    """A `Frame` for a frame, and anything else as it is."""
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(records, pandas.DataFrame):
        return _Pandas(records)
    if polars and isinstance(records, polars.DataFrame | polars.LazyFrame):
        return _Polars(records)
    return records


class _Pandas(Frame):
    def __init__(self, frame: Any) -> None:
        self._frame = frame.copy()
        self._names = [_name(it) for it in frame.columns]
        if twice := [name for name in self._names if self._names.count(name) > 1]:
            raise SetupError(f"The frame has two columns named `{twice[0]}`. Rename or drop one.")
        # After `set_index("id")`, the ids are still the rows' ids.
        self._levels = [
            level
            for level, name in enumerate(frame.index.names)
            if name is not None and _name(name) not in self._names
        ]
        self._names += (_name(frame.index.names[level]) for level in self._levels)

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _ROWS_AT_ONCE):
            part = self._frame.iloc[start : start + _ROWS_AT_ONCE]
            columns = [column for _, column in part.items()]
            columns += map(part.index.get_level_values, self._levels)
            for cells in zip(*map(_cells, columns), strict=True):
                yield snapshot(dict(zip(self._names, cells, strict=True)))

    def with_columns(self, columns: Mapping[str, Column]) -> Any:
        array = sys.modules["pandas"].array
        types = {bool: "boolean", float: "Float64", str: "string"}
        return self._frame.assign(
            **{name: array(values, dtype=types[kind]) for name, (kind, values) in columns.items()}
        )


def _name(label: object) -> str:
    """A column under several headings is named by its path."""
    parts = label if isinstance(label, tuple) else (label,)
    return ".".join(str(part) for part in parts if part != "")


def _cells(column: Any) -> list[Any]:
    """JSON has no periods or intervals, such as `cut` gives, so those are spelled out."""
    pandas = sys.modules["pandas"]
    spelled = pandas.Period, pandas.Interval
    return [str(cell) if isinstance(cell, spelled) else cell for cell in column.tolist()]


class _Polars(Frame):
    def __init__(self, frame: Any) -> None:
        self._frame = frame.lazy().collect()

    def __iter__(self) -> Iterator[Any]:
        return map(snapshot, self._frame.iter_rows(named=True))

    def with_columns(self, columns: Mapping[str, Column]) -> Any:
        series = sys.modules["polars"].Series
        return self._frame.with_columns(
            series(name, values, dtype=kind) for name, (kind, values) in columns.items()
        )
