"""Finds the outcomes that labels are about. One request may have a copy in each of several runs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple

from venire.outcome import Outcome
from venire.store.db.database import Database, Row
from venire.store.evidence.picks import Key
from venire.store.judging.identity import all_with, hash_number
from venire.store.judging.outcomes import COLUMNS, IS_KEPT, outcome_from
from venire.store.judging.rollups import STANDS
from venire.store.judging.runs import IS_TRAFFIC, Sample, rows_of

_NAMES = ("req_id", "response_id", "span_id", "trace_id")  # the first that matches is meant
_COPY = f"""
    req_id, content_hash, seq, run, request, answer_hash, passed, {IS_KEPT}, {STANDS},
    {IS_TRAFFIC}, case_id, prompt_hash, session_id
"""


# What `hash_prompt` gives for a call or a session that was logged with none.
_NO_PROMPT = frozenset(map(hash_number, ([], [("user", "")], "")))


class Copy(NamedTuple):
    """An outcome, as far as it tells which request a label is for."""

    req_id: str
    content_hash: str
    seq: int
    run: int
    request: int | None
    answer_hash: int | None
    passed: int | None
    has_verdict: bool
    stands: bool
    is_traffic: bool  # its run is no trial, and is neither replaced nor removed
    case: str | None
    prompt_hash: int  # 0 if the prompt is not known
    session: str | None

    @property
    def key(self) -> Key:
        return self.req_id, self.content_hash

    @property
    def answer(self) -> Row:
        """Equal for two logs of one call, though their ids and texts differ."""
        return (self.request, self.answer_hash) if self.answer_hash else self.key

    @property
    def question(self) -> str:
        """Shared by the rows that must be on one side of the split of labels."""
        session = self.session and f"session {self.session}"
        prompt = self.content_hash if self.prompt_hash in _NO_PROMPT else self.prompt_hash
        return self.case or session or str(prompt or f"id {self.req_id}")

    @property
    def in_development_half(self) -> bool:
        """With no question to hash, only a quarter is, which stays so once the prompt is known."""
        if self.case or self.prompt_hash:
            return held_out(self.question, "development")
        return self.in_old_quarter

    @property
    def in_old_quarter(self) -> bool:
        """Whether 0.1.0 showed this row's disputes."""
        return held_out(self.req_id, "tuning", 0.25)


def held_out(row_id: str, purpose: str, share: float = 0.5) -> bool:
    """Whether a row's hash puts it in the held-out `share`. Each `purpose` has its own split."""
    key = f"{purpose}\0{row_id}".encode(errors="surrogatepass")
    return int.from_bytes(blake2b(key, digest_size=8).digest()) < share * 2**64


def copies_named(
    db: Database, names: Iterable[str], run: int | None = None
) -> dict[str, list[Copy]]:
    """By each name that is a request's id, response id, span id or trace id."""
    found: defaultdict[str, list[Copy]] = defaultdict(list)
    where = "source = 'venire'" + ("" if run is None else f" AND run = {run}")
    unknown = set(names)
    for column in _NAMES:
        sql = f"SELECT {column}, {_COPY} FROM outcomes WHERE {where} AND {column}"
        for name, *copy in db.find(sql, list(unknown)) if unknown else ():
            found[name].append(Copy._make(copy))
        if column != "trace_id":  # some of a trace's calls may have it only as another name
            unknown -= found.keys()
    sql = f"SELECT name, {_COPY} FROM other_names JOIN outcomes USING (request)"
    sql += f" WHERE {where} AND name"
    for name, *copy in db.find(sql, list(unknown)) if unknown else ():
        found[name].append(Copy._make(copy))
    return dict(found)


def candidates(copies: Sequence[Copy]) -> list[Copy]:
    """One copy of each answer that a name could mean. Traffic comes before trials."""
    traffic = [copy for copy in copies if copy.is_traffic] or copies
    by_key = {copy.key: copy for copy in sorted(traffic, key=lambda it: (it.stands, it.seq))}
    return list(
        {it.answer: it for it in sorted(by_key.values(), key=lambda it: it.stands)}.values()
    )


def copies_of(db: Database, evaluator: str, version: str, keys: Iterable[Key]) -> list[Copy]:
    wanted = [(*key, evaluator, version, "venire") for key in keys]
    rows = all_with(db, _COPY, "req_id, content_hash, evaluator, eval_ver, source", wanted)
    return list(map(Copy._make, rows))


def external_copies(
    db: Database, evaluator: str, version: str, metric: str, req_ids: Sequence[str]
) -> list[Copy]:
    sql = f"""SELECT {_COPY} FROM outcomes
        WHERE evaluator = ? AND eval_ver = ? AND metric = ? AND source != 'venire' AND req_id"""
    return list(map(Copy._make, db.find(sql, req_ids, evaluator, version, metric)))


def traffic_verdicts(
    db: Database, evaluator: str, version: str, req_ids: Sequence[str]
) -> list[Row]:
    """The (run, id, content hash, passed) of these ids, whatever their text."""
    sql = f"""SELECT run, req_id, content_hash, passed FROM outcomes
        WHERE evaluator = ? AND eval_ver = ? AND passed IS NOT NULL AND {IS_TRAFFIC} AND req_id"""
    return db.find(sql, req_ids, evaluator, version)


def outcomes_by_seq(db: Database, seqs: Collection[int]) -> dict[int, Outcome]:
    rows = db.find(f"SELECT seq, {COLUMNS} FROM outcomes WHERE seq", list(seqs))
    return {row[0]: outcome_from(row[1:], db.text_since) for row in rows}


def labelled_with_other_text(db: Database, sample: Sample) -> int:
    """How many of a sample's ids have a label that its id alone bound to some other text."""
    sql = """SELECT DISTINCT req_id, content_hash FROM labels WHERE metric = ? AND by_id = 1"""
    labelled = set(db.query(sql, [sample.metric]))
    sql = f"SELECT req_id, content_hash FROM outcomes WHERE {rows_of(sample)} AND req_id"
    rows = db.find(sql, list({req_id for req_id, _ in labelled})) if labelled else []
    return len({key[0] for key in rows if key not in labelled})
