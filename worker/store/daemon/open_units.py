"""Traces and sessions that wait for their end. Any process may add to one, or close it.

Processes add, claim and close side by side. Rows are locked in the order of their keys.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple

import msgspec

from venire.judges import Unit
from venire.store.db.database import Database, Row
from venire.store.db.text import as_json, as_key

MAX_AGE = 86_400.0
LAST_CALL = MAX_AGE - 600  # one that is still busy is closed now, while its text is there
MAX_UNIT_BYTES = 16 * 2**20

NO_ROOM, TOO_LONG, PURGED = "backlog", "too_long", "purged"

_CLAIMED_BYTES = 8 * 2**20
_STEP = 1000

_ADD = f"""
    INSERT INTO open_units AS u (
        unit_key, unit, session_key, opened_at, touched_at, quiet, due_at, parts, bytes, lost
    ) VALUES {{values}} ON CONFLICT (unit_key) DO UPDATE SET
        session_key = COALESCE(u.session_key, excluded.session_key),
        touched_at = excluded.touched_at,
        quiet = excluded.quiet,
        due_at = CASE WHEN excluded.due_at < u.opened_at + {LAST_CALL}
            THEN excluded.due_at ELSE u.opened_at + {LAST_CALL} END,
        parts = u.parts + excluded.parts,
        bytes = u.bytes + excluded.bytes,
        lost = COALESCE(u.lost, excluded.lost)
"""
# A session is not idle while one of its traces is open.
_DUE = f"""
    FROM open_units AS u WHERE unit = ? AND due_at <= ? AND claimed_until <= ? AND (
        due_at >= opened_at + {LAST_CALL} OR NOT EXISTS (
            SELECT 1 FROM open_units AS t
            WHERE t.session_key = u.unit_key AND t.closed_parts < t.parts
        )
    ) ORDER BY due_at LIMIT ?
"""
_FINISH = """
    UPDATE open_units SET claim = NULL, claimed_until = 0, closed_parts = ?, judged_steps = ?,
        due_at = CASE WHEN parts > ? THEN due_at ELSE ? END
    WHERE unit_key = ?
"""


class Part(NamedTuple):
    unit: Unit
    unit_id: str
    content: bytes
    ids: Sequence[str]
    quiet: float
    session: str | None = None
    bare: bytes | None = None  # the same with no text; given only while the store is full
    touched_at: float | None = None  # if not now


class DueUnit(NamedTuple):
    key: str
    opened_at: float
    touched_at: float
    parts: int
    closed_parts: int
    judged_steps: int
    lost: str | None
    contents: list[bytes]  # in the order that they came
    ids: list[str]


class Closed(NamedTuple):
    key: str
    parts: int  # that it had when it was claimed
    closed_parts: int
    judged_steps: int
    keep_until: float | None  # None deletes it


class Closing(NamedTuple):
    claim: str
    units: Sequence[Closed]
    for_sessions: Sequence[Part]


class Earlier(NamedTuple):
    """What the stream has of some units, by their ids."""

    texts: dict[str, set[str]]  # the content hashes that have an outcome or wait for one
    queued: set[str]


class _State(NamedTuple):
    unit_key: str
    touched_at: float
    quiet: float
    parts: int
    bytes: int
    lost: str | None


def key_of(unit: Unit, unit_id: str) -> str:
    """Holds no id, so that a purged unit's row can stay, and turn its later parts away."""
    return f"{unit}:{sha256(unit_id.encode(errors='replace')).hexdigest()[:32]}"


def add_parts(db: Database, parts: Sequence[Part]) -> None:
    """A part that comes twice is stored once."""
    keys = [key_of(part.unit, part.unit_id) for part in parts]
    sql = f"SELECT {', '.join(_State._fields)} FROM open_units WHERE unit_key"
    states = {row[0]: _State._make(row) for row in db.find(sql, list(set(keys)))}
    known = set(db.find("SELECT unit_key, digest FROM unit_parts WHERE unit_key", list(states)))
    before, stored = dict(states), []
    changed: dict[str, tuple[Unit, str | None]] = {}
    for key, part in zip(keys, parts, strict=True):
        state = states.get(key) or _State(key, 0, part.quiet, 0, 0, NO_ROOM if part.bare else None)
        digest = sha256(part.content).hexdigest()[:32]
        if state.lost == PURGED or (key, digest) in known:
            continue
        known.add((key, digest))
        content = part.bare if part.bare and state.lost else part.content
        if state.bytes + len(content) > MAX_UNIT_BYTES and state.parts:
            content, state = b"", state._replace(lost=state.lost or TOO_LONG)
        else:
            stored.append((key, digest, state.parts, as_json(part.ids), content))
        states[key] = state._replace(
            touched_at=max(state.touched_at, part.touched_at or db.now),
            quiet=min(state.quiet, part.quiet),
            parts=state.parts + 1,
            bytes=state.bytes + len(content),
        )
        session = part.session and key_of("session", part.session)
        changed[key] = part.unit, session or changed.get(key, (None, None))[1]
    rows = []
    for key in sorted(changed):
        new, old = states[key], before.get(key)
        due = min(new.touched_at + new.quiet, db.now + LAST_CALL)
        added = (new.parts - old.parts, new.bytes - old.bytes) if old else (new.parts, new.bytes)
        opened = min(db.now, new.touched_at)
        rows.append((key, *changed[key], opened, new.touched_at, new.quiet, due, *added, new.lost))
    db.insert(_ADD, rows)
    db.insert("INSERT INTO unit_parts VALUES {values} ON CONFLICT DO NOTHING", stored)


def are_open(db: Database, keys: Sequence[str]) -> list[str]:
    return [key for (key,) in db.find("SELECT unit_key FROM open_units WHERE unit_key", keys)]


def drop_units(db: Database, keys: Sequence[str]) -> int:
    """Skips any that another process is writing to."""
    gone = []
    for among, part in db.among(keys):
        locked = f"SELECT unit_key FROM open_units WHERE unit_key {among}{db.skip_locked}"
        sql = f"DELETE FROM open_units WHERE unit_key IN ({locked}) RETURNING unit_key"
        gone += [key for (key,) in db.query(sql, part)]
    db.each("DELETE FROM unit_parts WHERE unit_key", gone)
    return len(gone)


def due_units(db: Database) -> list[Unit]:
    """The kinds of unit of which some are due. Traces come first, as sessions wait for them."""
    kinds: tuple[Unit, ...] = ("trace", "session")
    return [unit for unit in kinds if db.query(f"SELECT 1 {_DUE}", [unit, db.now, db.now, 1])]


def claim_due(db: Database, unit: Unit, claim: str, most: int, lease: float) -> list[DueUnit]:
    """Those with nothing new since they were closed come without their contents."""
    columns = "unit_key, opened_at, touched_at, parts, closed_parts, judged_steps, lost, bytes"
    rows = db.query(f"SELECT {columns} {_DUE}{db.skip_locked}", [unit, db.now, db.now, most])
    due: dict[str, DueUnit] = {}
    room = _CLAIMED_BYTES
    for *row, size in rows:
        if room > 0:
            it = due[row[0]] = DueUnit._make((*row, [], []))
            room -= size * (it.parts > it.closed_parts)
    sql = "UPDATE open_units SET claim = ?, claimed_until = ? WHERE unit_key"
    db.each(sql, list(due), claim, db.now + lease)
    grown = [it.key for it in due.values() if it.parts > it.closed_parts and it.lost != PURGED]
    sql = "SELECT place, digest, unit_key, ids, content FROM unit_parts WHERE unit_key"
    for _, _, key, ids, content in sorted(db.find(sql, grown)):
        due[key].contents.append(content)
        due[key].ids.extend(msgspec.json.decode(ids))
    return list(due.values())


def earlier_of(db: Database, unit_ids: Sequence[str], evaluators: Collection[Row]) -> Earlier:
    """`evaluators` are pairs of an id and a version."""
    ids, names = {as_key(it): it for it in unit_ids}, {name for name, _ in evaluators}
    earlier = Earlier(defaultdict(set), set())
    sql = "SELECT req_id, content_hash, evaluator FROM queue WHERE req_id"
    for key, text, evaluator in db.find(sql, list(ids)):
        if evaluator in names:
            earlier.texts[ids[key]].add(text)
            earlier.queued.add(ids[key])
    sql = "SELECT req_id, content_hash, run, evaluator, eval_ver FROM outcomes WHERE req_id"
    for key, text, run, *version in db.find(sql, list(ids)):
        if not run and tuple(version) in evaluators:
            earlier.texts[ids[key]].add(text)
    return earlier


def finish(db: Database, closing: Closing) -> bool:
    """Changes nothing, and says so, if a purge or another process has taken one of the units."""
    keys = sorted(it.key for it in closing.units)
    sql = "SELECT unit_key, parts FROM open_units WHERE claim = ? AND unit_key"
    if len(db.find(sql, keys, closing.claim)) < len(keys):
        return False
    add_parts(db, closing.for_sessions)
    for among, part in db.among(keys):
        db.lock_rows(f"SELECT 1 FROM open_units WHERE unit_key {among} ORDER BY unit_key", part)
    now: dict[str, int] = dict(db.find(sql, keys, closing.claim))
    if len(now) < len(keys):  # taken just now; the write is repeated, and ends at the check above
        db.require_lock()
    done = {it.key for it in closing.units if not it.keep_until and now.get(it.key) == it.parts}
    drop_units(db, list(done))
    for it in closing.units:
        if it.key not in done:
            db.defer(
                _FINISH, [it.closed_parts, it.judged_steps, it.parts, it.keep_until or 0.0, it.key]
            )
    return True


def totals(db: Database) -> tuple[int, int]:
    """The number of open units, and their bytes."""
    ((count, size),) = db.query("SELECT COUNT(*), COALESCE(SUM(bytes), 0) FROM open_units")
    return count, size


def too_old(db: Database) -> list[tuple[str, bool]]:
    """Their keys, and whether each has parts that were never judged."""
    sql = "SELECT unit_key, closed_parts < parts FROM open_units WHERE opened_at < ? LIMIT ?"
    return [(key, bool(new)) for key, new in db.query(sql, [db.now - MAX_AGE + 60, _STEP])]


def longest_closed(db: Database) -> list[str]:
    """Those that are only kept in case they go on. They are the first to give way."""
    sql = "SELECT unit_key FROM open_units WHERE closed_parts = parts ORDER BY touched_at LIMIT ?"
    return [key for (key,) in db.query(sql, [10 * _STEP])]


def holding(db: Database, req_ids: Collection[str]) -> Iterator[tuple[str, str]]:
    """The key of each unit that holds one of these ids, with that id. It reads every part's ids."""
    last: Row = "", ""
    sql = "SELECT unit_key, digest, ids FROM unit_parts WHERE (unit_key, digest) > (?, ?)"
    while rows := db.query(f"{sql} ORDER BY unit_key, digest LIMIT {_STEP}", last):
        last = rows[-1][:2]
        for key, _, ids in rows:
            yield from ((key, it) for it in msgspec.json.decode(ids) if it in req_ids)


def purge_units(db: Database, keys: Sequence[str]) -> int:
    """Their sessions go too, since later calls repeat the history. Returns the parts deleted."""
    sessions = db.find("SELECT session_key FROM open_units WHERE unit_key", keys)
    every = sorted({*keys, *(key for (key,) in sessions if key)})
    rows = [
        (key, key.partition(":")[0], None, db.now, db.now, 0.0, db.now, 0, 0, PURGED)
        for key in every
    ]
    db.insert(_ADD, rows)
    sql = f"""
        UPDATE open_units SET lost = ?, bytes = 0, closed_parts = parts, claim = NULL,
            claimed_until = 0, due_at = opened_at + {LAST_CALL} WHERE unit_key
    """
    db.each(sql, every, PURGED)
    return db.each("DELETE FROM unit_parts WHERE unit_key", every)
