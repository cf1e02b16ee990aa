"""The judged text: as the store captured it, or from the log that `view` was given."""

import weakref
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice

import msgspec

from venire.judges import Record
from venire.sources import Item
from venire.sources.scratch import scratch_database
from venire.sources.sealing import seal, unseal
from venire.store import Database
from venire.store.db.text import as_json, as_key
from venire.store.evidence.picks import Key, Pool, captured
from venire.store.judging.rollups import last_seq
from venire.store.reporting.browsing import judgments, judgments_after

_CHUNK = 500


class LogIndex:
    """A temporary index of the log's rows that have an outcome. They never enter the store.

    It is not thread-safe: use it only while holding the read connection.
    """

    def __init__(self, db: Database, items: Iterable[Item], *, keep_all: bool = False) -> None:
        """`keep_all` is for a log that cannot be read again, when more of it has been judged."""
        self._rows = scratch_database(
            "CREATE TABLE log (req_id TEXT, hash TEXT, record BLOB, UNIQUE (req_id, hash));"
            "CREATE TABLE ids (hash INTEGER PRIMARY KEY)"
        )
        weakref.finalize(self, self._rows.close)  # a page may still be reading a replaced index
        # The numbers of their outcomes, by evaluator, version and judged model.
        self._seqs: defaultdict[tuple[str, str, str], array[int]] = defaultdict(lambda: array("q"))
        self._last_seq = last_seq(db)
        self.read = 0
        records = (item for item in items if isinstance(item, Record))
        while chunk := list(islice(records, _CHUNK)):
            self.read += sum(record.unit == "call" for record in chunk)
            self._add(db, chunk, keep_all)

    @property
    def is_empty(self) -> bool:
        return not self._seqs

    def _add(self, db: Database, records: Sequence[Record], keep_all: bool) -> None:
        judged = defaultdict(list)
        for req_id, content, evaluator, version, model, seq in judgments(
            db, [it.id for it in records]
        ):
            judged[req_id, content].append(((evaluator, version, model), seq))
        judged_ids, ids = {req_id for req_id, _ in judged}, [as_key(it.id) for it in records]
        if not keep_all:
            sql = "INSERT OR IGNORE INTO ids SELECT value FROM json_each(?)"
            self._rows.execute(sql, [as_json(list(map(hash, ids)))])
        for req_id, record in zip(ids, records, strict=True):
            if not (keep_all or req_id in judged_ids):
                continue
            if (key := (req_id, record.content_hash())) in judged or keep_all:
                sql = "INSERT OR IGNORE INTO log VALUES (?, ?, ?)"
                if self._rows.execute(sql, [*key, seal(msgspec.json.encode(record))]).rowcount:
                    for segment, seq in judged.get(key, ()):
                        self._seqs[segment].append(seq)

    def catch_up(self, db: Database) -> bool:
        """Take in the newer outcomes. False if one may be of a row whose text was not kept."""
        while rows := judgments_after(db, self._last_seq, _CHUNK):
            sql = "SELECT req_id, hash FROM log WHERE req_id IN (SELECT value FROM json_each(?))"
            kept = set(self._rows.execute(sql, [as_json([row[0] for row in rows])]))
            sql = "SELECT 1 FROM ids WHERE hash IN (SELECT value FROM json_each(?))"
            lacking = [hash(row[0]) for row in rows if row[:2] not in kept]
            if self._rows.execute(sql, [as_json(lacking)]).fetchone():
                return False
            for row in rows:
                if row[:2] in kept:
                    self._seqs[row[2:5]].append(row[5])
            self._last_seq = rows[-1][5]
        return True

    def records(self, req_ids: Sequence[str]) -> dict[Key, Record]:
        sql = "SELECT * FROM log WHERE req_id IN (SELECT value FROM json_each(?))"
        rows = self._rows.execute(sql, [as_json(req_ids)])
        return {(key, hash): msgspec.json.decode(unseal(it), type=Record) for key, hash, it in rows}

    def seqs_in(self, pool: Pool) -> Sequence[int]:
        """The numbers of the outcomes that could be in the pool, labelled or not."""
        found = array("q")
        for (evaluator, version, model), seqs in self._seqs.items():
            if (evaluator, version) == pool[:2] and pool.segment in (None, model):
                found += seqs
        return found


def texts_of(db: Database, log: LogIndex | None, req_ids: Sequence[str]) -> dict[Key, Record]:
    return captured(db, req_ids) | (log.records(req_ids) if log else {})
