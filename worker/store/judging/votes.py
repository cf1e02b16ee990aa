"""Paid votes, by the key of the call that bought them."""

from collections.abc import Sequence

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


class StoredVote(msgspec.Struct, frozen=True, gc=False):
    key: bytes
    vote: Vote
    failed_at_limit: int | None  # a failure stands until the seat's output limit changes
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
    db.insert(_SAVE, list(rows.values()))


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
