"""The files of `store export` and `store import`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import msgspec

from venire.cli.exporting import Kind, OutputFile
from venire.cli.output import warn
from venire.core import SetupError
from venire.sources import Unreadable
from venire.sources.formats import name_of, read_file
from venire.sources.parsing import MAX_RECORD_BYTES, parse_json
from venire.store.admin.exporting import AnyLine, EndLine, Line

_MAX_REPORTED = 20
_FOREIGN = "not a line of `venire store export`"
_decode = msgspec.json.Decoder(AnyLine | EndLine).decode


class _Converted(msgspec.Struct):
    line: AnyLine | EndLine  # msgspec prepares a union once only if it is a field


def _as_line(value: object) -> Line:
    return msgspec.convert({"line": value}, _Converted, strict=False).line


def _parse_line(data: bytes) -> object:
    """A `Line` in one pass, if it is as an export wrote it. Otherwise its JSON."""
    try:
        return _decode(data) if len(data) <= MAX_RECORD_BYTES else parse_json(data)
    except (ValueError, RecursionError):
        return parse_json(data)


def _is_export(head: bytes) -> bool:
    return bool(_as_line(msgspec.json.decode(head.partition(b"\n")[0].decode("utf-8-sig"))))


EXPORT = Kind("is not an export", _is_export)


def write_lines(out: OutputFile, lines: Iterable[Line]) -> Counter[str]:
    written: Counter[str] = Counter()
    source, encoder = iter(lines), msgspec.json.Encoder()
    with out.open() as stream:
        while some := list(islice(source, 100)):
            stream.write(encoder.encode_lines(some))
            written.update(line.kind for line in some)
        stream.write(encoder.encode_lines([EndLine(written.total())]))
    return written


class LineReader:
    """Reads an export. Warns of each unreadable line, and continues."""

    def __init__(self, path: Path) -> None:
        self.unreadable = 0
        self.is_whole = False  # known once it has been read
        items = read_file(path, lambda _: False, parse_line=_parse_line)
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
                line = value if isinstance(value, Line) else _as_line(value)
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
    return isinstance(value, Line) or (isinstance(value, dict) and "kind" in value)
