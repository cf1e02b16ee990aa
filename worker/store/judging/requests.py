"""The requests that have been judged before, for scoring again."""

from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from venire.judges import Record
from venire.store.db.database import Row
from venire.store.db.text import as_key, tags_from
from venire.store.judging.facets import facets_from, visible_facets
from venire.store.judging.identity import Identity, session_of
from venire.store.judging.rollups import INCLUSION, STANDS
from venire.store.store import Store

# Of a request's standing outcomes, under whatever evaluators, the latest names its text.
_PAGE = f"""
    SELECT req_id, content_hash, prompt_hash, request, chance, ts, model, case_id, tags,
        question_hash, {{facets}}, (
        SELECT record FROM bodies
        WHERE bodies.req_id = outcomes.req_id AND bodies.content_hash = outcomes.content_hash
            AND whole = 1 AND captured_at >= ?
    ) FROM (
        SELECT MAX(seq) AS latest, MAX({INCLUSION}) AS chance FROM outcomes
        WHERE request > ? AND request <= ? AND {STANDS} GROUP BY request
    ) AS seen JOIN outcomes ON seq = latest ORDER BY request
"""
_PAGE_END = """
    SELECT MAX(request) FROM (
        SELECT request FROM outcomes WHERE request > ? ORDER BY request LIMIT 256
    ) AS page
"""


class StoredRequest(msgspec.Struct, frozen=True, gc=False):
    record: Record  # only its id and labels, unless `has_bodies`
    content_hash: str
    identity: Identity
    inclusion_p: float  # the chance that it was sampled then
    has_bodies: bool


def stored_requests(store: Store) -> Iterator[StoredRequest]:
    after = -(2**63) + 1
    while True:
        with store.reading() as db:
            ((last,),) = db.query(_PAGE_END, [after])
            if last is None:
                return
            rows = db.query(_PAGE.format(facets=visible_facets(db)), [db.text_since, after, last])
        after = last
        yield from map(_request, rows)


def _request(row: Row) -> StoredRequest:
    req_id, content_hash, prompt_hash, request, chance, ts, model, case, tags = row[:9]
    question_hash, facets, body = row[9:]
    text = msgspec.json.decode(body, type=Record) if body else Record(req_id)
    # Requests with one id and text share a body, so the rest comes from the outcome.
    when = datetime.fromtimestamp(ts, UTC)
    record = replace(text, model=model, ts=when, tags=tags_from(tags))
    if case != (text.case and as_key(text.case)):
        record = replace(record, case=case)
    session = session_of(record)
    identity = Identity(prompt_hash, request, facets=facets_from(facets), session_id=session)
    identity.question_hash = question_hash
    return StoredRequest(record, content_hash, identity, chance, bool(body))
