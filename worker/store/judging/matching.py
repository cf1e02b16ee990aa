"""Finds the stored copies of new outcomes' requests."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from venire.model_names import without_route
from venire.outcome import Outcome
from venire.store.db.database import Database, Row
from venire.store.db.text import as_key, tags_from
from venire.store.judging.identity import (
    Identity,
    InputIds,
    all_with,
    one_with,
    one_with_later,
    sole_neighbours,
)
from venire.store.judging.labelled import Text, move_labels

HAS_UNKNOWN_PROMPTS = "unknown_prompts"  # a counter; most stores need not look for such rows

_JUDGED_ON_ARRIVAL = 60  # seconds; a `ts` this near the judging may not be the log's own


class NewOutcome(msgspec.Struct, gc=False):
    outcome: Outcome
    identity: Identity
    req_id: str  # as it is stored
    request: int
    cluster: str | None
    has_copy: bool = False
    is_news: bool = True


def as_new(o: Outcome, identity: Identity) -> NewOutcome:
    return NewOutcome(o, identity, as_key(o.req_id), identity.request, cluster_of(o))


def cluster_of(o: Outcome) -> str | None:
    cluster = o.case or (o.trace_id and f"trace:{o.trace_id}")
    return cluster and as_key(cluster)


def match(db: Database, rows: Sequence[NewOutcome], ids: InputIds | None) -> None:
    """Give each row the `request` of its copies, if it has any, and its `cluster`."""
    by_prompt: defaultdict[Row, list[NewOutcome]] = defaultdict(list)
    for row in rows:
        if row.identity.prompt_hash and not (row.cluster or row.identity.anonymous):
            by_prompt[row.req_id, row.identity.prompt_hash].append(row)
    pair = "req_id, prompt_hash"
    asked_before = one_with_later(db, f"{pair}, request, cluster", pair, by_prompt)
    by_own_key = _match_calls(db, rows)
    _match_keys(db, [row for row in by_own_key if not row.identity.anonymous], ids)
    _match_new_answers(db, rows)
    _match_each_other(rows)
    _cluster_repeats(db, by_prompt, asked_before())


def match_imported(db: Database, rows: Sequence[NewOutcome]) -> None:
    """Their requests and clusters were found by the store that they come from."""
    own = [row for row in rows if row.request]
    _match_keys(db, own, None)
    _match_each_other(own)
    for row in own:
        row.cluster = row.identity.cluster or row.cluster


def _match_each_other(rows: Sequence[NewOutcome]) -> None:
    first: dict[Row, NewOutcome] = {}
    for row in rows:
        if (other := first.setdefault((row.request, row.outcome.evaluator), row)) is not row:
            row.has_copy = other.has_copy = True


def _match_calls(db: Database, rows: Sequence[NewOutcome]) -> Sequence[NewOutcome]:
    """The same response id or span id, with the same answer. Returns the rows without a match."""
    names = [_call_names(row) for row in rows]
    if not any(names):
        return rows
    lookups = {}
    for column in ("response_id", "span_id"):
        keys = [name[1:] for some in names for name in some if name[0] == column]
        pair = f"{column}, answer_hash"
        lookups[column] = one_with_later(db, f"{pair}, request, trace_id", pair, keys)
    known = {(column, *row[:2]): row[2:] for column, found in lookups.items() for row in found()}
    unmatched = []
    for new, some in zip(rows, names, strict=True):
        trace_id = new.outcome.trace_id
        for name in some:
            request, its_trace = known.get(name, (None, None))
            if request and (name[0] != "span_id" or not trace_id or its_trace in (None, trace_id)):
                new.request, new.has_copy = request, True
                break
        else:
            unmatched.append(new)
        for name in some:
            known.setdefault(name, (new.request, trace_id))
    return unmatched


def _call_names(row: NewOutcome) -> Sequence[Row]:
    if (answer := row.identity.answer_hash) is None:
        return ()
    span_id = row.outcome.span_id and as_key(row.outcome.span_id)
    names = ("response_id", row.identity.response_id), ("span_id", span_id)
    return [(column, name, answer) for column, name in names if name]


def _match_keys(db: Database, rows: Sequence[NewOutcome], ids: InputIds | None) -> None:
    """The same id, time, prompt, model and tags. Where ids are row numbers, try the next number."""
    while rows:
        keys, pair = [(row.request, row.outcome.evaluator) for row in rows], "request, evaluator"
        latest = one_with(db, f"{pair}, run", pair, keys, "ORDER BY seq DESC")
        runs, others = {row[:2]: row[2] for row in latest}, []
        for row, key in zip(rows, keys, strict=True):
            if (run := runs.get(key)) is None:
                continue
            is_known = run == row.identity.run or row.identity.prompt_hash == 0
            if is_known or not ids or ids.agrees_with(db, run):
                row.has_copy = True
            else:
                row.request += 1
                others.append(row)
        rows = others


def _match_new_answers(db: Database, rows: Sequence[NewOutcome]) -> None:
    """A run's row with a time but no id, whose prompt had one other answer at that time."""
    new = [row for row in rows if row.identity.only_timed and row.identity.run and not row.has_copy]
    if not (new and (neighbours := sole_neighbours(db, [row.request for row in new]))):
        return
    keys = [(neighbours.get(row.request, 0), row.outcome.evaluator) for row in new]
    pair = "request, evaluator"
    latest = one_with(db, f"{pair}, run, prompt_hash", pair, keys, "ORDER BY seq DESC")
    free = {row[:2]: row[2:] for row in latest}
    for row in rows:
        free.pop((row.request, row.outcome.evaluator), None)
    for row, key in zip(new, keys, strict=True):
        run, prompt_hash = free.pop(key, (None, None))
        if run != row.identity.run and prompt_hash == row.identity.prompt_hash:
            row.request, row.has_copy = key[0], True


def _cluster_repeats(
    db: Database, groups: Mapping[Row, Sequence[NewOutcome]], asked_before: Sequence[Row]
) -> None:
    """Requests with one id and prompt are one case. Most have no other, and need no index entry."""
    stored = {row[:2]: row[2:] for row in asked_before}
    for key, group in groups.items():
        request, cluster = stored.get(key, (group[0].request, None))
        if cluster or any(row.request != request for row in group):
            name = as_key(f"{key[1]:x}:{key[0]}")
            for row in group:
                row.cluster = name
            if key in stored and not cluster:
                sql = "UPDATE outcomes SET cluster = ? WHERE req_id = ? AND prompt_hash = ?"
                db.defer(f"{sql} AND cluster IS NULL", [name, *key])


class _Old(NamedTuple):
    """An outcome that was stored without the hash of its prompt."""

    req_id: str
    evaluator: str
    eval_ver: str
    content_hash: str
    seq: int
    request: int
    claimed_by: int | None
    model: str | None
    tags: str | None
    ts: float
    judged_at: float
    span_id: str | None


_OLD = ", ".join(_Old._fields)


def claim_unknown_prompts(db: Database, rows: Sequence[NewOutcome], ids: InputIds | None) -> None:
    """Make each outcome from before there were runs a copy of the new row that it matches."""
    rows = [row for row in rows if row.identity.prompt_hash]
    reruns = ids.reruns if ids else frozenset()
    texts = [(row.req_id, row.outcome.content_hash) for row in rows]
    same_text = _with_texts(db, texts + [it for row in rows for it in row.identity.undecoded])
    taken: set[int] = set()

    def claim(row: NewOutcome, olds: list[_Old]) -> _Old | None:
        for old in olds:
            if old.claimed_by is None:  # a made-up id alone may be a mere canned text
                is_free = not (row.identity.anonymous and ids and not ids.was_scored_before_runs)
            else:
                is_free = old.claimed_by in reruns or old.request == row.request
            if is_free and old.seq not in taken:
                taken.add(old.seq)
                row.has_copy = True
                sql = "UPDATE outcomes SET request = ? WHERE request = ?"
                db.defer(sql, [row.request, old.request])
                sql = "UPDATE outcomes SET claimed_by = ? WHERE seq = ?"
                db.defer(sql, [row.identity.run, old.seq])
                return old
        return None

    def claim_with_labels(row: NewOutcome, olds: list[_Old]) -> _Old | None:
        """For the same row, read differently."""
        if old := claim(row, olds):
            moves = [((old.req_id, old.content_hash), (row.req_id, row.outcome.content_hash))]
            move_labels(db, as_key(row.outcome.metric), moves)
        return old

    other_text = []
    for row in rows:
        o = row.outcome
        olds = same_text.get((row.req_id, o.evaluator, o.eval_ver, o.content_hash), [])
        if claim(row, _agreeing(olds, o)):
            row.is_news = not row.identity.reused
            continue
        keys = [(name, o.evaluator, o.eval_ver, text) for name, text in row.identity.undecoded]
        misread = [old for key in keys for old in same_text.get(key, [])]
        if not (claim_with_labels(row, _agreeing(misread, o)) or olds) and ids:
            other_text.append(row)
    id_keys = [(row.req_id, 0, "venire") for row in other_text]
    same_id = _by_id(all_with(db, _OLD, "req_id, prompt_hash, source", id_keys), 3)
    for row in other_text:
        o = row.outcome
        olds = _agreeing(same_id.get((row.req_id, o.evaluator, o.eval_ver), []), o)
        if len(same := [old for old in olds if _is_same_call(old, o)]) == 1:
            claim_with_labels(row, same)
        elif len(olds) == 1 and ids and ids.agrees_with(db, None):
            claim(row, olds)


def unclaimed_texts(db: Database, evaluator: str, version: str, texts: Sequence[Text]) -> set[Text]:
    """Those that have an outcome from before there were runs, which no run has matched."""
    return {
        (old.req_id, old.content_hash)
        for olds in _with_texts(db, texts).values()
        for old in olds
        if (old.evaluator, old.eval_ver, old.claimed_by) == (evaluator, version, None)
    }


def _with_texts(db: Database, texts: Sequence[Text]) -> dict[Row, list[_Old]]:
    keys = [(req_id, 0, content_hash, "venire") for req_id, content_hash in texts]
    return _by_id(all_with(db, _OLD, "req_id, prompt_hash, content_hash, source", keys), 4)


def _by_id(rows: Sequence[Row], length: int) -> dict[Row, list[_Old]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[:length]].append(_Old._make(row))
    return groups


def _agreeing(olds: Sequence[_Old], o: Outcome) -> list[_Old]:
    """Those that nothing said of the new row contradicts, the nearest first."""
    model, tags, ts = o.model and as_key(o.model), set(o.tags), o.ts.timestamp()
    found = [
        old
        for old in olds
        if (not old.model or not model or without_route(old.model) == without_route(model))
        and (tags <= (its := set(tags_from(old.tags))) or its <= tags)
        and (old.ts == ts or abs(old.ts - old.judged_at) < _JUDGED_ON_ARRIVAL)
    ]
    return sorted(found, key=lambda old: (old.model != model, set(tags_from(old.tags)) != tags))


def _is_same_call(old: _Old, o: Outcome) -> bool:
    return old.ts == o.ts.timestamp() or (old.span_id is not None and old.span_id == o.span_id)
