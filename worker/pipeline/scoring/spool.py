"""One run's sampled rows, in a temporary file, so that memory stays flat."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from venire.judges import Record
from venire.outcome import Basis, Outcome
from venire.pipeline.work import Work
from venire.sources.scratch import scratch_database
from venire.store.judging.identity import Identity

# The long rows have a file of their own, so that they do not push the short ones out of the cache.
_SCHEMA = """
    ATTACH '' AS long;
    PRAGMA long.journal_mode = OFF;
    PRAGMA long.cache_size = -500;
    PRAGMA cache_size = -3000;
    PRAGMA secure_delete = OFF;
    CREATE TABLE long.records (position INTEGER PRIMARY KEY, body BLOB);
    CREATE TABLE sampled (
        evaluator, draw, position, file, req_id, prompt_hash, request, anonymous,
        content_hash, inclusion_p, identity, decided
    );
    CREATE TABLE long.results (evaluator, draw, position, outcome);
    CREATE TABLE asked (vote_key BLOB PRIMARY KEY) WITHOUT ROWID;
"""
_ADD = f"INSERT INTO sampled VALUES ({','.join('?' * 12)})"
_WAITING = "evaluator = ? AND decided IS NULL ORDER BY draw"
_IN_ORDER = "CREATE INDEX IF NOT EXISTS by_draw ON sampled (evaluator, draw) WHERE decided IS NULL"
_IN_TWO_FILES = """
    CREATE TABLE shared AS SELECT request, MIN(file) AS first FROM sampled
    GROUP BY request HAVING MIN(file) < MAX(file)
"""
# In a file whose ids are only row numbers, a request like an earlier file's is another one.
_KEEP_APART = """
    UPDATE sampled SET request = request + file * 65536
    WHERE file > (SELECT first FROM shared WHERE shared.request = sampled.request) AND file IN (
        SELECT file FROM (
            SELECT file, prompt = LAG(prompt) OVER (PARTITION BY req_id ORDER BY file) AS same
            FROM (SELECT file, req_id, MIN(prompt_hash) AS prompt FROM sampled GROUP BY 1, 2)
        ) GROUP BY file HAVING AVG(same) < 0.5
    )
"""
_SUPERSEDED = """
    CREATE TABLE superseded AS SELECT id, evaluator, waits FROM (
        SELECT rowid AS id, evaluator, decided IS NULL AS waits, file,
            MAX(file) OVER (PARTITION BY evaluator, request) AS last
        FROM sampled WHERE request IN (SELECT request FROM shared)
    ) WHERE file < last
"""


class Place(NamedTuple):
    draw: float
    position: int  # in the input
    file: int = 0


class Earlier(msgspec.Struct, gc=False, array_like=True):
    """Of the outcome whose verdict a row takes: what it keeps if it is that very row again."""

    run: int | None  # None if it is from before there were runs
    request: int
    ts: datetime | None
    basis: Basis | None
    cost_usd: float | None


class Decided(msgspec.Struct, gc=False, array_like=True):
    """A row that needs no judging, and its outcome."""

    outcome: Outcome
    identity: Identity
    earlier: Earlier | None = None


_encode = msgspec.json.Encoder().encode
_decode_record = msgspec.json.Decoder(Record).decode
_decode_outcome = msgspec.json.Decoder(Outcome).decode
_decode_identity = msgspec.json.Decoder(Identity).decode
_decode_decided = msgspec.json.Decoder(Decided).decode


class RunSpool:
    def __init__(self, *, keep_outcomes: bool) -> None:
        self._keep_outcomes = keep_outcomes
        self._db = scratch_database(_SCHEMA)

    def add_waiting(self, evaluator: str, works: Sequence[Work]) -> None:
        self._db.executemany(
            "INSERT OR IGNORE INTO records VALUES (?, ?)",
            [(work.ticket.position, _encode(work.record)) for work in works],
        )
        rows = [
            (
                *(evaluator, *w.ticket, w.record.id, it.prompt_hash, it.request, it.anonymous),
                *(w.content_hash, w.inclusion_p, _encode(it), None),
            )
            for w in works
            if (it := w.identity)
        ]
        self._db.executemany(_ADD, rows)

    def add_decided(self, evaluator: str, rows: Sequence[tuple[Place, Decided]]) -> None:
        values = [
            (
                *(evaluator, *place, row.outcome.req_id, it.prompt_hash, it.request),
                *(it.anonymous, None, None, None, _encode(row)),
            )
            for place, row in rows
            for it in [row.identity]
        ]
        self._db.executemany(_ADD, values)

    def merge_files(self, copied: Sequence[tuple[int, int]]) -> list[tuple[str, bool, int]]:
        """Keep one file's copy of each request. Counts the rest by evaluator and waiting.

        Rows with no id or time are known to be copies only by their positions, which are `copied`.
        """
        where = "FROM sampled WHERE anonymous AND position > ? AND position <= ?"
        dropped = []
        for span in copied:
            sql = f"SELECT evaluator, decided IS NULL, COUNT(*) {where} GROUP BY 1, 2"
            dropped += self._db.execute(sql, span).fetchall()
            self._db.execute(f"DELETE {where}", span)
        self._db.execute(_IN_TWO_FILES)
        if not self._db.execute("SELECT 1 FROM shared").fetchone():
            return dropped
        self._db.execute("CREATE INDEX shared_requests ON shared (request)")
        self._db.execute(_KEEP_APART)
        self._db.execute(_SUPERSEDED)
        self._db.execute("DELETE FROM sampled WHERE rowid IN (SELECT id FROM superseded)")
        sql = "SELECT evaluator, waits, COUNT(*) FROM superseded GROUP BY 1, 2"
        return dropped + self._db.execute(sql).fetchall()

    def waiting(self, evaluator: str, arrived: float | None = None) -> Iterator[Work]:
        """In the order of the sampling hash, so that any first part is a uniform sample.

        Rows with no time all get `arrived`, so that their times do not follow that order.
        """
        self._db.execute(_IN_ORDER)
        rows = self._db.execute(
            "SELECT draw, position, request, content_hash, inclusion_p, identity, body"
            f" FROM sampled CROSS JOIN records USING (position) WHERE {_WAITING}",
            [evaluator],
        )
        for draw, position, request, content_hash, chance, encoded, body in rows:
            identity = _decode_identity(encoded)
            identity.request = request
            record, place = _decode_record(body), Place(draw, position)
            yield Work(record, content_hash, chance, place, arrived, identity, size=len(body))

    def waiting_places(self, evaluator: str) -> Iterator[tuple[float, int]]:
        """The draws and positions of `waiting`."""
        self._db.execute(_IN_ORDER)
        return self._db.execute(f"SELECT draw, position FROM sampled WHERE {_WAITING}", [evaluator])

    def decided(self, evaluator: str) -> Iterator[Decided]:
        sql = "SELECT request, decided FROM sampled WHERE +evaluator = ? AND decided IS NOT NULL"
        for request, encoded in self._db.execute(sql, [evaluator]):
            row = _decode_decided(encoded)
            row.identity.request = request
            yield row

    def add_results(self, done: Iterable[tuple[Identity | None, Outcome]]) -> None:
        if self._keep_outcomes:
            rows = [(o.evaluator, it.draw, it.position, _encode(o)) for it, o in done if it]
            self._db.executemany("INSERT INTO results VALUES (?, ?, ?, ?)", rows)

    def first_asking(self, vote_key: bytes) -> bool:
        return bool(self._db.execute("INSERT OR IGNORE INTO asked VALUES (?)", [vote_key]).rowcount)

    def outcomes(self, covers: Mapping[str, float]) -> Iterator[Outcome]:
        """In the order of the input. An evaluator that broke off took a smaller sample."""
        sql = "SELECT draw, outcome FROM results ORDER BY position, evaluator"
        for draw, encoded in self._db.execute(sql):
            o = _decode_outcome(encoded)
            edge = covers[o.evaluator]
            yield msgspec.structs.replace(o, inclusion_p=edge) if draw < edge < o.inclusion_p else o

    def close(self) -> None:
        self._db.close()
