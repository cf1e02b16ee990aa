"""How the rows of two files are matched, so that both are sampled alike."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Literal
from unicodedata import normalize

from msgspec.structs import replace

from venire.evidence.stats.draws import MIN_CASES
from venire.judges import Record
from venire.store.judging.variants import MADE_UP_CASE

PairedOn = Literal["case", "id", "prompt"]

LEAST_SHARED = 0.5  # of the smaller file's keys


def choose_pairing(a: Iterable[Record], b: Iterable[Record]) -> PairedOn | None:
    """`case` if the files share theirs, else whichever of id and prompt matches more.

    An id made from a row's content matches only the answers that have not changed.
    """
    (keys_a, asked_a), (keys_b, asked_b) = _keys(a), _keys(b)
    shared: dict[PairedOn, int] = {}
    for on in keys_a:
        common = len(keys_a[on] & keys_b[on])
        least = LEAST_SHARED * min(len(keys_a[on]), len(keys_b[on]))
        if on == "prompt":  # one fixed instruction in every row does not make them one case
            least = max(least, min(MIN_CASES, len(asked_a), len(asked_b)))
        if common and common >= least:
            shared[on] = common
    if "id" in shared and "prompt" in shared:  # ids that are row numbers match in any order
        shared["id"] = len(asked_a & asked_b)
    return "case" if "case" in shared else max(shared, key=shared.__getitem__, default=None)


def aligned(record: Record, on: PairedOn | None) -> Record:
    """The record, with its `case` or else its id as its key. Sampling goes by the same."""
    if on == "id":
        return replace(record, case=None)
    if on == "prompt":
        return replace(record, case=_prompt_key(record) or record.case)
    return record


def _keys(records: Iterable[Record]) -> tuple[dict[PairedOn, set[str | None]], set[object]]:
    """The keys of each kind, and each id with its prompt."""
    keys: dict[PairedOn, set[str | None]] = {"case": set(), "id": set(), "prompt": set()}
    asked: set[object] = set()
    for record in records:
        prompt = _prompt_key(record)
        asked.add((record.id, prompt))
        keys["case"].add(record.case)
        keys["id"].add(record.id)
        keys["prompt"].add(prompt)
    return {on: found - {None} for on, found in keys.items()}, asked


def _prompt_key(record: Record) -> str | None:
    """Only what the user said: the system prompt and the other turns may be what was changed."""
    texts = (normalize("NFKC", turn.text) for turn in record.turns if turn.role == "user")
    said = "\0".join(" ".join(text.split()) for text in texts)
    digest = blake2b(said.encode(errors="surrogatepass"), digest_size=12).hexdigest()
    return MADE_UP_CASE + digest if said else None
