"""The requests that have been judged before, for scoring again."""

from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from venire.judges import Record
from venire.store.database import Row
from venire.store.store import Store

_PAGE = """
    SELECT seen.*, (
        SELECT record FROM bodies
        WHERE bodies.req_id = seen.req_id AND bodies.content_hash = seen.content_hash AND whole = 1
    ) FROM (
        SELECT req_id, content_hash, MAX(inclusion_p), MIN(ts), MIN(model), MIN(case_id), MIN(tags)
        FROM outcomes
        WHERE source = 'venire' AND req_id > ? AND req_id <= ? GROUP BY req_id, content_hash
    ) AS seen
"""
_PAGE_END = """
    SELECT MAX(req_id) FROM (
        SELECT req_id FROM outcomes WHERE req_id > ? ORDER BY req_id LIMIT 256
    ) AS page
"""


class StoredRequest(msgspec.Struct, frozen=True, gc=False):
    record: Record  # only its id and labels, unless `has_bodies`
    content_hash: str
    inclusion_p: float  # the chance that it was sampled then
    has_bodies: bool


def stored_requests(store: Store) -> Iterator[StoredRequest]:
    after = ""
    while True:
        with store.reading() as db:
            ((last,),) = db.query(_PAGE_END, [after])
            if last is None:
                return
            rows = db.query(_PAGE, [after, last])
        after = last
        yield from map(_request, rows)


def _request(row: Row) -> StoredRequest:
    req_id, content_hash, inclusion_p, ts, model, case, tags, body = row
    if body:
        record = msgspec.json.decode(body, type=Record)
    else:
        record = Record(
            req_id, model=model, case=case, tags=tuple(msgspec.json.decode(tags or "[]"))
        )
    when = record.ts or datetime.fromtimestamp(ts, UTC)
    return StoredRequest(replace(record, ts=when), content_hash, inclusion_p, bool(body))
