"""Outcomes from external producers. They share a table with Venire's own, but never a key."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from venire.outcome import KEPT, Outcome
from venire.store.db.counters import read_counter, set_counter
from venire.store.db.database import Database, Row
from venire.store.db.text import as_key
from venire.store.judging.rollups import last_seq
from venire.store.judging.saving import save_outcomes

OutcomeChange = Literal["added", "unchanged", "conflict"]

OWN_VERSION = re.compile("[0-9a-f]{12}")
_CURSOR = "spans_joined"
_PAGE = 2000
_REQUEST_OF_SPAN = """
    SELECT span_id, MIN(req_id) FROM outcomes
    WHERE source = 'venire' AND standing > 0 AND span_id IS NOT NULL AND span_id {}
    GROUP BY span_id HAVING COUNT(DISTINCT req_id) = 1
"""
_JOIN = """
    UPDATE outcomes SET req_id = ?
    WHERE source != 'venire' AND req_id = ? AND req_id = span_id AND NOT EXISTS (
        SELECT 1 FROM outcomes AS twin
        WHERE twin.req_id = ? AND twin.evaluator = outcomes.evaluator
            AND twin.eval_ver = outcomes.eval_ver AND twin.content_hash = outcomes.content_hash
    )
"""


def external_hash(metric: str) -> str:
    """Stands in for the content, which a producer does not send. It keeps metrics apart."""
    return as_key(f"outside:{metric}")


def external_version(version: str) -> str:
    """Never the version of one of Venire's evaluators, even of one that is added later."""
    return f"outside:{version}" if OWN_VERSION.fullmatch(version) else version


def on_own_scale(o: Outcome) -> Outcome:
    """An evaluation event names no scale, so its score cannot be brought to 0 to 1."""
    if o.value is None:
        return o
    whole = int(o.value) if o.value.is_integer() and abs(o.value) < 2**31 else None
    tags = (*o.tags, f"score:{o.value!r}") if whole is None else o.tags
    return replace(o, value=None, score=whole, tags=tags, flags=("own_scale",))


def save_external(
    db: Database, outcomes: Sequence[Outcome], *, reasons: bool
) -> list[OutcomeChange]:
    """The first verdict under a key is kept. A verdict replaces an error."""
    requests = _join_spans(db, [as_key(o.req_id) for o in outcomes if o.req_id == o.span_id])
    outcomes = [
        replace(o, req_id=requests[o.req_id]) if o.req_id in requests else o
        for o in _on_one_scale(db, outcomes)
    ]
    sql = (
        "SELECT req_id, evaluator, eval_ver, content_hash, status, passed, value, score, winner"
        " FROM outcomes WHERE source != 'venire' AND req_id"
    )
    req_ids = list({as_key(o.req_id) for o in outcomes})
    known: dict[Row, Row] = {row[:4]: row[4:] for row in db.find(sql, req_ids)}
    saved: list[OutcomeChange] = []
    new = []
    for o in outcomes:
        key = as_key(o.req_id), as_key(o.evaluator), as_key(o.eval_ver), o.content_hash
        verdict = o.status, o.passed, o.value, o.score, o.choice
        old = known.get(key)
        if old is None or (old[0] not in KEPT and o.status in KEPT):
            known[key] = verdict
            new.append(o)
            saved.append("added")
        else:
            saved.append("unchanged" if old == verdict or o.status not in KEPT else "conflict")
    save_outcomes(db, new, reasons=reasons)
    return saved


def _on_one_scale(db: Database, outcomes: Sequence[Outcome]) -> list[Outcome]:
    """After one score beyond 0 to 1, all of that version's scores are on its own scale."""
    names = [
        f"own_scale:{o.evaluator} {o.eval_ver}" if o.source == "otel" else "" for o in outcomes
    ]
    for name in {name for name, o in zip(names, outcomes, strict=True) if o.flags}:
        set_counter(db, name, 1)
    own = {name for name in set(names) if name and read_counter(db, name)}
    return [on_own_scale(o) if name in own else o for name, o in zip(names, outcomes, strict=True)]


def has_new_outcomes(db: Database) -> bool:
    return last_seq(db) > read_counter(db, _CURSOR)


def join_new_outcomes(db: Database) -> None:
    """Attach evaluation events to the requests that were judged after the events arrived."""
    sql = "SELECT seq, span_id FROM outcomes WHERE seq > ? ORDER BY seq LIMIT ?"
    if rows := db.query(sql, [read_counter(db, _CURSOR), _PAGE]):
        set_counter(db, _CURSOR, rows[-1][0])
        _join_spans(db, [span for _, span in rows if span])


def _join_spans(db: Database, spans: Sequence[str]) -> dict[str, str]:
    """Move what is filed under these spans to their requests' ids, and return those ids."""
    requests = {
        span: req_id
        for among, part in db.among(list(set(spans)))
        for span, req_id in db.query(_REQUEST_OF_SPAN.format(among), part)
        if span != req_id
    }
    waiting = "SELECT DISTINCT req_id FROM outcomes WHERE source != 'venire' AND req_id"
    for (span,) in db.find(waiting, list(requests)):
        db.execute(_JOIN, [requests[span], span, requests[span]])
    return requests
