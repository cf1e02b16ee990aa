"""Paid votes, by the key of the call that bought them, and the claims on votes being bought.

A process claims a vote before it calls the provider, so that no two processes pay for the same one.
A claim lasts while its owner renews its lease.
"""

from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from venire.judges import Vote
from venire.store.db.database import Database
from venire.store.db.text import as_json

_decode_vote = msgspec.json.Decoder(Vote).decode

_SAVE = """
    INSERT INTO votes VALUES {values}
    ON CONFLICT (vote_key) DO UPDATE SET
        vote = excluded.vote, reason = excluded.reason, bought_at = excluded.bought_at,
        failed_at_limit = excluded.failed_at_limit
    WHERE votes.failed_at_limit IS NOT NULL
"""
GRACE = 5.0  # seconds that owners have to renew their leases after an outage


class StoredVote(msgspec.Struct, frozen=True, gc=False):
    key: bytes
    vote: Vote
    failed_at_limit: int | None  # a failure is reused until the seat's output limit changes
    content_hash: str
    bought_at: float | None = None  # if not just now


def save_votes(db: Database, votes: Sequence[StoredVote], *, reasons: bool) -> None:
    rows = {
        stored.key: (
            stored.key,
            as_json(replace(stored.vote, reason=None)),
            stored.vote.reason if reasons else None,
            stored.failed_at_limit,
            stored.content_hash,
            stored.bought_at or db.now,
        )
        for stored in votes
    }
    db.insert(_SAVE, [rows[key] for key in sorted(rows)])  # in lock order


def vote_from(vote: str, reason: str | None) -> Vote:
    return replace(_decode_vote(vote), reason=reason)


def find_votes(db: Database, keys: Sequence[bytes]) -> dict[bytes, StoredVote]:
    sql = """
        SELECT vote_key, vote, CASE WHEN bought_at >= ? THEN reason END, failed_at_limit,
            content_hash
        FROM votes WHERE vote_key"""
    return {
        key: StoredVote(key, vote_from(vote, reason), limit, content_hash)
        for key, vote, reason, limit, content_hash in db.find(sql, keys, db.text_since)
    }


def renew_owner(db: Database, owner: str, lease: float) -> None:
    db.defer(
        "INSERT INTO owners VALUES (?, ?)"
        " ON CONFLICT (owner) DO UPDATE SET expires = excluded.expires",
        [owner, db.now + lease],
    )


def retire_owners(db: Database, owner: str) -> None:
    """Drop this owner's claims, and those of every owner that has died."""
    gone = f"SELECT owner FROM owners WHERE owner = ? OR expires <= ?{db.skip_locked}"
    db.defer(f"DELETE FROM owners WHERE owner IN ({gone})", [owner, _lapsed_by(db)])
    ownerless = "SELECT vote_key FROM claims WHERE owner NOT IN (SELECT owner FROM owners)"
    db.defer(f"DELETE FROM claims WHERE vote_key IN ({ownerless}{db.skip_locked})")


def claimed_later(db: Database, keys: Sequence[bytes]) -> Callable[[], set[bytes]]:
    sql = "SELECT vote_key FROM claims JOIN owners USING (owner) WHERE expires > ? AND vote_key"
    rows = db.find_later(sql, keys, _lapsed_by(db))
    return lambda: {key for (key,) in rows()}


def claim(db: Database, owner: str, keys: Sequence[bytes]) -> None:
    db.insert(
        "INSERT INTO claims VALUES {values}"
        " ON CONFLICT (vote_key) DO UPDATE SET owner = excluded.owner",
        [(key, owner) for key in keys],
    )


def claim_free(db: Database, owner: str, keys: Sequence[bytes]) -> None:
    """Claim votes that were just seen to be unclaimed, beside other processes."""
    if not db.is_alone:
        sql = "INSERT INTO claims VALUES {values} ON CONFLICT DO NOTHING"
        db.insert(sql, [(key, owner) for key in sorted(keys)])
        won = db.find_later("SELECT 1 FROM claims WHERE owner = ? AND vote_key", keys, owner)
        bought = db.find("SELECT 1 FROM votes WHERE vote_key", keys)
        if len(won()) == len(keys) and not bought:
            return
    db.require_lock()  # another process came first, or a dead one's claim is in the way
    claim(db, owner, keys)


def release_claims(db: Database, owner: str, keys: Sequence[bytes]) -> None:
    for among, part in db.among(keys):
        db.defer(f"DELETE FROM claims WHERE owner = ? AND vote_key {among}", [owner, *part])


def _lapsed_by(db: Database) -> float:
    """Nobody could renew during an outage. Taking over at once would buy their votes twice."""
    return 0 if db.now < db.recovered_at + GRACE else db.now
