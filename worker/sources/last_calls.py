"""Finds the runs that end on a request for tools, among rows that name their trace."""

from collections.abc import Iterable, Iterator
from itertools import count

import msgspec
from msgspec.structs import replace

from venire.judges import Record
from venire.sources.gaps import is_gap, unit_parts
from venire.sources.items import Item
from venire.sources.scratch import Groups

_BATCH = 10_000


class _Call(msgspec.Struct, array_like=True, gc=False):
    trace_id: str
    order: tuple[float, int, int]
    is_gap: bool
    step: Record | None = None


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(_Call).decode
_decode_batch = msgspec.json.Decoder(list[_Call]).decode


class LastCalls:
    """A call that only asks for tools waits until the input ends, as it may be the last."""

    def __init__(self) -> None:
        self._numbers = count()
        self._traces = Groups()
        self._has_steps = False
        # Most logs have no steps, so the other calls are sorted by trace only once one has come.
        self._others: list[_Call] = []
        self._batches = Groups()

    def without_steps(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            if (type(item) is Record and not item.trace_id) or not self._holds(item):
                yield item

    def finish(self) -> Iterator[Record]:
        if not self._has_steps:
            return
        self._put_aside()
        for _, batches in self._batches:
            for call in (call for batch in batches for call in _decode_batch(batch)):
                self._traces.add(call.trace_id, _encode(call))
        for _, calls in self._traces:
            yield from _steps(map(_decode, calls))

    def close(self) -> None:
        self._traces.close()
        self._batches.close()

    def _holds(self, item: Item) -> bool:
        for part in unit_parts(item):
            if not is_traced_row(part):
                continue
            call = _call(part, next(self._numbers))
            if call.step:
                self._has_steps = True
                self._traces.add(call.trace_id, _encode(call))
                return True
            self._others.append(call)
            if len(self._others) >= _BATCH:
                self._put_aside()
        return False

    def _put_aside(self) -> None:
        self._batches.add("", _encode(self._others))
        self._others = []


def is_traced_row(part: Record) -> bool:
    return bool(part.trace_id) and not part.span_id and part.unit == "call"


def steps_among(rows: Iterable[Record]) -> Iterator[Record]:
    """Of one trace's rows, as they came: those that only ask for tools."""
    return _steps(_call(row, number) for number, row in enumerate(rows) if is_traced_row(row))


def _call(row: Record, number: int) -> _Call:
    time, turns = (row.ts.timestamp(), len(row.messages)) if row.ts else (0.0, 0)
    step = row if row.tool_step else None
    return _Call(row.trace_id or "", (time, turns, number), is_gap(row), step)


def _steps(found: Iterable[_Call]) -> Iterator[Record]:
    """The last of several calls is its run's answer. A line that is logged twice is one call."""
    calls = sorted(found, key=lambda call: call.order)
    has_gap = any(call.is_gap for call in calls)
    calls = [call for call in calls if not call.is_gap]
    is_run = len({call.step.content_hash() if call.step else None for call in calls}) > 1
    for call in calls:
        if call.step and call is calls[-1] and (is_run or has_gap):
            yield replace(call.step, tool_step=False, unfinished=has_gap)
        elif call.step:
            yield call.step
