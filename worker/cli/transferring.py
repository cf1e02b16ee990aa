"""The files of `store export` and `store import`."""

import gzip
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from io import BufferedIOBase
from itertools import chain, islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

import msgspec

from venire.cli.output import warn
from venire.core import SetupError
from venire.sources import Unreadable
from venire.sources.formats import name_of, read_file
from venire.store.admin.exporting import AnyLine, EndLine, Line

_MAX_REPORTED = 20
_FOREIGN = "not a line of `venire store export`"


class _Converted(msgspec.Struct):
    line: AnyLine | EndLine  # msgspec prepares a union once only if it is a field


def write_lines(path: Path, lines: Iterable[Line]) -> Counter[str]:
    written: Counter[str] = Counter()
    source, encoder = iter(lines), msgspec.json.Encoder()
    with _created(path) as stream:
        while some := list(islice(source, 100)):
            stream.write(encoder.encode_lines(some))
            written.update(line.kind for line in some)
        stream.write(encoder.encode_lines([EndLine(written.total())]))
    return written


@contextmanager
def _created(path: Path) -> Iterator[IO[bytes] | BufferedIOBase]:
    """Open the output. A file is private, and replaced atomically."""
    with ExitStack() as stack:
        stream: IO[bytes]
        if str(path) == "-":
            stream = sys.stdout.buffer
        elif path.exists() and not path.is_file():
            stream = stack.enter_context(path.open("wb"))
        elif path.exists() and path.stat().st_size and not _is_export(path):
            raise SetupError(f"{path} exists and is not an export. Choose another, or delete it.")
        else:
            stream = stack.enter_context(_replacing(path.resolve()))
        if path.suffix == ".gz":
            yield stack.enter_context(gzip.GzipFile("", "wb", 3, stream, mtime=0))
        else:
            yield stream


def _is_export(path: Path) -> bool:
    with (
        suppress(SetupError, msgspec.ValidationError),
        closing(read_file(path, lambda _: False)) as items,
    ):
        first = next(items, None)
        return isinstance(first, tuple) and bool(_as_line(first[1]))
    return False


def _as_line(value: object) -> Line:
    return msgspec.convert({"line": value}, _Converted, strict=False).line


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    stream = NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False)  # noqa: SIM115
    try:
        with stream:
            yield stream
        Path(stream.name).replace(path)
    finally:
        Path(stream.name).unlink(missing_ok=True)


class LineReader:
    """Reads an export. Warns of each unreadable line, and continues."""

    def __init__(self, path: Path) -> None:
        self.unreadable = 0
        self.is_whole = False  # known once it has been read
        items = read_file(path, lambda _: False)
        head = list(islice(items, _MAX_REPORTED))
        if head and not any(not isinstance(i, Unreadable) and _has_kind(i[1]) for i in head):
            raise SetupError(f"{name_of(path)} is not a file that `venire store export` wrote.")
        self._items = chain(head, items)

    def __iter__(self) -> Iterator[Line]:
        read = written = 0  # several exports may have been joined
        for item in self._items:
            read += 1
            if isinstance(item, Unreadable):
                self._report(item.place, item.why)
                continue
            place, value = item
            try:
                line = _as_line(value)
            except msgspec.ValidationError as error:
                why = str(error).replace(" - at `$.line`", "").replace("$.line.", "")
                self._report(place, why[:200] if _has_kind(value) else _FOREIGN)
                continue
            if isinstance(line, EndLine):
                written += line.lines + 1
            else:
                yield line
        self.is_whole = 0 < read == written

    def _report(self, place: str, why: str) -> None:
        self.unreadable += 1
        if self.unreadable <= _MAX_REPORTED:
            warn(f"{place}: {why}")


def _has_kind(value: object) -> bool:
    return isinstance(value, dict) and "kind" in value
