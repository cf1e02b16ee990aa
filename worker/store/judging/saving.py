"""Saves outcomes. A run has its own for each row; the stream has one for each request and text."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from venire.budget.money import NANOS_PER_USD
from venire.judges import Record
from venire.outcome import KEPT, Outcome
from venire.store.db.counters import next_numbers_later, read_counter_later, set_counter
from venire.store.db.database import Database, Row
from venire.store.db.text import as_json, as_key
from venire.store.judging.facets import as_columns
from venire.store.judging.identity import (
    STREAM,
    UNKNOWN_PROMPT,
    Identity,
    InputIds,
    all_with,
    hash_number,
    identify,
    request_number,
)
from venire.store.judging.matching import (
    HAS_UNKNOWN_PROMPTS,
    NewOutcome,
    as_new,
    claim_unknown_prompts,
    match,
    match_imported,
)
from venire.store.judging.outcomes import STORED, values_of
from venire.store.judging.rollups import delete_by_seq, roll_up_if_due
from venire.store.judging.runs import samples_of_later
from venire.store.judging.standing import HIDDEN, challenge, first_state, raise_chances

_FROM_IDENTITY = (
    *("run", "draw", "position", "prompt_hash", "answer_hash", "response_id"),
    *("session_id", "question_hash"),
)
identity_values = attrgetter(*_FROM_IDENTITY)

_INSERT = f"""
    INSERT INTO outcomes (
        seq, judged_at, request, cluster, facets, standing, sampled_p, open_run, announced,
        {", ".join(_FROM_IDENTITY)}, {STORED}
    ) VALUES {{values}}
"""
_EXTEND_SAMPLE = """
    UPDATE samples SET last_seq = ?, first_seq = CASE WHEN first_seq = 0 THEN ? ELSE first_seq END
    WHERE run = ? AND evaluator = ?
"""


class StreamOutcome(NamedTuple):
    seq: int
    status: str
    passed: int | None
    cost: int | None
    sampled_p: float


def save_outcomes(
    db: Database,
    outcomes: Sequence[Outcome],
    identities: Sequence[Identity] = (),
    *,
    reasons: bool = True,
    judged_at: Sequence[float] = (),
    ids: InputIds | None = None,
) -> int:
    """Returns how many were new. Without `identities`, an id and a text make a request.

    `judged_at` is for an import, which adds only what the store lacks.

    In the stream a verdict is kept. A failure or refusal is replaced, and its cost carried over.
    """
    if not outcomes:
        return 0
    rows = list(map(as_new, outcomes, identities or map(unknown_prompt, outcomes)))
    # Before the first look-up, with which a commit takes the fleet's lock.
    facets = as_columns(db, [row.identity.facets if reasons else None for row in rows])
    prepared = {
        id(row): (row.outcome, values_of(row.outcome, reasons), own)
        for row, own in zip(rows, facets, strict=True)
    }
    if grown := [it for it in rows if it.identity.can_grow and it.identity.run == STREAM]:
        _replace_shorter(db, grown)
    # These share a round trip with the first look-ups of the matching.
    read_samples = samples_of_later(db, {row.identity.run for row in rows})
    has_unknown_prompts = read_counter_later(db, HAS_UNKNOWN_PROMPTS)
    take_seqs = next_numbers_later(db, "outcomes")
    if judged_at:
        match_imported(db, rows)
    elif identities:
        match(db, rows, ids)
    samples = read_samples()
    if identities and not judged_at and has_unknown_prompts():
        apart = {key for key, sample in samples.items() if not sample.pooled}
        pooled = [row for row in rows if (row.identity.run, row.outcome.evaluator) not in apart]
        claim_unknown_prompts(db, pooled, ids)
    if any(not row.identity.prompt_hash and row.outcome.source == "venire" for row in rows):
        set_counter(db, HAS_UNKNOWN_PROMPTS, 1)
    times = dict(zip(map(id, rows), judged_at, strict=False))
    rows, repeats = _without_repeats(db, rows, is_import=bool(judged_at))
    seqs = take_seqs(len(rows))
    values, contested = [], []
    spans: dict[Row, list[int]] = {}  # each sample's last and first `seq`
    for seq, row in zip(seqs, rows, strict=True):
        o, it = row.outcome, row.identity
        as_given, columns, own_facets = prepared[id(row)]
        sample = samples.get((it.run, o.evaluator))
        standing, chance, open_run = first_state(sample, it.position, o.inclusion_p)
        is_copy = it.reused and (row.has_copy or standing == HIDDEN)
        announced = row.is_news and not is_copy and (not sample or sample.pooled)
        if row.has_copy and standing != HIDDEN:
            contested.append(seq)
            standing, open_run = HIDDEN, None
        if sample:
            spans.setdefault((it.run, o.evaluator), [seq, seq])[0] = seq
        head = seq, times.get(id(row), db.now), row.request or None, row.cluster, own_facets
        state = standing, chance, open_run, int(announced)
        columns = columns if o is as_given else values_of(o, reasons)
        values.append(head + state + identity_values(it) + columns)
    insert_outcomes(db, values, spans)
    raise_chances(db, repeats)
    challenge(db, contested)
    if seqs:
        roll_up_if_due(db, seqs)
    return len(rows)


def insert_outcomes(db: Database, rows: Sequence[Row], spans: Mapping[Row, Sequence[int]]) -> None:
    """`spans` has the last and the first `seq` of these rows, by run and evaluator."""
    db.insert(_INSERT, rows)
    for sample, span in spans.items():
        db.defer(_EXTEND_SAMPLE, [*span, *sample])


def _replace_shorter(db: Database, rows: Sequence[NewOutcome]) -> None:
    """A trace or a session that went on has one outcome in the stream, which bears all its cost.

    A late span with no text may still change its start or its tags, and so its request number.
    """
    new = {(it.req_id, as_key(it.outcome.evaluator), it.outcome.eval_ver): it for it in rows}
    sql = "SELECT req_id, evaluator, eval_ver, content_hash, request, run, cost, seq FROM outcomes"
    replaced = []
    found = db.find(f"{sql} WHERE req_id", [it.req_id for it in rows])
    for *key, text, request, run, cost, seq in found:
        row = new.get(tuple(key)) if run == STREAM else None
        if row and (text, request) != (row.outcome.content_hash, row.identity.request):
            replaced.append(seq)
            paid = (row.outcome.cost_usd or 0) + (cost or 0) / NANOS_PER_USD
            row.outcome = replace(row.outcome, cost_usd=paid)
    delete_by_seq(db, replaced)


def save_in_stream(
    db: Database, done: Sequence[tuple[Record, Outcome]], *, facets: bool = False
) -> None:
    identities = [identify(record, outcome.content_hash) for record, outcome in done]
    if not facets:
        identities = [replace(it, facets=None) for it in identities]
    save_outcomes(db, [outcome for _, outcome in done], identities)


def withdraw(db: Database, version: tuple[str, str], call: Record) -> bool:
    """Deletes the stream's outcome of a traced call, and says if there was one."""
    own = "req_id = ? AND trace_id = ? AND COALESCE(span_id, '') = ?"
    own += " AND evaluator = ? AND eval_ver = ?"
    keys = [as_key(it or "") for it in (call.id, call.trace_id, call.span_id, *version)]
    rows = db.query(f"SELECT seq, run FROM outcomes WHERE {own}", keys)
    return delete_by_seq(db, [seq for seq, run in rows if run == STREAM]) > 0


def unknown_prompt(o: Outcome) -> Identity:
    own = o.source == "venire"
    request = -hash_number(as_key(o.req_id), o.content_hash, o.model, o.tags) if own else 0
    return Identity(UNKNOWN_PROMPT, request)


def find_in_stream(
    db: Database, requests: Sequence[tuple[Record, str]]
) -> list[dict[tuple[str, str], StreamOutcome]]:
    """For each record and its content hash, the stream's outcomes by evaluator and version."""
    keys = [(request_number(record, text), as_key(record.id), text) for record, text in requests]
    found: dict[Row, dict[tuple[str, str], StreamOutcome]] = {}
    for key, outcome in _in_stream(db, keys).items():
        found.setdefault(key[:3], {})[key[3], key[4]] = outcome
    return [found.get(key, {}) for key in keys]


def _in_stream(db: Database, keys: Iterable[Row]) -> dict[Row, StreamOutcome]:
    """Keys are (request, id, content hash). Each result's key has the evaluator and version too."""
    names = "request, req_id, content_hash"
    columns = f"{names}, evaluator, eval_ver, {', '.join(StreamOutcome._fields)}"
    rows = all_with(db, columns, f"{names}, run", [(*key, STREAM) for key in keys])
    return {row[:5]: StreamOutcome._make(row[5:]) for row in rows}


def _with_unknown_prompt(db: Database, rows: Sequence[NewOutcome]) -> dict[Row, StreamOutcome]:
    """An external producer has one outcome for each request, whatever its metadata."""
    names = "req_id, content_hash, evaluator, eval_ver, source, model, tags"
    keys = [(row.req_id, UNKNOWN_PROMPT, row.outcome.content_hash, STREAM) for row in rows]
    columns = f"{names}, {', '.join(StreamOutcome._fields)}"
    return {
        (*row[:4], *row[5:7]) if row[4] == "venire" else row[:4]: StreamOutcome._make(row[7:])
        for row in all_with(db, columns, "req_id, prompt_hash, content_hash, run", keys)
    }


def _key(row: NewOutcome) -> Row:
    o = row.outcome
    key = row.req_id, o.content_hash, as_key(o.evaluator), as_key(o.eval_ver)
    if row.identity.prompt_hash:
        return row.request, *key
    if o.source != "venire":
        return key
    return *key, o.model and as_key(o.model), as_json(o.tags) if o.tags else None


def _is_replaced(old: StreamOutcome, new: NewOutcome) -> bool:
    o = new.outcome
    if old.status not in KEPT:
        return (old.status, o.status) != ("failed", "refused")
    # A code check can change its mind without a new version, as when its file is edited.
    is_fresh = bool(new.identity.prompt_hash) and not new.identity.reused and o.status in KEPT
    return is_fresh and (old.status, old.passed) != (o.status, o.passed)


def _without_repeats(
    db: Database, rows: list[NewOutcome], *, is_import: bool
) -> tuple[list[NewOutcome], dict[int, float]]:
    """The rows to insert, and the chances with which stored outcomes came again, by `seq`."""
    streamed = [row for row in rows if row.identity.run == STREAM]
    unknown = [row for row in streamed if not row.identity.prompt_hash]
    copies = [row for row in streamed if row.identity.prompt_hash and row.has_copy]
    if not (unknown or copies):
        return rows, {}
    stored = _in_stream(db, [_key(row)[:3] for row in copies]) | _with_unknown_prompt(db, unknown)
    kept: dict[object, NewOutcome] = {}
    repeats: dict[int, float] = {}
    replaced = []
    for row in rows:
        key, o = _key(row) if row.identity.run == STREAM else (id(row),), row.outcome
        if before := kept.get(key):
            was = before.outcome
            old = StreamOutcome(0, was.status, was.passed, None, was.inclusion_p)
            paid = was.cost_usd or 0
        elif key in stored:
            old = stored[key]
            paid = (old.cost or 0) / NANOS_PER_USD
        else:
            kept[key] = row
            continue
        if row.identity.prompt_hash:
            o = replace(o, inclusion_p=max(old.sampled_p, o.inclusion_p))
        if is_import:
            if old.status in KEPT or o.status not in KEPT:
                continue
            paid = max(0, paid - (o.cost_usd or 0))  # which may well include the old cost
        if _is_replaced(old, row):
            row.outcome = replace(o, cost_usd=paid + (o.cost_usd or 0)) if paid else o
            row.identity = replace(row.identity, reused=False)
            row.has_copy = o.source == "venire"
            kept[key] = row
            replaced += [old.seq] if old.seq else []
        elif before:
            before.outcome = replace(before.outcome, inclusion_p=o.inclusion_p)
        elif row.identity.prompt_hash:
            repeats[old.seq] = o.inclusion_p
    delete_by_seq(db, replaced)
    return list(kept.values()), repeats
