"""Decides which rows of two inputs are tries of the same case."""

import re
from collections.abc import Collection, Iterable
from hashlib import blake2b
from typing import Literal, NamedTuple
from unicodedata import normalize

from msgspec.structs import replace

from venire.evidence.stats.bootstrap import MIN_CASES
from venire.judges import Record

PairedOn = Literal["case", "id", "prompt"]

LEAST_SHARED = 0.5  # of the smaller input's keys

_ROW_NUMBER = re.compile(r"\D*\d+")


class Pairing(NamedTuple):
    on: PairedOn | None
    row_numbers: bool  # the inputs share ids, but are not paired because those are row numbers


class RowKeys(NamedTuple):
    """What a row could be paired on."""

    case: str | None
    id: str
    prompt: str | None

    def on(self, paired_on: PairedOn | None) -> str:
        return (getattr(self, paired_on) if paired_on else None) or self.case or self.id


def keys_of(record: Record) -> RowKeys:
    """The prompt is the user's turns only: the system prompt may be what changed between files."""
    texts = (normalize("NFKC", turn.text) for turn in record.turns if turn.role == "user")
    prompt = "\0".join(" ".join(text.split()) for text in texts)
    digest = blake2b(prompt.encode(errors="surrogatepass"), digest_size=12).hexdigest()
    return RowKeys(record.case, record.id, f"prompt:{digest}" if prompt else None)


def choose_pairing(a: Iterable[RowKeys], b: Iterable[RowKeys]) -> PairedOn | None:
    """`case` if the inputs share theirs, else whichever of id and prompt matches more.

    An id made from a row's content matches only the answers that have not changed.
    """
    rows_a, rows_b = set(a), set(b)
    asked_a, asked_b = ({(it.id, it.prompt) for it in rows} for rows in (rows_a, rows_b))
    shared: dict[PairedOn, int] = {}
    on: PairedOn
    for on in ("case", "id", "prompt"):
        keys_a, keys_b = ({getattr(it, on) for it in rows} - {None} for rows in (rows_a, rows_b))
        common = len(keys_a & keys_b)
        least = LEAST_SHARED * min(len(keys_a), len(keys_b))
        if on == "prompt":  # one fixed instruction in every row does not make them one case
            least = max(least, min(MIN_CASES, len(asked_a), len(asked_b)))
        if common and common >= least:
            shared[on] = common
    if "id" in shared and "prompt" in shared:  # ids that are row numbers match in any order
        shared["id"] = len(asked_a & asked_b)
    if "id" in shared and are_row_numbers(rows_a, rows_b):
        del shared["id"]
    return "case" if "case" in shared else max(shared, key=shared.__getitem__, default=None)


def pairing_of(a: Collection[RowKeys], b: Collection[RowKeys]) -> Pairing:
    on = choose_pairing(a, b)
    return Pairing(on, not on and are_row_numbers(a, b))


def are_row_numbers(a: Collection[RowKeys], b: Collection[RowKeys]) -> bool:
    """Whether the shared ids are counted off, and under half of them share their prompts."""
    asked_a, asked_b = ({(it.id, it.prompt) for it in rows if it.prompt} for rows in (a, b))
    ids = {name for name, _ in asked_a} & {name for name, _ in asked_b}
    alike = {name for name, _ in asked_a & asked_b}
    return len(alike) < LEAST_SHARED * len(ids) and all(map(_ROW_NUMBER.fullmatch, ids))


def aligned(record: Record, on: PairedOn | None) -> Record:
    """The record with `case` set so that pairing and sampling use the same key."""
    if on == "id":
        return replace(record, case=record.id if record.trace_id else None)
    if on == "prompt":
        return replace(record, case=keys_of(record).prompt or record.case)
    return record
