"""Named leases: one process of a fleet at a time runs a task or sends to a sink.

A row of `turns` is a lease. While it has an owner, `expires` is when it lapses unless renewed.
Once released, `expires` is the earliest time at which it can be acquired again.
"""

from venire.store.db.database import Database

_ACQUIRE = """
    INSERT INTO turns VALUES (?, ?, ?, 0) ON CONFLICT (destination) DO UPDATE
    SET owner = excluded.owner, expires = excluded.expires
    WHERE turns.owner = excluded.owner
        OR (turns.expires <= ? AND (turns.owner IS NOT NULL OR turns.expires <= ?))
"""
_RELEASE = """
    UPDATE turns SET owner = NULL, expires = ?, failures = ? WHERE destination = ? AND owner = ?
"""


def acquire_lease(db: Database, name: str, owner: str, seconds: float, interval: float = 0) -> bool:
    """Acquire or renew it. After a release, it must have been free for `interval` seconds."""
    return bool(db.execute(_ACQUIRE, [name, owner, db.now + seconds, db.now, db.now - interval]))


def release_lease(db: Database, name: str, owner: str, delay: float = 0, failures: int = 0) -> None:
    """`delay` and `failures` let the whole fleet share one back-off."""
    db.execute(_RELEASE, [db.now + delay, failures, name, owner])


def is_free(db: Database, name: str) -> bool:
    return not db.query("SELECT 1 FROM turns WHERE destination = ? AND expires > ?", [name, db.now])


def failures_in_a_row(db: Database, name: str) -> int:
    rows = db.query("SELECT failures FROM turns WHERE destination = ?", [name])
    return rows[0][0] if rows else 0
