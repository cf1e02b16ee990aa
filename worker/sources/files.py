"""Records and rows from files and standard input."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from venire.sources.containers.lines import read_lines
from venire.sources.items import Item, Parsed, Unreadable
from venire.sources.reader import Reader
from venire.transports import SetupError


def read_records(paths: Sequence[str | Path], mapping: Mapping[str, str] = {}) -> Iterator[Item]:
    reader = Reader(mapping)
    for path in paths:
        if path != "-" and not Path(path).exists():
            raise SetupError(f"{path}: no such file or folder; check the path.")
    return (item for path in paths for item in reader.read_batch(_parsed(path)))


def read_rows(path: str | Path) -> Iterator[tuple[str, dict[str, Any]] | Unreadable]:
    for row in _parsed(path):
        if isinstance(row, Unreadable):
            yield row
        elif isinstance(row[1], dict):
            yield row[0], row[1]
        else:
            yield Unreadable(row[0], "not a JSON object; write one object for each row")


def _parsed(path: str | Path) -> Iterator[Parsed]:
    if path == "-":
        yield from read_lines(sys.stdin.buffer, "stdin")
    else:
        with Path(path).open("rb") as stream:
            yield from read_lines(stream, str(path))
