"""Finds the text of failed rows, as far as the configuration lets it be shown."""

import secrets
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

import msgspec

from venire.cli.ci.result import Quote, shortened
from venire.cli.judged_text import Key, captured, logged
from venire.judges import Record
from venire.judges.sections import spelled
from venire.pipeline.selection import draw
from venire.redaction import Redaction
from venire.redaction.redactor import Redactor
from venire.sources import Item
from venire.sources.scratch import scratch_database
from venire.sources.sealing import seal, unseal
from venire.store import Store
from venire.store.db.text import as_key
from venire.store.judging.redaction_key import KEY_BYTES, stored_key
from venire.store.reporting.verdict_rows import reasons_of

T = TypeVar("T")

MOST_QUOTES = 200  # of each evaluator
_MOST_CHARACTERS = 2000  # of one text

_decode = msgspec.json.Decoder(Record).decode


class Failed(NamedTuple):
    seq: int  # of its outcome
    key: Key
    before: Key | None = None  # of A's row, if this is a regression


class SampledRecords:
    """Keeps an input's sample in a temporary file, since a pipe cannot be read again."""

    def __init__(self) -> None:
        self._db = scratch_database("CREATE TABLE records (id, record)")

    def noting(self, items: Iterable[T], rate: float) -> Iterator[T]:
        for item in items:
            if isinstance(item, Record) and draw(item) < rate:
                row = as_key(item.id), seal(msgspec.json.encode(item))  # it is not redacted yet
                self._db.execute("INSERT INTO records VALUES (?, ?)", row)
            yield item

    def with_ids(self, ids: Collection[str]) -> Iterator[Record]:
        rows = self._db.execute("SELECT id, record FROM records")
        return (_decode(unseal(record)) for req_id, record in rows if req_id in ids)

    def close(self) -> None:
        self._db.close()


def keys_in(rows: Iterable[Sequence[Failed]]) -> set[Key]:
    return {key for it in chain.from_iterable(rows) for key in (it.key, it.before) if key}


class Quoter:
    """Without `capture.reasons` it gives only ids: the text says more than a reason would."""

    def __init__(
        self,
        store: Store,
        rows: Collection[Sequence[Failed]],
        log: Iterable[Item],
        redaction: Redaction | None,
        reasons: bool,
    ) -> None:
        self._reasons: dict[int, str] = {}
        self._texts: dict[Key, dict[str, str]] = {}
        if not reasons:
            return
        with store.reading() as db:
            found = reasons_of(db, [it.seq for it in chain.from_iterable(rows)])
            secret = stored_key(db) or secrets.token_bytes(KEY_BYTES)
        redactor = redaction and Redactor(redaction, secret)
        for seq, reason in found.items():  # it may be from before redaction was switched on
            reason = redactor.text(reason) if redactor else reason
            self._reasons[seq] = shortened(reason, _MOST_CHARACTERS)
        keys = keys_in(rows)
        for key, record in chain(logged(log, keys), captured(store, keys)):
            if key not in self._texts:
                self._texts[key] = _texts(redactor.record(record) if redactor else record)

    def quote(self, row: Failed) -> Quote:
        texts = self._texts.get(row.key, {})
        if row.before:
            old = self._texts.get(row.before, {})
            new, texts = texts, {}
            for label in {**old, **new}:
                if old.get(label) == new.get(label):
                    texts[label] = new[label]
                    continue
                sides = ("A", old), ("B", new)
                texts |= {f"{label} in {side}": it[label] for side, it in sides if label in it}
        return Quote(shortened(row.key[0], 200), self._reasons.get(row.seq), texts)


def _texts(record: Record) -> dict[str, str]:
    asked = (turn.text for turn in reversed(record.turns) if turn.role == "user")
    texts = {
        "Prompt": next(asked, record.prompt),
        "Response": record.response,
        "Tool calls": "\n".join(map(spelled, record.tool_calls)) or None,
        "Response a": record.response_a,
        "Response b": record.response_b,
    }
    return {label: shortened(it, _MOST_CHARACTERS) for label, it in texts.items() if it is not None}
