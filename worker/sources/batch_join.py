"""Joins a batch job's requests to its results, in whatever order the files come."""

from collections.abc import Iterator

import msgspec

from venire.sources.assembly import Fields
from venire.sources.fragments import Half
from venire.sources.items import FAILED_CALL, BadInput, Skipped, Unreadable
from venire.sources.scratch import scratch_database

_CLASH = "its custom_id is used twice, so it cannot be paired; read one batch job at a time"
_ORPHAN = "a batch result without its request; pass the batch's input file as well"


class BatchJoin:
    def __init__(self) -> None:
        schema = "CREATE TABLE waiting (key PRIMARY KEY, place, half, clashes DEFAULT 0)"
        self._waiting = scratch_database(schema)

    def add(self, place: str, half: Half) -> Fields | Skipped | None:
        """None until both halves have come."""
        run = self._waiting.execute
        row = run("SELECT half, clashes FROM waiting WHERE key = ?", (half.key,)).fetchone()
        if row is None:
            encoded = msgspec.json.encode(half)
            run("INSERT INTO waiting VALUES (?, ?, ?, 0)", (half.key, place, encoded))
            return None
        other = msgspec.json.decode(row[0], type=Half)
        if other == half:
            return None
        if row[1] or other.is_result == half.is_result:
            run("UPDATE waiting SET clashes = 1 WHERE key = ?", (half.key,))
            raise BadInput(_CLASH)
        run("DELETE FROM waiting WHERE key = ?", (half.key,))
        return FAILED_CALL if half.failed or other.failed else _joined(half, other)

    def finish(self) -> Iterator[tuple[str, Fields] | Unreadable]:
        for place, encoded, clashes in self._waiting.execute(
            "SELECT place, half, clashes FROM waiting"
        ):
            half = msgspec.json.decode(encoded, type=Half)
            if clashes or half.is_result:
                yield Unreadable(place, _CLASH if clashes else _ORPHAN)
            else:
                yield place, _joined(half)

    def close(self) -> None:
        self._waiting.close()


def _joined(*halves: Half) -> Fields:
    given = {k: v for half in halves for k, v in half.fields.items() if v is not None}
    return {"id": halves[0].key, "response": None, **given}
