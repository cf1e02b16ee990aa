"""Who is buying which vote, so that no two buy the same one."""

from collections.abc import Sequence

from venire.store.db.database import Database

GRACE = 5.0


def renew_owner(db: Database, owner: str, lease: float) -> None:
    db.defer(
        "INSERT INTO owners VALUES (?, ?)"
        " ON CONFLICT (owner) DO UPDATE SET expires = excluded.expires",
        [owner, db.now + lease],
    )


def retire_owners(db: Database, owner: str) -> None:
    """Drop this owner's claims, and those of every owner that has died."""
    db.defer("DELETE FROM owners WHERE owner = ? OR expires <= ?", [owner, _lapsed_by(db)])
    db.defer("DELETE FROM claims WHERE owner NOT IN (SELECT owner FROM owners)")


def claimed(db: Database, keys: Sequence[bytes]) -> set[bytes]:
    sql = "SELECT vote_key FROM claims JOIN owners USING (owner) WHERE expires > ? AND vote_key"
    return {key for (key,) in db.find(sql, keys, _lapsed_by(db))}


def claim(db: Database, owner: str, keys: Sequence[bytes]) -> None:
    db.insert(
        "INSERT INTO claims VALUES {values}"
        " ON CONFLICT (vote_key) DO UPDATE SET owner = excluded.owner",
        [(key, owner) for key in keys],
    )


def release_claims(db: Database, owner: str, keys: Sequence[bytes]) -> None:
    for among, part in db.among(keys):
        db.defer(f"DELETE FROM claims WHERE owner = ? AND vote_key {among}", [owner, *part])


def _lapsed_by(db: Database) -> float:
    """Nobody could renew during an outage. Taking over at once would buy their votes twice."""
    return 0 if db.now < db.back_at + GRACE else db.now
