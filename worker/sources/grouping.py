"""Gathers a finite input's records into traces and sessions, in flat memory."""

from collections.abc import Collection, Iterable, Iterator
from itertools import product

import msgspec

from venire.judges import Record, Unit
from venire.sources.gaps import is_gap
from venire.sources.items import Item
from venire.sources.scratch import Groups
from venire.sources.units import alone, join, unit_id_of

MAX_UNIT_BYTES = 64 * 2**20

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Record).decode


class Grouping:
    """A record that names its trace or session waits until the input ends. Close it."""

    def __init__(self, units: Collection[Unit]) -> None:
        kinds: tuple[Unit, ...] = ("trace", "session")
        self._waiting = {unit: Groups() for unit in kinds if unit in units}

    def with_units(self, items: Iterable[Item]) -> Iterator[Item]:
        """Each item, followed by any unit that it makes by itself."""
        for item in items:
            yield item
            if type(item) is Record and item.unit == "call":
                for unit in self._waiting:
                    yield from self._add(unit, unit_id_of(unit, item), item)
            elif not isinstance(item, Record):
                for part, (unit, groups) in product(item.parts, self._waiting.items()):
                    if unit_id := unit_id_of(unit, part):
                        groups.add(unit_id, _encode(part))

    def with_session(self, trace: Record) -> Iterator[Record]:
        """For the record of a trace that came as spans."""
        if "trace" in self._waiting:
            yield trace
        yield from self._add("session", trace.session, trace)

    def finish(self) -> Iterator[Record]:
        for unit, groups in self._waiting.items():
            for unit_id, parts in groups:
                if record := _joined(unit, unit_id, parts):
                    yield record

    def close(self) -> None:
        for groups in self._waiting.values():
            groups.close()

    def _add(self, unit: Unit, unit_id: str | None, record: Record) -> Iterator[Record]:
        if (groups := self._waiting.get(unit)) is None:
            return
        if unit_id:
            groups.add(unit_id, _encode(record))
        else:
            yield alone(unit, record)


def _joined(unit: Unit, unit_id: str, encoded: Iterable[bytes]) -> Record | None:
    """None if all its rows are unreadable: they are counted as such."""
    parts, size = [], 0
    for part in encoded:
        parts.append(_decode(part))
        if (size := size + len(part)) > MAX_UNIT_BYTES:
            reason = (
                f"The {unit}'s calls come to more than {MAX_UNIT_BYTES >> 20} MiB. "
                f"Check that unrelated calls do not share one {unit} id."
            )
            return msgspec.structs.replace(
                join(unit, unit_id, parts[:1]), refused=("too_long", reason)
            )
    return None if all(map(is_gap, parts)) else join(unit, unit_id, parts)
