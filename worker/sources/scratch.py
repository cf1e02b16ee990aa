"""Working memory that does not grow with the input."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from itertools import groupby
from operator import itemgetter
from zlib import crc32

import msgspec

from venire.core import require_sqlite
from venire.judges import Record
from venire.sources.items import Item
from venire.sources.sealing import seal, unseal

# For live traffic: bytes that tell the record at a place from equal ones in other requests.
Origin = Callable[[str], bytes]

_IN_MEMORY = 20_000
_FILTER_BYTES = 2**23
_MAX_UNWRITTEN_BYTES = 2**20


def scratch_database(schema: str) -> sqlite3.Connection:
    """SQLite keeps a little of it in memory, the rest in a private file that has no name."""
    require_sqlite()
    # A reader is a generator, which its caller may advance from one thread after another.
    database = sqlite3.connect("", check_same_thread=False)
    database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -8000; {schema}")
    return database


class Groups:
    """Takes values in any order, and gives them back by key. Close it."""

    def __init__(self) -> None:
        self._written: sqlite3.Connection | None = None  # only a large input needs it
        self._unwritten: list[tuple[str, bytes]] = []
        self._unwritten_bytes = 0

    def add(self, key: str, value: bytes) -> None:
        self._unwritten.append((key, value))
        self._unwritten_bytes += len(value) + 200
        if self._unwritten_bytes > _MAX_UNWRITTEN_BYTES:
            self._write()

    def __iter__(self) -> Iterator[tuple[str, Iterator[bytes]]]:
        """Each key's values are in the order that they came in."""
        rows: Iterable[tuple[str, bytes]]
        if self._written:
            self._write()
            written = self._written.execute("SELECT * FROM members ORDER BY key, rowid")
            rows = ((key, unseal(value)) for key, value in written)
        else:
            rows = sorted(self._unwritten, key=itemgetter(0))
        for key, members in groupby(rows, itemgetter(0)):
            yield key, map(itemgetter(1), members)

    def close(self) -> None:
        if self._written:
            self._written.close()

    def _write(self) -> None:
        self._written = self._written or scratch_database("CREATE TABLE members (key, value)")
        rows = [(key, seal(value)) for key, value in self._unwritten]
        self._written.executemany("INSERT INTO members VALUES (?, ?)", rows)
        self._unwritten, self._unwritten_bytes = [], 0


class _BloomFilter:
    """With one hash function. It says that a key is surely new, or that it may not be."""

    def __init__(self) -> None:
        self._bits = bytearray(_FILTER_BYTES)

    def update(self, keys: Iterable[str]) -> None:
        for code in map(hash, keys):
            self._bits[(code >> 3) % _FILTER_BYTES] |= 1 << (code & 7)

    def __contains__(self, key: str) -> bool:
        code = hash(key)
        return bool(self._bits[(code >> 3) % _FILTER_BYTES] & 1 << (code & 7))


class Occurrences:
    """Gives an id to each record that has none: its content's hash, and how often that has come."""

    def __init__(self, origin: Origin | None = None) -> None:
        self._origin = origin
        self._recent: dict[str, int] = {}
        self._earlier: sqlite3.Connection | None = None
        self._earlier_keys: _BloomFilter  # spares most look-ups on disk

    def identify(self, record: Item, place: str = "") -> Item:
        if not isinstance(record, Record) or record.id:
            return record
        key = record.content_hash()[:20]
        if record.model or record.ts or record.case or record.tags:
            # Otherwise two models that gave one answer would swap ids when the file is shuffled.
            labels = msgspec.json.encode((record.model, record.ts, record.case, record.tags))
            key = f"{key}{crc32(labels):08x}"
        if self._origin and not record.ts:
            key = sha256(key.encode() + self._origin(place)).hexdigest()[:24]
        return msgspec.structs.replace(record, id=f"{key}-{self.count(key)}")

    def count(self, key: str) -> int:
        """How often this key has come, this time included."""
        count = self._recent[key] = (self._recent.get(key) or self._count_earlier(key)) + 1
        if len(self._recent) >= _IN_MEMORY:
            self._spill()
        return count

    def close(self) -> None:
        if self._earlier:
            self._earlier.close()

    def _count_earlier(self, key: str) -> int:
        if self._earlier is None or key not in self._earlier_keys:
            return 0
        row = self._earlier.execute("SELECT count FROM seen WHERE key = ?", (key,)).fetchone()
        return row[0] if row else 0

    def _spill(self) -> None:
        if self._earlier is None:
            schema = "CREATE TABLE seen (key TEXT PRIMARY KEY, count INTEGER) WITHOUT ROWID"
            self._earlier = scratch_database(schema)
            self._earlier_keys = _BloomFilter()
        self._earlier_keys.update(self._recent)
        self._earlier.execute(
            "REPLACE INTO seen SELECT key, value FROM json_each(?) ORDER BY key",
            (msgspec.json.encode(self._recent).decode(),),
        )
        self._recent.clear()
