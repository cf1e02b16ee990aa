"""Turns a caller's dicts into records, with the same readers as files."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from datetime import UTC
from itertools import count
from pathlib import Path
from threading import Lock
from typing import Any

import msgspec

from venire.core import SetupError
from venire.judges import Record
from venire.pipeline.scoring.selector import UNREADABLE_SHOWN, Input
from venire.sources import BadInput, Item, Reader, Skipped, Unreadable, read_records
from venire.sources.assembly import is_judge_call
from venire.sources.items import JUDGE_CALL, Parsed
from venire.sources.parsing import plain
from venire.sources.scratch import Occurrences

log = logging.getLogger("venire")

Row = Mapping[str, Any] | Record
File = str | os.PathLike[str]

_MAP_OPTIONS = re.compile(r"(?:--map (?:\w+=[^\s;]+|'[^']+') ?)+")
_MAP_OPTION = re.compile(r"--map (?:(\w+)=([^\s;]+)|'(\w+)=([^']+)')")

_encode = msgspec.json.Encoder().encode
_decode_record = msgspec.json.Decoder(Record).decode


class _NoLongerWanted(Exception):
    pass


def read_all(
    source: Iterable[object] | File, mapping: Mapping[str, str], put: Callable[[list[Input]], bool]
) -> None:
    """Hand over each item as soon as its row has come, until `put` declines one."""
    unreadable = count(1)

    def hand_over(item: Item) -> None:
        if isinstance(item, Unreadable):
            item = msgspec.structs.replace(item, why=in_python_terms(item.why))
            if next(unreadable) <= UNREADABLE_SHOWN:
                log.warning("%s: %s", item.place, item.why, extra={"action": "unreadable"})
        if not put([item]):
            raise _NoLongerWanted

    def documents(rows: Iterable[object], occurrences: Occurrences) -> Iterator[Parsed]:
        for index, row in enumerate(rows):
            if isinstance(row, Record):
                hand_over(occurrences.identify(_checked(row, f"records[{index}]")))
            else:
                yield f"records[{index}]", row

    try:
        with closing(Occurrences()) as occurrences:
            if isinstance(source, str | os.PathLike):
                items = read_records([Path(source)], mapping)
            else:
                items = Reader(mapping).read_many(documents(source, occurrences))
            for item in items:
                hand_over(item)
    except _NoLongerWanted:
        pass
    except SetupError as error:
        raise SetupError(in_python_terms(str(error))) from None


def read_items(source: Iterable[object] | File, mapping: Mapping[str, str]) -> Iterable[Input]:
    """A file is read lazily. Rows from an iterable are all held in memory."""
    if isinstance(source, str | os.PathLike):
        return read_records([Path(source)], mapping)
    items: list[Input] = []

    def keep(more: list[Input]) -> bool:
        items.extend(more)
        return True

    read_all(source, mapping, keep)
    return items


class SingleReader:
    def __init__(self, mapping: Mapping[str, str]) -> None:
        try:
            self._reader = Reader(mapping)
        except SetupError as error:
            raise SetupError(in_python_terms(str(error))) from None
        self._lock = Lock()

    def read(self, row: Row) -> Record:
        if isinstance(row, Record):
            items = [Occurrences().identify(_checked(row, "record"))]
        else:
            with self._lock:
                items = list(self._reader.read(row, "record"))
        match items:
            case [Record() as record]:
                return record
            case [Unreadable(why=why)]:
                raise BadInput(f"The record cannot be read: {in_python_terms(why)}.")
            case [Skipped(why=why)]:
                raise BadInput(f"The record holds nothing to judge ({why}). `score` skips these.")
        raise BadInput(f"This holds {len(items)} records, and `judge` takes one. Use `score`.")


def snapshot(row: object) -> object:
    """A copy, since the source may reuse the row."""
    try:
        return row if isinstance(row, Record) else plain(row)
    except BadInput:
        return row  # the reader will say what is wrong with it


def in_python_terms(message: str) -> str:
    def as_argument(options: re.Match[str]) -> str:
        found = _MAP_OPTION.findall(options[0])
        mapping = dict(tuple(filter(None, groups)) for groups in found)
        return f"mapping={mapping}{' ' * options[0].endswith(' ')}"

    return _MAP_OPTIONS.sub(as_argument, message).replace("--map", "`mapping`")


def _checked(record: Record, place: str) -> Item:
    """Validates a Record, whose constructor checks no types."""
    try:
        try:
            record = _decode_record(_encode(record))
        except UnicodeEncodeError:
            record = msgspec.convert(plain(record), Record)
    except (msgspec.ValidationError, TypeError, RecursionError, BadInput) as error:
        return Unreadable(place, f"not a valid Record ({error}); correct it, or pass a dict")
    if record.ts and not record.ts.tzinfo:
        record = msgspec.structs.replace(record, ts=record.ts.replace(tzinfo=UTC))
    return JUDGE_CALL if is_judge_call(record.messages) else record
