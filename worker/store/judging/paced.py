"""Remembers the requests that came during pacing, so that each is in at most one stratum.

One that comes again moves to the stratum of its greatest chance. It leaves the strata once it is
taken unpaced, and for as long as a run has judged the full sample that it is in.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from venire.store.db.database import Database
from venire.store.judging.runs import Sample, rows_of
from venire.store.judging.standing import STANDING, STEP, part_of
from venire.store.judging.stream import Offered, StreamCounts

REMEMBERED = 1_000_000  # the latest numbers, shared with the queue; an older request stays counted

Key = tuple[int, str, str]  # a request's number, an evaluator and its version

_COLUMNS = f"number, request, is_counted, {', '.join(Offered._fields)}"
_ADD = f"INSERT INTO paced (counted_at, {_COLUMNS}) VALUES {{values}} ON CONFLICT DO NOTHING"
# A row past the point where a cap stopped its run was not judged.
_CHANCES = f"""
    SELECT request, evaluator, eval_ver, inclusion_p FROM outcomes
    WHERE standing = {STANDING} AND open_run IS NULL
        AND (run = 0 OR COALESCE(cause, '') != 'budget') AND request
"""
_OLD = """
    DELETE FROM paced WHERE number IN (SELECT number FROM paced ORDER BY number LIMIT ?)
        AND (counted_at < ? OR number <= (SELECT MAX(number) FROM paced) - ?)
"""


class _Paced(NamedTuple):
    number: int
    request: int
    is_counted: bool
    offered: Offered


def count_paced(db: Database, counts: StreamCounts, offers: Sequence[tuple[int, Offered]]) -> None:
    """Each offer comes with its request's number."""
    best: dict[Key, Offered] = {}
    for request, offer in sorted(offers, key=lambda pair: pair[1].chance):
        timed = offer._replace(ts=db.now) if offer.ts is None else offer
        best[request, offer.evaluator, offer.eval_ver] = timed
    if not best:
        return
    chances = _standing_chances(db, best)
    new = {  # in lock order
        key: _Paced(number, key[0], chances.get(key, 0) < best[key].sample_rate, best[key])
        for number, key in zip(db.queue_numbers(len(best)), sorted(best), strict=True)
    }
    _insert(db, new.values())
    # The insert passed over each request that this or another process had stored before.
    numbers = [it.number for it in new.values()]
    added = {number for (number,) in db.find("SELECT number FROM paced WHERE number", numbers)}
    again = [key for key, it in new.items() if it.number not in added]
    for key, old in _stored(db, again).items():
        if (it := new[key]).offered.chance > old.offered.chance:
            if old.offered.taken:  # its outcome keeps its time
                new[key] = it = it._replace(offered=it.offered._replace(ts=old.offered.ts))
            _remove(db, counts, [old])
            _insert(db, [it])
            added.add(it.number)
    for it in new.values():
        if it.is_counted and it.number in added:
            counts.add_to_stratum(it.offered)


def uncount_paced(db: Database, counts: StreamCounts, keys: Iterable[Key]) -> None:
    """For requests that were withdrawn, or have come again unpaced.

    `keys` is not iterated if nothing is paced, so a generator then costs nothing.
    """
    if _any_paced(db):
        _remove(db, counts, list(_stored(db, keys).values()))


def recount_paced(db: Database, sample: Sample) -> None:
    """After a run's outcomes have begun or ceased to stand."""
    if not _any_paced(db):
        return
    counts, version = StreamCounts(), (sample.evaluator, sample.eval_ver)
    for start in range(sample.first_seq, sample.last_seq + 1, STEP):
        requests = db.query(f"SELECT request FROM outcomes WHERE {rows_of(part_of(sample, start))}")
        stored = _stored(db, [(request, *version) for (request,) in requests])
        chances = _standing_chances(db, stored)
        changed = [
            it
            for key, it in stored.items()
            if it.is_counted != (chances.get(key, 0) < it.offered.sample_rate)
        ]
        if changed:
            db.require_lock()
            flip = "UPDATE paced SET is_counted = 1 - is_counted WHERE number"
            db.each(flip, [it.number for it in changed])
        for it in changed:
            counts.add_to_stratum(it.offered, -1 if it.is_counted else 1)
    counts.save(db)


def forget_old_paced(db: Database, before: float, most: int) -> int:
    return db.execute(_OLD, [most, before, REMEMBERED])


def _any_paced(db: Database) -> bool:
    return bool(db.query("SELECT 1 FROM paced LIMIT 1"))


def _insert(db: Database, rows: Iterable[_Paced]) -> None:
    db.insert(_ADD, [(db.now, *it[:2], int(it.is_counted), *it.offered) for it in rows])


def _remove(db: Database, counts: StreamCounts, rows: Sequence[_Paced]) -> None:
    if rows:
        db.require_lock()
        db.each("DELETE FROM paced WHERE number", [it.number for it in rows])
    for it in rows:
        if it.is_counted:
            counts.add_to_stratum(it.offered, -1)


def _stored(db: Database, keys: Iterable[Key]) -> dict[Key, _Paced]:
    wanted = set(keys)
    rows = db.find(f"SELECT {_COLUMNS} FROM paced WHERE request", list({it[0] for it in wanted}))
    return {
        key: _Paced(number, request, bool(is_counted), Offered._make(rest))
        for number, request, is_counted, *rest in rows
        if (key := (request, rest[0], rest[1])) in wanted
    }


def _standing_chances(db: Database, keys: Iterable[Key]) -> dict[Key, float]:
    rows = db.find(_CHANCES, list({key[0] for key in keys}))
    return {(request, name, version): chance for request, name, version, chance in rows}
