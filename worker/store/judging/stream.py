"""Counts the rows that the daemon reads, sampled or not, and adds the counts to the fleet's."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from venire.judges import Record
from venire.store.db.database import Database, Row
from venire.store.db.text import as_key, tags_from
from venire.store.judging.rollups import HOUR, band_of

Version = tuple[str, str]  # an evaluator and its `eval_ver`

# Subtraction leaves rounding errors where a sum should be zero.
_AFTER_REMOVAL = (
    "DELETE FROM strata WHERE n <= 0",
    "UPDATE strata SET w = 0 WHERE taken = 0 AND w != 0",
    "UPDATE strata SET thinned = 0 WHERE taken = n AND thinned != 0",
)


class Hour(NamedTuple):
    """An hour's start, and some rows' first and last time in it. None is for rows with no time."""

    start: int | None = None
    first: float = 0
    last: float = 0


class Offered(NamedTuple):
    """A request of the full sample, whose `chance` pacing may have put under `sample_rate`."""

    evaluator: str
    eval_ver: str
    ts: float | None
    model: str
    tags: str  # as JSON; only a paced request's are counted
    sample_rate: float
    chance: float
    taken: int


def by_hour(records: Iterable[Record]) -> dict[Hour, list[Record]]:
    groups: defaultdict[Hour, list[Record]] = defaultdict(list)
    timed: defaultdict[float, list[Record]] = defaultdict(list)
    for record in records:
        (timed[record.ts.timestamp() // HOUR] if record.ts else groups[_UNTIMED]).append(record)
    for number, some in timed.items():
        times = [record.ts for record in some if record.ts]
        groups[Hour(int(number) * HOUR, min(times).timestamp(), max(times).timestamp())] = some
    return groups


def _hour_of(record: Record) -> Hour:
    return _hour_at(record.ts.timestamp() if record.ts else None)


def _hour_at(ts: float | None) -> Hour:
    return _UNTIMED if ts is None else Hour(int(ts // HOUR) * HOUR, ts, ts)


_UNTIMED = Hour()


class _Table:
    """Sums that wait to be added to a table. A key begins with the hour's start."""

    def __init__(self, name: str, keys: Sequence[str], sums: Sequence[str]) -> None:
        self.rows: dict[Row, list[float]] = {}  # the first and the last time, then the sums
        self._name, self._keys, self._sums = name, keys, sums

    def add(self, key: Row, values: Sequence[float]) -> None:
        if (row := self.rows.get(key)) is None:
            self.rows[key] = list(values)
            return
        row[0], row[1] = min(row[0], values[0]), max(row[1], values[1])
        for index in range(2, len(row)):
            row[index] += values[index]

    def save(self, db: Database) -> None:
        if not self.rows:
            return
        # A row with no time gets the store's, as its outcome will.
        name, timed = self._name, _Table(self._name, self._keys, self._sums)
        for key, row in self.rows.items():
            if key[0] is None:
                timed.add((int(db.now // HOUR) * HOUR, *key[1:]), [db.now, db.now, *row[2:]])
            else:
                timed.add(key, row)
        keys = ", ".join(self._keys)
        db.insert(
            f"INSERT INTO {name} ({keys}, first_ts, last_ts, {', '.join(self._sums)}, counted_at)"
            f" VALUES {{values}} ON CONFLICT ({keys}) DO UPDATE SET"
            f" {', '.join(f'{it} = {name}.{it} + excluded.{it}' for it in self._sums)},"
            f" first_ts = CASE WHEN excluded.first_ts < {name}.first_ts"
            f" THEN excluded.first_ts ELSE {name}.first_ts END,"
            f" last_ts = CASE WHEN excluded.last_ts > {name}.last_ts"
            f" THEN excluded.last_ts ELSE {name}.last_ts END, counted_at = excluded.counted_at",
            [(*key, *row, db.now) for key, row in sorted(timed.rows.items())],  # in lock order
        )


class StreamCounts:
    """Counts that are not yet in the store."""

    def __init__(self) -> None:
        keys = ("start", "evaluator", "eval_ver")
        self._buckets = _Table("stream_counts", (*keys, "bucket"), ("n",))
        self._strata = _Table(
            "strata",
            (*keys, "band", "model", "tag"),
            ("n", "paced", "taken", "eligible", "thinned", "w"),
        )
        self._has_removed = False

    def count(self, version: Version, hour: Hour, buckets: Mapping[str, int]) -> None:
        for bucket, n in buckets.items():
            if n:
                key = hour.start, *map(as_key, version), bucket
                self._buckets.add(key, (hour.first, hour.last, n))

    def count_repeat(self, version: Version, record: Record) -> None:
        """It was taken, but has been judged or queued before."""
        self.count(version, _hour_of(record), {"sampled": -1, "repeated": 1})

    def uncount(self, version: Version, record: Record, bucket: str) -> None:
        self.count(version, _hour_of(record), {bucket: -1})

    def count_offer(self, version: Version, record: Record, taken: bool) -> None:
        self.count(
            version, _hour_of(record), {"not_sampled": -1, "sampled" if taken else "thinned": 1}
        )

    def add_to_stratum(self, it: Offered, sign: int = 1) -> None:
        """A `sign` of -1 takes it out again, in a transaction that has no other writer."""
        hour, each, taken = _hour_at(it.ts), sign / it.sample_rate, sign * it.taken
        paced = sign * (it.chance < it.sample_rate)
        sums = sign, paced, taken, each, each * (not taken), taken / it.chance
        key = hour.start, it.evaluator, it.eval_ver, band_of(it.chance), it.model
        for tag in {"", *tags_from(it.tags)}:
            self._strata.add((*key, as_key(tag)), (hour.first, hour.last, *sums))
        self._has_removed |= sign < 0

    def update(self, other: Self) -> None:
        for ours, theirs in (self._buckets, other._buckets), (self._strata, other._strata):
            for key, row in theirs.rows.items():
                ours.add(key, row)

    def save(self, db: Database) -> None:
        self._buckets.save(db)
        self._strata.save(db)
        for sql in _AFTER_REMOVAL if self._has_removed else ():
            db.defer(sql)


def texts_in_stream(db: Database, version: Version, content_hashes: Sequence[str]) -> int:
    """How many of these the daemon has judged. It reads every outcome, if a daemon has run."""
    own = "evaluator = ? AND eval_ver = ?"
    if not (
        content_hashes and db.query(f"SELECT 1 FROM stream_counts WHERE {own} LIMIT 1", version)
    ):
        return 0
    sql = f"SELECT DISTINCT content_hash FROM outcomes WHERE run = 0 AND prompt_hash != 0 AND {own}"
    return len(db.find(f"{sql} AND content_hash", content_hashes, *version))
