"""Turns a caller's dicts into records, with the same readers as files."""

import logging
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC
from itertools import count
from threading import Lock
from typing import Any

import msgspec

from venire.judges import Record, Unit
from venire.pipeline.scoring.selector import UNREADABLE_SHOWN, Input
from venire.sources import BadInput, Item, Reader, Skipped, Unreadable, read_records
from venire.sources.assembly import is_judge_call
from venire.sources.hints import python_hints
from venire.sources.items import JUDGE_CALL, Parsed
from venire.sources.parsing import plain
from venire.sources.raw_rows import RawRows

log = logging.getLogger("venire")

Row = Mapping[str, Any] | Record
File = str | os.PathLike[str]

_encode = msgspec.json.Encoder().encode
_decode_record = msgspec.json.Decoder(Record).decode


class _NoLongerWanted(Exception):
    pass


def read_all(
    source: Iterable[object] | File,
    mapping: Mapping[str, str],
    units: Collection[Unit],
    put: Callable[[list[Input]], object],
    raw: RawRows | None = None,
    *,
    quiet: bool = False,
) -> None:
    """Hand over each item as soon as its row has come, until `put` returns False."""
    unreadable = count(1)

    def hand_over(item: Item) -> None:
        if isinstance(item, Unreadable) and not quiet and next(unreadable) <= UNREADABLE_SHOWN:
            log.warning("%s: %s", item.place, item.why, extra={"action": "unreadable"})
        if raw and not isinstance(source, str | os.PathLike):
            raw.items += 1
        if put([item]) is False:
            raise _NoLongerWanted

    def documents(rows: Iterable[object]) -> Iterator[Parsed]:
        for index, row in enumerate(rows):
            if raw:
                raw.add(row)
            place = f"records[{index}]"
            checked = _checked(row, place) if isinstance(row, Record) else row
            if isinstance(row, Record) and isinstance(checked, Skipped | Unreadable):
                hand_over(checked)
            else:
                yield place, checked

    with python_hints(), suppress(_NoLongerWanted):
        if isinstance(source, str | os.PathLike):
            items = read_records([os.fspath(source)], mapping, raw=raw, units=units)
        else:
            items = Reader(mapping, units).read_many(documents(source))
        for item in items:
            hand_over(item)


def read_items(
    source: Iterable[object] | File, mapping: Mapping[str, str], units: Collection[Unit]
) -> Iterable[Input]:
    """A file is read lazily. Rows from an iterable are all held in memory."""
    if isinstance(source, str | os.PathLike):
        return read_records([os.fspath(source)], mapping, units=units)
    items: list[Input] = []
    read_all(source, mapping, units, items.extend)
    return items


class SingleReader:
    def __init__(self, mapping: Mapping[str, str], units: Collection[Unit]) -> None:
        with python_hints():
            self._readers = {unit: Reader(mapping, [unit]) for unit in units}
        self._lock = Lock()

    def read(self, row: Row, unit: Unit) -> Record:
        checked = _checked(row, "record") if isinstance(row, Record) else row
        if isinstance(checked, Skipped | Unreadable):
            items: list[Item] = [checked]
        else:
            with self._lock, python_hints():
                items = list(self._readers[unit].read(checked, "record"))
        if unit != "call":
            wanted: list[Item] = [it for it in items if isinstance(it, Record) and it.unit == unit]
            broken: list[Item] = [it for it in items if isinstance(it, Unreadable)]
            items = broken[:1] or wanted or items
        match items:
            case [Record() as record]:
                return record
            case [Unreadable(why=why)]:
                raise BadInput(f"The record cannot be read: {why}.")
            case [Skipped(why=why)]:
                raise BadInput(f"The record holds nothing to judge ({why}). `score` skips these.")
        raise BadInput(f"This holds {len(items)} records, and `judge` takes one. Use `score`.")


def snapshot(row: object) -> object:
    """A copy, since the source may reuse the row."""
    try:
        return row if isinstance(row, Record) else plain(row)
    except BadInput:
        return row  # the reader will say what is wrong with it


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
