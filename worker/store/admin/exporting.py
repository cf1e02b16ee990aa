"""The export format, and the queries that produce it.

The fields of a line in `ROWS` are its table's columns.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from venire.judges import Record, Vote
from venire.outcome import Outcome
from venire.progress import task
from venire.store.db.database import Database, Row, placeholders
from venire.store.judging.facets import Facets, facets_from
from venire.store.judging.outcomes import COLUMNS, outcome_from
from venire.store.judging.redaction_key import KEY_BYTES, stored_key
from venire.store.judging.runs import StoredRun, runs_where
from venire.store.judging.versions import Description
from venire.store.judging.votes import vote_from

_LARGEST = 2**53
_MOST_USD = 1e6

Name = Annotated[str, Meta(min_length=1)]
Digest = Annotated[str, Meta(pattern=r"\A[ -~]{0,128}\Z")]
Time = Annotated[float, Meta(ge=0, le=1e11)]
Natural = Annotated[int, Meta(ge=0, le=_LARGEST)]
Amount = Annotated[int, Meta(ge=-_LARGEST, le=_LARGEST)]  # a correction may be negative
Proportion = Annotated[float, Meta(ge=0, le=1)]
Hash = Annotated[int, Meta(ge=-(2**62) - 1, le=2**62 + 2**40)]
Weight = Annotated[float, Meta(ge=0, le=1e30)]
Flag = Literal[0, 1]
_PAGE = 2000


class Line(msgspec.Struct, frozen=True, gc=False, tag_field="kind", forbid_unknown_fields=True):
    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class VoteLine(Line, frozen=True, tag="vote"):
    key: Annotated[str, Meta(pattern=r"\A([0-9a-f]{2}){8,64}\Z")]
    vote: Vote
    content_hash: Digest
    bought_at: Time
    failed_at_limit: Natural | None = None

    def __post_init__(self) -> None:
        if self.vote.cause is None and self.vote.verdict is None:
            raise ValueError("a vote needs a `verdict` or a `cause`")
        if (self.vote.cause is None) != (self.failed_at_limit is None):
            raise ValueError("`cause` and `failed_at_limit` go together")


class RunLine(Line, frozen=True, tag="run"):
    """Runs come before their outcomes. Their numbers mean something only among themselves."""

    run: StoredRun

    def __post_init__(self) -> None:
        for it in self.run.samples.values():
            if not (0 <= it.covers <= 1 and 0 <= it.rate <= 1 and 0 <= it.done <= it.sampled):
                raise ValueError("a sample's `covers`, `rate` or `done` is out of range")
            if it.sampled > _LARGEST or not 0 <= it.eligible <= _LARGEST:
                raise ValueError("a sample's `sampled` or `eligible` is out of range")


class Belonging(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """Which request an outcome is of, and in which run. The fields are columns of `outcomes`."""

    request: Hash
    prompt_hash: Hash
    sampled_p: Annotated[float, Meta(ge=1e-12, le=1)]
    announced: Flag = 1
    answer_hash: Hash | None = None
    response_id: str | None = None
    cluster: str | None = None
    session_id: str | None = None
    question_hash: Hash | None = None
    position: Natural | None = None
    draw: Proportion | None = None
    facets: Facets | None = None
    run: str | None = None  # its id

    def __post_init__(self) -> None:
        if self.run and None in (self.position, self.draw):
            raise ValueError("an outcome of a run needs `position` and `draw`")


class OutcomeLine(Line, frozen=True, tag="outcome"):
    outcome: Outcome
    judged_at: Time
    of: Belonging | None = None  # absent if it is external, or from before there were runs

    def __post_init__(self) -> None:
        o = self.outcome
        if not 1e-12 <= o.inclusion_p <= 1:
            raise ValueError("`inclusion_p` must be above 0 and at most 1")
        if not (0 <= (o.value or 0) <= 1 and 0 <= (o.cost_usd or 0) <= _MOST_USD):
            raise ValueError("`value` must be from 0 to 1, and `cost_usd` a real cost")
        if abs(o.score or 0) + abs(o.length or 0) > _LARGEST or len(o.content_hash) > 128:
            raise ValueError("`score`, `length` or `content_hash` is too large")
        is_undecided = o.passed is None and (o.value, o.choice, o.score) == (None,) * 3
        if is_undecided and o.status == "scored":
            raise ValueError("a scored outcome needs a verdict")
        if o.ts.tzinfo is None or not 1 < o.ts.year < 9999:
            raise ValueError("`ts` must be a real time with its zone")


class OtherNameLine(Line, frozen=True, tag="other_name"):
    request: Hash
    name: Name


class UnsampledLine(Line, frozen=True, tag="unsampled"):
    request: Hash
    evaluator: Name
    run: str  # its id
    draw: Proportion


class BodyLine(Line, frozen=True, tag="body"):
    record: Record
    content_hash: Digest
    whole: Flag
    captured_at: Time


class LabelLine(Line, frozen=True, tag="label"):
    metric: Name
    req_id: Name
    content_hash: Digest
    annotator: str
    source: Literal["outcomes", "feedback"]
    passed: Flag | None
    winner: str | None  # or a category
    score: float | None
    value: Proportion | None
    revision: Natural
    first_revision: Natural
    labelled_at: Time
    scale: str | None = None
    by_id: Flag = 0
    tuned_on: Flag | None = None
    note: str | None = None
    noted_at: Time | None = None

    def __post_init__(self) -> None:
        if (self.passed, self.winner, self.score, self.value) == (None,) * 4:
            raise ValueError("a label needs `passed`, `winner`, `score` or `value`")
        if self.note is not None and self.noted_at is None:
            raise ValueError("a `note` needs `noted_at`")

    def without_note(self) -> "LabelLine":
        return replace(self, note=None, noted_at=None)


class OpenedLine(Line, frozen=True, tag="opened_question"):
    metric: Name
    question: Hash


class PickLine(Line, frozen=True, tag="pick"):
    metric: Name
    req_id: Name
    content_hash: Digest
    strategy: Name
    pick_p: Annotated[float, Meta(gt=0)]
    pool: Annotated[float, Meta(gt=0)]
    one_segment: Flag
    lease_expires: Time


class AttemptLine(Line, frozen=True, tag="attempt"):
    metric: Name
    evaluator: Name
    eval_ver: str
    attempt: Annotated[int, Meta(ge=1, le=_LARGEST)]


class VersionLine(Line, frozen=True, tag="version"):
    evaluator: Name
    eval_ver: str
    description: str

    def __post_init__(self) -> None:
        msgspec.json.decode(self.description, type=Description)


class SpendLine(Line, frozen=True, tag="spend"):
    day: Annotated[str, Meta(pattern=r"\A[0-9]{4}-[0-9]{2}-[0-9]{2}\Z")]
    evaluator: Name
    owner: Name
    spent: Amount
    forfeited: Amount
    held: Natural
    calls: Natural
    input_tokens: Natural
    output_tokens: Natural
    expires: Annotated[float, Meta(ge=0)]


class KeyLine(Line, frozen=True, tag="redaction_key"):
    """Another key would give other placeholders, and so buy their votes again."""

    key: Annotated[str, Meta(pattern=rf"\A[0-9a-f]{{{2 * KEY_BYTES}}}\Z")]


class StratumLine(Line, frozen=True, tag="stratum"):
    evaluator: Name
    eval_ver: str
    tag: str
    start: Amount
    band: Natural
    model: str
    n: Natural
    paced: Natural
    taken: Natural
    eligible: Weight
    thinned: Weight
    w: Weight
    first_ts: float
    last_ts: float
    counted_at: Time


class StreamCountLine(Line, frozen=True, tag="stream_count"):
    evaluator: Name
    eval_ver: str
    start: Amount
    bucket: Name
    n: Natural
    first_ts: float
    last_ts: float
    counted_at: Time


class EndLine(Line, frozen=True, tag="end"):
    """Closes a file, so that one cut between two lines does not pass for whole."""

    lines: Natural  # before this one


AnyLine = (
    VoteLine
    | RunLine
    | OutcomeLine
    | OtherNameLine
    | UnsampledLine
    | BodyLine
    | LabelLine
    | OpenedLine
    | PickLine
    | AttemptLine
    | VersionLine
    | SpendLine
    | StratumLine
    | StreamCountLine
    | KeyLine
)

# Each line that is a plain row: its table, and how many of its first fields are the key.
ROWS: dict[type[Line], tuple[str, int]] = {
    LabelLine: ("labels", 5),
    OpenedLine: ("opened_questions", 2),
    PickLine: ("picks", 3),
    OtherNameLine: ("other_names", 2),
    AttemptLine: ("attempts", 3),
    VersionLine: ("versions", 2),
    SpendLine: ("ledger", 3),
    StratumLine: ("strata", 6),
    StreamCountLine: ("stream_counts", 4),
}


def export_lines(db: Database, *, reasons: bool = True, bodies: bool = False) -> Iterator[Line]:
    """One reading transaction around this makes the lines a snapshot."""
    if reasons and (secret := stored_key(db)):  # without reasons, it may be passed around
        yield KeyLine(secret.hex())
    since = db.text_since if reasons else math.inf
    for kind, (table, key_length) in ROWS.items():
        fields = kind.__struct_fields__
        for line in (kind(*row) for row in _rows(db, table, fields, key_length)):
            yield line.without_note() if isinstance(line, LabelLine) and not reasons else line
    columns = ("vote_key", "vote", "reason", "content_hash", "bought_at", "failed_at_limit")
    for key, vote, reason, content_hash, at, limit in _rows(db, "votes", columns, 1):
        quoted = reason if at >= since else None
        yield VoteLine(key.hex(), vote_from(vote, quoted), content_hash, at, limit)
    runs = runs_where(db, "TRUE")
    yield from map(RunLine, runs)
    ids, names = {run.number: run.id for run in runs}, Belonging.__struct_fields__
    for row in _rows(db, "outcomes", ("seq", *names, COLUMNS), 1):
        *own, column, run = row[1 : 1 + len(names)]
        facets = facets_from(column) if column and row[-1] >= since else None
        of = replace(Belonging(*own), facets=facets, run=ids.get(run)) if own[0] else None
        yield OutcomeLine(outcome_from(row[1 + len(names) :], since), row[-1], of)
    for request, evaluator, run, draw in _rows(db, "unsampled", UnsampledLine.__struct_fields__, 3):
        yield UnsampledLine(request, evaluator, ids[run], draw)
    if bodies:
        body = ("req_id", "content_hash", "whole", "captured_at", "record")
        for _, content_hash, whole, at, record in _rows(db, "bodies", body, 2, page=50):
            if at >= db.text_since:
                yield BodyLine(msgspec.json.decode(record, type=Record), content_hash, whole, at)


def unfinished_work(db: Database) -> dict[str, int]:
    tables = {"queued requests": "queued_records", "open batches": "batches"}
    counts = {name: _count(db, table) for name, table in tables.items()}
    return {name: count for name, count in counts.items() if count}


def _rows(
    db: Database, table: str, columns: Sequence[str], key_length: int, page: int = _PAGE
) -> Iterator[Row]:
    key = ", ".join(columns[:key_length])
    sql = f"SELECT {', '.join(columns)} FROM {table} {{}} ORDER BY {key} LIMIT {page}"
    following = sql.format(f"WHERE ({key}) > {placeholders(key_length)}")
    rows = db.query(sql.format(""))
    with task(f"Exporting {table}", _count(db, table)) as exported:
        while rows:
            yield from rows
            exported.done += len(rows)
            rows = db.query(following, rows[-1][:key_length])


def _count(db: Database, table: str) -> int:
    return int(db.query(f"SELECT COUNT(*) FROM {table}")[0][0])
