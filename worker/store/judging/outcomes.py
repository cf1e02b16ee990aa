"""Reads outcomes: each is one evaluator's result for one request, in a run or in the stream."""

from collections.abc import Container, Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from venire.budget.money import NANOS_PER_USD
from venire.judges import Ballot
from venire.judges.scales import split_choice
from venire.judges.swapped import in_logged_order
from venire.outcome import KEPT, Outcome
from venire.store.db.counters import read_counter_later
from venire.store.db.database import Database, Row
from venire.store.db.text import as_json, as_key, tags_from
from venire.store.judging.identity import UNKNOWN_PROMPT, one_with
from venire.store.judging.matching import HAS_UNKNOWN_PROMPTS
from venire.store.judging.rollups import INCLUSION, STANDS
from venire.store.judging.runs import StoredRun, own_inclusion, rows_of
from venire.store.store import Store

STORED = """
    req_id, evaluator, eval_ver, content_hash,
    metric, source, status, cause, passed, value, winner, score, margin, basis, cost, inclusion_p,
    ts, model, judge_model, case_id, tags, flags, stage, length, trace_id, span_id, votes, reason,
    vote_reasons
"""
COLUMNS = f"{STORED.replace('inclusion_p', INCLUSION)}, judged_at"  # what `outcome_from` reads
IS_KEPT = f"status IN {KEPT}"
IS_ANNOUNCED = "announced = 1"  # for feeds: no trials, and no verdict twice for one request

_KEYS = ("req_id", "evaluator", "eval_ver", "metric")
_PAGE = 2000

_decode_ballots = msgspec.json.Decoder(tuple[Ballot, ...]).decode
_as_name = lru_cache(256)(as_key)  # few names recur in many rows
_as_list = lru_cache(1024)(as_json)


class StoredVerdict(NamedTuple):
    outcome: Outcome
    run: int
    prompt_hash: int
    request: int


def stored_verdicts(
    db: Database, evaluator: str, version: str, texts: Sequence[tuple[str, int, str]]
) -> list[StoredVerdict | None]:
    """The latest verdict on each (id, prompt hash, content hash). It may outlive its votes."""
    rest = f"AND evaluator = ? AND eval_ver = ? AND {IS_KEPT} ORDER BY seq DESC"
    columns, names = f"run, prompt_hash, request, {COLUMNS}", "req_id, prompt_hash, content_hash"

    def find(keys: Sequence[Row]) -> dict[Row, StoredVerdict]:
        return {
            (row[3], row[6]): StoredVerdict(outcome_from(row[3:], db.text_since), *row[:3])
            for row in one_with(db, columns, names, keys, rest, evaluator, version)
        }

    keys = [(as_key(req_id), *hashes) for req_id, *hashes in texts]
    has_unknown_prompts = read_counter_later(db, HAS_UNKNOWN_PROMPTS)
    found = find(keys)
    if has_unknown_prompts():
        found |= find([(key[0], UNKNOWN_PROMPT, key[2]) for key in keys if key[::2] not in found])
    return [found.get(key[::2]) for key in keys]


def standing_verdicts(
    db: Database, evaluator: str, version: str, req_ids: Sequence[str]
) -> dict[tuple[str, str], Outcome]:
    """By id and content hash."""
    sql = f"SELECT {COLUMNS} FROM outcomes WHERE evaluator = ? AND eval_ver = ? AND {IS_KEPT}"
    ids = {as_key(req_id): req_id for req_id in req_ids}
    rows = db.find(f"{sql} AND {STANDS} AND req_id", list(ids), evaluator, version)
    return {(ids[row[0]], row[3]): outcome_from(row, db.text_since) for row in rows}


def page_outcomes(
    db: Database,
    after: int,
    most: int,
    where: str = IS_ANNOUNCED,
    columns: str = COLUMNS,
    /,
    **equal: str | int | None,
) -> list[tuple[int, Outcome]]:
    """Outcomes in commit order, each with the cursor that continues after it."""
    filters = {
        column: as_key(str(value)) if column in _KEYS else value
        for column, value in equal.items()
        if value is not None
    }
    values: list[object] = []
    if (name := filters.pop("evaluator", None)) is not None:  # a checklist's id names its criteria
        where += " AND (evaluator = ? OR SUBSTR(evaluator, 1, LENGTH(?)) = ?)"
        values += name, f"{name}/", f"{name}/"
    where += "".join(f" AND {column} = ?" for column in filters)
    sql = f"SELECT seq, {columns} FROM outcomes WHERE seq > ? AND {where} ORDER BY seq LIMIT ?"
    rows = db.query(sql, [after, *values, *filters.values(), most])
    return [(row[0], outcome_from(row[1:], db.text_since)) for row in rows]


def all_outcomes(
    store: Store, where: str = STANDS, columns: str = COLUMNS, /, **equal: str | None
) -> Iterator[Outcome]:
    """By default, those that pooled figures count."""
    after = 0
    while True:
        with store.reading() as db:
            page = page_outcomes(db, after, _PAGE, where, columns, **equal)
        if not page:
            return
        after = page[-1][0]
        yield from (outcome for _, outcome in page)


def current_outcomes(
    store: Store, versions: Container[tuple[str, str]], **equal: str | None
) -> Iterator[Outcome]:
    """The standing outcomes of these evaluators and versions."""
    outcomes = all_outcomes(store, STANDS, COLUMNS, **equal)
    return (o for o in outcomes if (o.evaluator, o.eval_ver) in versions)


def run_outcomes(store: Store, run: StoredRun, **equal: str | None) -> Iterator[Outcome]:
    """A run's own, with the chances that they had in it."""
    for sample in run.samples.values():
        columns = COLUMNS.replace(INCLUSION, own_inclusion(sample))
        yield from all_outcomes(store, rows_of(sample), columns, **equal)


def values_of(o: Outcome, reasons: bool) -> Row:
    """For the columns `STORED`."""
    vote_reasons = [ballot.reason for ballot in o.votes] if reasons else []
    ballots = [replace(ballot, reason=None) for ballot in o.votes]
    # Venire wrote a refusal's reason itself, so it quotes nothing.
    reason = o.reason if reasons or o.status == "refused" else None
    return (
        as_key(o.req_id), _as_name(o.evaluator), _as_name(o.eval_ver), o.content_hash,
        _as_name(o.metric), _as_name(o.source), o.status, o.cause,
        None if o.passed is None else int(o.passed),
        o.value, o.choice, o.score, o.margin, o.basis,
        None if o.cost_usd is None else round(o.cost_usd * NANOS_PER_USD),
        o.inclusion_p, o.ts.timestamp(), o.model and _as_name(o.model), o.judge_model,
        o.case and as_key(o.case),
        _as_list(tuple(o.tags)) if o.tags else None,
        as_json(o.flags) if o.flags else None,
        o.stage, o.length, o.trace_id, o.span_id and as_key(o.span_id),
        as_json(ballots) if ballots else None,
        reason,
        as_json(vote_reasons) if any(vote_reasons) else None,
    )  # fmt: skip


def _with_reason(ballot: Ballot, reason: str | None) -> Ballot:
    """0.1.0 stored a swapped pair's reason in the judge's own letters."""
    is_swapped = ballot.order == "ba" and not ballot.cause
    return replace(ballot, reason=in_logged_order(reason) if is_swapped else reason)


def outcome_from(row: Row, text_since: float) -> Outcome:
    """Without its reasons, if it was judged before `text_since`."""
    req_id, evaluator, eval_ver, content_hash, metric, source, status, cause = row[:8]
    passed, value, choice, score, margin, basis, cost, inclusion_p, ts, model = row[8:18]
    judge_model, case, tags, flags, stage, length, trace_id, span_id = row[18:26]
    votes, reason, vote_reasons, judged_at = row[26:]
    if judged_at < text_since:
        reason = vote_reasons = None
    ballots = _decode_ballots(votes) if votes else ()
    if vote_reasons:
        pairs = zip(ballots, msgspec.json.decode(vote_reasons), strict=True)
        ballots = tuple([_with_reason(ballot, text) for ballot, text in pairs])
    winner, category = split_choice(choice)  # they share the column `winner`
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
        category=category,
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
