"""The judged text: as the store captured it, or from the log that `view` was given."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from random import Random

import msgspec

from venire.judges import Record
from venire.sources import Item
from venire.sources.scratch import scratch_database
from venire.store import Database
from venire.store.labels import known_contents
from venire.store.picks import Key, captured
from venire.store.text import as_json, as_key

_CHUNK = 500


class Log:
    """The rows of a log that have an outcome. They are not put in the store.

    Only code that holds the reader's connection uses it, so one thread at a time.
    """

    def __init__(self, db: Database, items: Iterable[Item]) -> None:
        self._rows = scratch_database(
            "CREATE TABLE log (req_id TEXT, hash TEXT, record TEXT, UNIQUE (req_id, hash))"
        )
        self.read = 0
        records = (item for item in items if isinstance(item, Record))
        while chunk := [(as_key(it.id), it) for it in islice(records, _CHUNK)]:
            self.read += len(chunk)
            known = known_contents(db, [req_id for req_id, _ in chunk])
            hashed = ((req_id, it.content_hash(), it) for req_id, it in chunk if req_id in known)
            self._rows.executemany(
                "INSERT OR IGNORE INTO log VALUES (?, ?, ?)",
                [(key, hash, as_json(it)) for key, hash, it in hashed if hash in known[key]],
            )
        self.judged: int = self._rows.execute("SELECT COUNT(*) FROM log").fetchone()[0]

    def records(self, req_ids: Sequence[str]) -> dict[Key, Record]:
        sql = "SELECT * FROM log WHERE req_id IN (SELECT value FROM json_each(?))"
        rows = self._rows.execute(sql, [as_json(req_ids)])
        return {(key, hash): msgspec.json.decode(it, type=Record) for key, hash, it in rows}

    def shuffled(self, chance: Random) -> Iterator[set[Key]]:
        """All of its rows, in random handfuls."""
        sql = "SELECT req_id, hash FROM log WHERE rowid IN (SELECT value FROM json_each(?))"
        numbers = range(1, self.judged + 1)
        # The first handful nearly always does, and spares shuffling a long log.
        for size in (min(_CHUNK, self.judged), self.judged):
            order = iter(chance.sample(numbers, size))
            while handful := list(islice(order, _CHUNK)):
                yield set(self._rows.execute(sql, [as_json(handful)]))


def texts_of(db: Database, log: Log | None, req_ids: Sequence[str]) -> dict[Key, Record]:
    return captured(db, req_ids) | (log.records(req_ids) if log else {})
