"""Browsers that are signed in. Kept in the store, a session holds for a whole fleet."""

from collections.abc import Sequence

from venire.store.db.database import Database


def begin_session(db: Database, digest: str, seconds: float) -> None:
    db.defer("DELETE FROM sessions WHERE expires < ?", [db.now])
    db.defer("INSERT INTO sessions VALUES (?, ?)", [digest, db.now + seconds])


def live_sessions(db: Database, digests: Sequence[str]) -> set[str]:
    sql = "SELECT digest FROM sessions WHERE expires > ? AND digest"
    return {digest for (digest,) in db.find(sql, digests, db.now)}


def end_sessions(db: Database, digests: Sequence[str]) -> None:
    db.each("DELETE FROM sessions WHERE digest", digests)
