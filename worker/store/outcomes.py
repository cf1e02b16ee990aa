"""Outcomes: one for each request, content, evaluator and version."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from venire.budget.money import NANOS_PER_USD
from venire.judges import Ballot
from venire.outcome import KEPT, Outcome
from venire.store.counters import read_counter, set_counter
from venire.store.database import Database, Row
from venire.store.store import Store
from venire.store.tallies import recounted, tally_if_due
from venire.store.text import as_json, as_key

_IDENTITY = "req_id, evaluator, eval_ver, content_hash"
_DETAILS = """
    metric, source, status, cause, passed, value, winner, score, margin, basis, cost, inclusion_p,
    ts, model, judge_model, case_id, tags, flags, stage, length, trace_id, span_id, votes, reason,
    vote_reasons
"""
COLUMNS = f"{_IDENTITY}, {_DETAILS}"  # what `outcome_from` reads
IS_KEPT = f"status IN {KEPT}"

_REPLACED = {"seq", "judged_at", *_DETAILS.replace(",", " ").split()} - {"cost"}
_SAVE = f"""
    INSERT INTO outcomes (seq, judged_at, {COLUMNS}) VALUES {{values}}
    ON CONFLICT ({_IDENTITY}) DO UPDATE SET cost = outcomes.cost + excluded.cost,
        {", ".join(f"{name} = excluded.{name}" for name in sorted(_REPLACED))}
    WHERE NOT outcomes.{IS_KEPT}
        AND NOT (outcomes.status = 'failed' AND excluded.status = 'refused')
"""
_KEYS = ("req_id", "evaluator", "eval_ver", "metric")
_PAGE = 2000

_decode_ballots = msgspec.json.Decoder(tuple[Ballot, ...]).decode
_decode_texts = msgspec.json.Decoder(tuple[str, ...]).decode


def save_outcomes(
    db: Database,
    outcomes: Sequence[Outcome],
    *,
    reasons: bool = True,
    judged_at: Mapping[Row, float] = {},
) -> None:
    """A verdict is never replaced; a failure or refusal gives way, and its cost is carried on."""
    if not outcomes:
        return
    unique: dict[Row, Outcome] = {}
    for outcome in outcomes:
        identity = identity_of(outcome)
        if identity not in unique or unique[identity].status not in KEPT:
            unique[identity] = outcome
    last, replaceable = db.together(
        lambda: read_counter(db, "outcomes"),
        lambda: _replaceable(db, [identity[0] for identity in unique]),
    )
    seqs = range(last + 1, last + len(unique) + 1)
    set_counter(db, "outcomes", seqs[-1])
    rows = [
        (seq, judged_at.get(identity, db.now), *identity, *_details(outcome, reasons))
        for seq, (identity, outcome) in zip(seqs, unique.items(), strict=True)
    ]
    with recounted(db, replaceable):
        db.insert(_SAVE, rows)
    tally_if_due(db, seqs)


def identity_of(o: Outcome) -> Row:
    return as_key(o.req_id), as_key(o.evaluator), as_key(o.eval_ver), o.content_hash


def _replaceable(db: Database, req_ids: Sequence[str]) -> list[int]:
    sql = f"SELECT seq FROM outcomes WHERE NOT {IS_KEPT} AND req_id"
    return list({seq for (seq,) in db.find(sql, req_ids)})


def kept_outcomes(
    db: Database, evaluator: str, version: str, req_ids: Sequence[str]
) -> dict[tuple[str, str], Outcome]:
    """The verdicts that these requests already have, by id and content hash."""
    sql = f"SELECT {COLUMNS} FROM outcomes WHERE evaluator = ? AND eval_ver = ? AND {IS_KEPT}"
    ids = {as_key(req_id): req_id for req_id in req_ids}
    return {
        (ids[row[0]], row[3]): outcome_from((ids[row[0]], *row[1:]))
        for row in db.find(f"{sql} AND req_id", list(ids), evaluator, version)
    }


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
    return [(row[0], outcome_from(row[1:])) for row in rows]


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


def outcome_from(row: Row) -> Outcome:
    req_id, evaluator, eval_ver, content_hash, metric, source, status, cause = row[:8]
    passed, value, winner, score, margin, basis, cost, inclusion_p, ts, model = row[8:18]
    judge_model, case, tags, flags, stage, length, trace_id, span_id = row[18:26]
    votes, reason, vote_reasons = row[26:]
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
        tags=_decode_texts(tags) if tags else (),
        score=score,
        margin=margin,
        stage=stage,
        flags=_decode_texts(flags) if flags else (),
        judge_model=judge_model,
        length=length,
        trace_id=trace_id,
        span_id=span_id,
        source=source,
    )
