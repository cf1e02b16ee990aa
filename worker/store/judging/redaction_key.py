"""The secret behind a store's placeholders. All its processes and runs share it."""

import secrets

from venire.store.db.counters import read_counter, set_counter
from venire.store.db.database import Database

KEY_BYTES = 14
_HALVES = ("redaction_key:0", "redaction_key:1")  # a counter holds 7 bytes
_HALF = KEY_BYTES // 2


def stored_key(db: Database) -> bytes | None:
    key = b"".join(read_counter(db, name).to_bytes(_HALF) for name in _HALVES)
    return key if any(key) else None


def ensure_key(db: Database, offered: bytes | None = None) -> bytes:
    """The store's key. One that has none takes `offered`, or a new one."""
    if key := stored_key(db):
        return key
    key = offered or secrets.token_bytes(KEY_BYTES)
    for name, half in zip(_HALVES, (key[:_HALF], key[_HALF:]), strict=True):
        set_counter(db, name, int.from_bytes(half))
    return key
