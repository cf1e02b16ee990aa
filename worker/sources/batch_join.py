"""Joins a batch job's requests to its results, in whatever order the files come."""

from collections.abc import Iterator

import msgspec

from venire.sources.fragments import BatchEntry, Fields
from venire.sources.items import FAILED_CALL, BadInput, Skipped, Unreadable
from venire.sources.scratch import scratch_database
from venire.sources.sealing import seal, unseal

_CLASH = "its custom_id is used twice, so it cannot be paired; read one batch job at a time"
_ORPHAN = "a batch result without its request; pass the batch's input file as well"


class BatchJoin:
    def __init__(self) -> None:
        schema = "CREATE TABLE waiting (key PRIMARY KEY, place, entry, clashes DEFAULT 0)"
        self._waiting = scratch_database(schema)

    def add(self, place: str, entry: BatchEntry) -> Fields | Skipped | None:
        """None until the request and the result have come."""
        run = self._waiting.execute
        row = run("SELECT entry, clashes FROM waiting WHERE key = ?", (entry.key,)).fetchone()
        if row is None:
            encoded = seal(msgspec.json.encode(entry))
            run("INSERT INTO waiting VALUES (?, ?, ?, 0)", (entry.key, place, encoded))
            return None
        other = msgspec.json.decode(unseal(row[0]), type=BatchEntry)
        if other == entry:
            return None
        if row[1] or other.is_result == entry.is_result:
            run("UPDATE waiting SET clashes = 1 WHERE key = ?", (entry.key,))
            raise BadInput(_CLASH)
        run("DELETE FROM waiting WHERE key = ?", (entry.key,))
        return FAILED_CALL if entry.failed or other.failed else _joined(entry, other)

    def finish(self) -> Iterator[tuple[str, Fields] | Unreadable]:
        for place, encoded, clashes in self._waiting.execute(
            "SELECT place, entry, clashes FROM waiting"
        ):
            entry = msgspec.json.decode(unseal(encoded), type=BatchEntry)
            if clashes or entry.is_result:
                yield Unreadable(place, _CLASH if clashes else _ORPHAN)
            else:
                yield place, _joined(entry)

    def close(self) -> None:
        self._waiting.close()


def _joined(*entries: BatchEntry) -> Fields:
    given = {k: v for entry in entries for k, v in entry.fields.items() if v is not None}
    return {"id": entries[0].key, "response": None, **given}
