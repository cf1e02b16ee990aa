"""One run's rows and results, in a temporary file, so that memory stays flat."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import msgspec

from venire.evidence.stats.rates import Cases
from venire.judges import Record
from venire.outcome import Outcome
from venire.pipeline.work import Work
from venire.sources.scratch import scratch_database
from venire.store.judging.variants import Variant, distinct

_SCHEMA = """
    PRAGMA cache_size = -2000;
    PRAGMA secure_delete = OFF;
    CREATE TABLE records (position INTEGER PRIMARY KEY, body BLOB);
    CREATE TABLE waiting (evaluator, draw, position, req_id, content_hash, variant, inclusion_p);
    CREATE TABLE results (
        evaluator, draw, position, req_id, content_hash, variant, inclusion_p,
        status, cause, passed, value, winner, basis, stage, flags, why, outcome, sampled_at, kept
    );
    CREATE TABLE asked (vote_key BLOB PRIMARY KEY) WITHOUT ROWID;
"""
_NOT_DONE = """
    SELECT draw, req_id, content_hash, variant FROM waiting WHERE evaluator = :id
    EXCEPT SELECT draw, req_id, content_hash, variant FROM results WHERE evaluator = :id
"""
_SAME_ID = """
    SELECT req_id, content_hash, variant, rowid FROM results
    WHERE evaluator = :id AND req_id IN (
        SELECT req_id FROM results WHERE evaluator = :id GROUP BY req_id HAVING COUNT(*) > 1
    ) ORDER BY req_id, content_hash, rowid
"""

_encode = msgspec.json.Encoder().encode
_decode_record = msgspec.json.Decoder(Record).decode
_decode_outcome = msgspec.json.Decoder(Outcome).decode
_decode_variant = msgspec.json.Decoder(Variant).decode


class Place(NamedTuple):
    draw: float
    position: int  # in the input


class Bucket(NamedTuple):
    """The results that agree in the fields before `n`."""

    status: str
    cause: str | None
    passed: int | None
    winner: str | None
    basis: str
    stage: str | None
    flags: str
    representative: bool  # within the part of the sample that was judged without a gap
    n: int
    weight: float  # summed, as are the next two
    squared_weight: float
    weighted_value: float | None
    why: str | None


class RunSpool:
    def __init__(self, *, keep_outcomes: bool) -> None:
        self._keep_outcomes = keep_outcomes
        self._db = scratch_database(_SCHEMA)

    def add_waiting(self, evaluator: str, works: Sequence[Work]) -> None:
        self._db.executemany(
            "INSERT OR IGNORE INTO records VALUES (?, ?)",
            [(work.ticket.position, _encode(work.record)) for work in works],
        )
        self._db.executemany(
            "INSERT INTO waiting VALUES (?, ?, ?, ?, ?, ?, ?)",
            [
                (evaluator, *w.ticket, w.record.id, w.content_hash, _variant(w), w.inclusion_p)
                for w in works
            ],
        )

    def waiting(self, evaluator: str) -> Iterator[Work]:
        """In the order of the sampling hash, so that any first part is a uniform sample."""
        self._db.execute("CREATE INDEX IF NOT EXISTS by_draw ON waiting (evaluator, draw)")
        rows = self._db.execute(
            "SELECT draw, position, content_hash, inclusion_p, body FROM waiting CROSS JOIN records"
            " USING (position) WHERE evaluator = ? ORDER BY draw",
            [evaluator],
        )
        for draw, position, content_hash, inclusion_p, body in rows:
            yield Work(_decode_record(body), content_hash, inclusion_p, Place(draw, position))

    def add_results(self, done: Iterable[tuple[Work, Outcome]], *, kept: bool = False) -> None:
        """`kept` outcomes were not judged by this run."""
        rows = [
            (
                *(
                    o.evaluator,
                    *work.ticket,
                    o.req_id,
                    o.content_hash,
                    _variant(work),
                    o.inclusion_p,
                ),
                *(
                    o.status,
                    o.cause,
                    o.passed,
                    o.value,
                    o.winner,
                    o.basis,
                    o.stage,
                    " ".join(o.flags),
                ),
                o.reason if o.cause else None,
                _encode(o) if self._keep_outcomes else None,
                *(work.inclusion_p, kept),
            )
            for work, o in done
        ]
        self._db.executemany(f"INSERT INTO results VALUES ({','.join('?' * 19)})", rows)

    def first_asking(self, vote_key: bytes) -> bool:
        return bool(self._db.execute("INSERT OR IGNORE INTO asked VALUES (?)", [vote_key]).rowcount)

    def drop_repeats(self, evaluator: str) -> int:
        """Count a request once, however often it was logged. Returns how many rows went."""
        repeats = array("q")
        for _, alike in groupby(self._db.execute(_SAME_ID, {"id": evaluator}), lambda row: row[:2]):
            first: dict[Variant, int] = {}
            for *_, variant, rowid in alike:
                if first.setdefault(_decode_variant(variant), rowid) != rowid:
                    repeats.append(rowid)
            repeats.extend(first[it] for it in first.keys() - distinct(list(first)))
        self._db.executemany("DELETE FROM results WHERE rowid = ?", zip(repeats))
        return len(repeats)

    def left(self, evaluator: str) -> tuple[int, float | None]:
        """How many rows got no outcome, and the least draw among them."""
        sql = f"SELECT COUNT(*), MIN(draw) FROM ({_NOT_DONE})"
        count, least = self._db.execute(sql, {"id": evaluator}).fetchone()
        return count, least

    def first_unfunded(self, evaluator: str, after: float) -> float | None:
        sql = (
            "SELECT MIN(draw) FROM results WHERE evaluator = ? AND cause = 'budget' AND draw > ?"
            " AND flags NOT LIKE '%too_dear%'"
        )
        least: float | None = self._db.execute(sql, [evaluator, after]).fetchone()[0]
        return least

    def reweigh(
        self, evaluator: str, rate: float, judged_below: float
    ) -> list[tuple[str, str, Variant, float]]:
        """Correct `inclusion_p`, and return the rows changed.

        A wider sample raises the chance of the rows that an earlier one drew, and a run that
        broke off lowers that of its own.
        """
        chance = "MAX((kept OR inclusion_p > :rate) * inclusion_p, MIN(sampled_at, :edge))"
        rows = self._db.execute(
            f"UPDATE results SET inclusion_p = {chance} WHERE evaluator = :id AND draw < :edge"
            f" AND inclusion_p != {chance} RETURNING req_id, content_hash, variant, inclusion_p",
            {"id": evaluator, "rate": rate, "edge": judged_below},
        )
        return [(req_id, text, _decode_variant(it), p) for req_id, text, it, p in rows]

    def buckets(self, evaluator: str, judged_below: float) -> list[Bucket]:
        rows = self._db.execute(
            "SELECT status, cause, passed, winner, basis, stage, flags, draw < :edge,"
            " COUNT(*), SUM(w), SUM(w * w), SUM(w * value), MIN(why) FROM"
            " (SELECT *, 1.0 / MIN(inclusion_p, :edge) AS w FROM results WHERE evaluator = :id)"
            " GROUP BY 1, 2, 3, 4, 5, 6, 7, 8",
            {"id": evaluator, "edge": judged_below},
        )
        return [Bucket(*row) for row in rows]

    def cases(self, evaluator: str, judged_below: float) -> Cases:
        """Groups results by case: the rows of one case share a draw."""
        rows = self._db.execute(
            "SELECT tries, passes, w, COUNT(*) FROM (SELECT COUNT(*) AS tries, SUM(passed) AS"
            " passes, AVG(1.0 / MIN(inclusion_p, :edge)) AS w FROM results WHERE evaluator = :id"
            " AND draw < :edge AND passed IS NOT NULL GROUP BY draw) GROUP BY 1, 2, 3",
            {"id": evaluator, "edge": judged_below},
        )
        return {(tries, passes, weight): count for tries, passes, weight, count in rows}

    def outcomes(self) -> Iterator[Outcome]:
        """In the order of the input."""
        sql = "SELECT outcome, inclusion_p FROM results ORDER BY position, evaluator"
        for outcome, chance in self._db.execute(sql):
            yield msgspec.structs.replace(_decode_outcome(outcome), inclusion_p=chance)

    def close(self) -> None:
        self._db.close()


def _variant(work: Work) -> bytes:
    return _encode((work.record.model, work.record.tags))
