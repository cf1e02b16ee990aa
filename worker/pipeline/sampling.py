"""Which records are judged: the same on every run and machine."""

from hashlib import blake2b

from venire.judges import Record

# Salted, so that it is independent of any sampling upstream that hashed the same ids.
_SALTED = blake2b(digest_size=8, person=b"venire.sample.1")


def draw(record: Record) -> float:
    """The record's place in [0, 1). It is in the sample of every rate above that."""
    digest = _SALTED.copy()
    digest.update((record.case or record.id).encode())
    return (int.from_bytes(digest.digest()) >> 11) / 2**53
