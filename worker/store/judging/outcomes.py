"""Outcomes: one for each request, content, variant, evaluator and version."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from venire.budget.money import NANOS_PER_USD
from venire.judges import Ballot
from venire.outcome import KEPT, Outcome
from venire.store.db.counters import read_counter_later, set_counter
from venire.store.db.database import Database, Row
from venire.store.db.text import as_json, as_key
from venire.store.judging.rollups import recounted, roll_up_if_due
from venire.store.judging.variants import covers, same_request, tags_from
from venire.store.store import Store

_IDENTITY = "req_id, evaluator, eval_ver, content_hash"
_DETAILS = """
    metric, source, status, cause, passed, value, winner, score, margin, basis, cost, inclusion_p,
    ts, model, judge_model, case_id, tags, flags, stage, length, trace_id, span_id, votes, reason,
    vote_reasons
"""
COLUMNS = f"{_IDENTITY}, {_DETAILS}, judged_at"  # what `outcome_from` reads
IS_KEPT = f"status IN {KEPT}"

_REPLACED = {"seq", "judged_at", *_DETAILS.replace(",", " ").split()} - {"cost"}
_SAVE = f"""
    INSERT INTO outcomes (seq, judged_at, variant, {_IDENTITY}, {_DETAILS}) VALUES {{values}}
    ON CONFLICT ({_IDENTITY}, variant) DO UPDATE SET cost = outcomes.cost + excluded.cost,
        {", ".join(f"{name} = excluded.{name}" for name in sorted(_REPLACED))}
"""
_RESTATE = """
    UPDATE outcomes SET ts = ?, model = ?, case_id = ?, tags = ?, flags = ?, trace_id = ?,
        span_id = ?, basis = ? WHERE seq = ?
"""
_KEYS = ("req_id", "evaluator", "eval_ver", "metric")
_PAGE = 2000

_decode_ballots = msgspec.json.Decoder(tuple[Ballot, ...]).decode


class StoredVerdict(msgspec.Struct, gc=False):
    """A stored verdict."""

    seq: int
    outcome: Outcome

    @property
    def model(self) -> str | None:
        return self.outcome.model

    @property
    def tags(self) -> tuple[str, ...]:
        return self.outcome.tags


class StoredVariant(msgspec.Struct, gc=False):
    """The stored outcome of one variant of a request, as far as saving needs it."""

    variant: int
    model: str | None
    tags: tuple[str, ...]
    status: str
    seq: int | None = None  # if it is stored
    cost: int | None = None
    inclusion_p: float = 0


def save_outcomes(
    db: Database,
    outcomes: Sequence[Outcome],
    *,
    reasons: bool = True,
    judged_at: Sequence[float] = (),
) -> None:
    """A stored verdict is kept. A failure or refusal is replaced, and its cost carried over."""
    if not outcomes:
        return
    last_seq = read_counter_later(db, "outcomes")
    existing = stored_variants(db, [o.req_id for o in outcomes])
    last = last_seq()
    new: dict[Row, tuple[Outcome, float]] = {}
    replaced = set()
    for outcome, when in zip(outcomes, judged_at or [db.now] * len(outcomes), strict=True):
        identity = identity_of(outcome)
        alike = existing[identity]
        if not alike or (stored := matching_variant(alike, outcome)) is None:
            variant = 1 + max([it.variant for it in alike]) if alike else 0
            stored = StoredVariant(variant, outcome.model, outcome.tags, outcome.status)
            alike.append(stored)
        elif _is_replaced(stored, outcome):
            stored.model, stored.tags, stored.status = outcome.model, outcome.tags, outcome.status
            replaced.add(stored.seq)
        else:
            continue
        key = (stored.variant, *identity)
        if key in new and (paid := new[key][0].cost_usd):
            outcome = replace(outcome, cost_usd=paid + (outcome.cost_usd or 0))
        new[key] = outcome, when
    if not new:
        return
    seqs = range(last + 1, last + len(new) + 1)
    set_counter(db, "outcomes", seqs[-1])
    rows = [
        (seq, when, *key, *_details(outcome, reasons))
        for seq, (key, (outcome, when)) in zip(seqs, new.items(), strict=True)
    ]
    with recounted(db, [seq for seq in replaced if seq]):
        db.insert(_SAVE, rows)
    roll_up_if_due(db, seqs)


def _is_replaced(stored: StoredVariant, outcome: Outcome) -> bool:
    if stored.status not in KEPT:
        return (stored.status, outcome.status) != ("failed", "refused")
    # One request was being judged twice at once, and this copy has more metadata.
    has_more_metadata = covers(outcome, stored) and not covers(stored, outcome)
    return has_more_metadata and outcome.status in KEPT and outcome.source == "venire"


def identity_of(o: Outcome) -> Row:
    """Shared by the variants of a request."""
    return as_key(o.req_id), as_key(o.evaluator), as_key(o.eval_ver), o.content_hash


def stored_variants(db: Database, req_ids: Sequence[str]) -> defaultdict[Row, list[StoredVariant]]:
    """The stored outcomes of these requests, by `identity_of`."""
    columns = f"{_IDENTITY}, variant, model, tags, status, seq, cost, inclusion_p"
    sql = f"SELECT {columns} FROM outcomes WHERE req_id"
    existing = defaultdict(list)
    for row in db.find(sql, list(set(map(as_key, req_ids)))):
        existing[row[:4]].append(StoredVariant(row[4], row[5], tags_from(row[6]), *row[7:]))
    return existing


def matching_variant(alike: Sequence[StoredVariant], outcome: Outcome) -> StoredVariant | None:
    """An external producer has one outcome for each request, whatever its metadata."""
    if outcome.source == "venire":
        return same_request(alike, outcome)
    return alike[0] if alike else None


def restate_outcomes(db: Database, by_seq: Mapping[int, Outcome]) -> None:
    """Give stored outcomes this metadata. They keep their numbers, so no feed repeats them."""
    with recounted(db, list(by_seq)):
        for seq, o in by_seq.items():
            names = [name and as_key(name) for name in (o.model, o.case)]
            trace = o.trace_id, o.span_id and as_key(o.span_id)
            lists = _json(o.tags), _json(o.flags)
            db.defer(_RESTATE, [o.ts.timestamp(), *names, *lists, *trace, o.basis, seq])


def kept_outcomes(
    db: Database, evaluator: str, version: str, req_ids: Sequence[str]
) -> dict[tuple[str, str], list[StoredVerdict]]:
    """The verdicts that these requests already have, by id and content hash: one a variant."""
    sql = f"SELECT seq, {COLUMNS} FROM outcomes WHERE evaluator = ? AND eval_ver = ? AND {IS_KEPT}"
    ids = {as_key(req_id): req_id for req_id in req_ids}
    found: dict[tuple[str, str], list[StoredVerdict]] = {}
    since = db.text_since
    for row in db.find(f"{sql} AND req_id", list(ids), evaluator, version):
        outcome = outcome_from((ids[row[1]], *row[2:]), since)
        found.setdefault((outcome.req_id, row[4]), []).append(StoredVerdict(row[0], outcome))
    return found


def page_outcomes(
    db: Database, after: int, most: int, **equal: str | int | None
) -> list[tuple[int, Outcome]]:
    """Outcomes in commit order, each with the cursor that continues after it."""
    filters = {
        column: as_key(str(value)) if column in _KEYS else value
        for column, value in equal.items()
        if value is not None
    }
    where = "".join(f" AND {column} = ?" for column in filters)
    sql = f"SELECT seq, {COLUMNS} FROM outcomes WHERE seq > ?{where} ORDER BY seq LIMIT ?"
    rows = db.query(sql, [after, *filters.values(), most])
    return [(row[0], outcome_from(row[1:], db.text_since)) for row in rows]


def all_outcomes(store: Store, **equal: str | None) -> Iterator[Outcome]:
    after = 0
    while True:
        with store.reading() as db:
            page = page_outcomes(db, after, _PAGE, **equal)
        if not page:
            return
        after = page[-1][0]
        yield from (outcome for _, outcome in page)


def _details(o: Outcome, reasons: bool) -> Row:
    vote_reasons = [ballot.reason for ballot in o.votes] if reasons else []
    ballots = [replace(ballot, reason=None) for ballot in o.votes]
    # Venire wrote a refusal's reason itself, so it quotes nothing.
    reason = o.reason if reasons or o.status == "refused" else None
    return (
        *(as_key(o.metric), as_key(o.source), o.status, o.cause),
        None if o.passed is None else int(o.passed),
        *(o.value, o.winner, o.score, o.margin, o.basis),
        None if o.cost_usd is None else round(o.cost_usd * NANOS_PER_USD),
        *(o.inclusion_p, o.ts.timestamp(), o.model and as_key(o.model), o.judge_model),
        o.case and as_key(o.case),
        *(_json(o.tags), _json(o.flags), o.stage, o.length, o.trace_id),
        o.span_id and as_key(o.span_id),
        *(_json(ballots), reason, _json(vote_reasons) if any(vote_reasons) else None),
    )


def _json(values: Sequence[object]) -> str | None:
    return as_json(values) if values else None


def outcome_from(row: Row, text_since: float) -> Outcome:
    """Without its reasons, if it was judged before `text_since`."""
    req_id, evaluator, eval_ver, content_hash, metric, source, status, cause = row[:8]
    passed, value, winner, score, margin, basis, cost, inclusion_p, ts, model = row[8:18]
    judge_model, case, tags, flags, stage, length, trace_id, span_id = row[18:26]
    votes, reason, vote_reasons, judged_at = row[26:]
    if judged_at < text_since:
        reason = vote_reasons = None
    ballots = _decode_ballots(votes) if votes else ()
    if vote_reasons:
        pairs = zip(ballots, msgspec.json.decode(vote_reasons), strict=True)
        ballots = tuple([replace(ballot, reason=text) for ballot, text in pairs])
    return Outcome(
        req_id=req_id,
        evaluator=evaluator,
        metric=metric,
        eval_ver=eval_ver,
        status=status,
        cause=cause,
        passed=None if passed is None else bool(passed),
        value=value,
        winner=winner,
        reason=reason,
        votes=ballots,
        basis=basis,
        cost_usd=None if cost is None else cost / NANOS_PER_USD,
        inclusion_p=inclusion_p,
        model=model,
        ts=datetime.fromtimestamp(ts, UTC),
        content_hash=content_hash,
        case=case,
        tags=tags_from(tags),
        score=score,
        margin=margin,
        stage=stage,
        flags=tags_from(flags),
        judge_model=judge_model,
        length=length,
        trace_id=trace_id,
        span_id=span_id,
        source=source,
    )
