"""Chores that one process does for a whole fleet."""

from venire.store.db.database import Database
from venire.store.judging.votes import renew_owner

_BEGIN = """
    INSERT INTO duties VALUES (?, ?, 0) ON CONFLICT (name) DO UPDATE SET owner = excluded.owner
    WHERE duties.ended_at <= ? AND (
        duties.owner IN ('', excluded.owner)
        OR duties.owner NOT IN (SELECT owner FROM owners WHERE expires > ?)
    )
"""


def begin_duty(db: Database, name: str, owner: str, every: float, lease: float) -> bool:
    """Take it on, if it is due and no living process is at it."""
    if begun := bool(db.execute(_BEGIN, [name, owner, db.now - every, db.now])):
        renew_owner(db, owner, lease)
    return begun


def end_duty(db: Database, name: str, owner: str) -> None:
    sql = "UPDATE duties SET owner = '', ended_at = ? WHERE name = ? AND owner = ?"
    db.execute(sql, [db.now, name, owner])
