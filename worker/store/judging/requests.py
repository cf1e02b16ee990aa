"""The requests that have been judged before, for scoring again."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import groupby

import msgspec
from msgspec.structs import replace

from venire.judges import Record
from venire.store.db.database import Row
from venire.store.db.text import as_key
from venire.store.judging.variants import distinct, tags_from
from venire.store.store import Store

_PAGE = """
    SELECT seen.*, (
        SELECT record FROM bodies
        WHERE bodies.req_id = seen.req_id AND bodies.content_hash = seen.content_hash AND whole = 1
            AND captured_at >= ?
    ) FROM (
        SELECT req_id, content_hash, MAX(inclusion_p), MIN(ts), model, MIN(case_id), tags
        FROM outcomes
        WHERE source = 'venire' AND req_id > ? AND req_id <= ?
        GROUP BY req_id, content_hash, model, tags
    ) AS seen ORDER BY req_id, content_hash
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

    @property
    def model(self) -> str | None:
        return self.record.model

    @property
    def tags(self) -> tuple[str, ...]:
        return self.record.tags


def stored_requests(store: Store) -> Iterator[StoredRequest]:
    after = ""
    while True:
        with store.reading() as db:
            ((last,),) = db.query(_PAGE_END, [after])
            if last is None:
                return
            rows = db.query(_PAGE, [db.text_since, after, last])
        after = last
        for _, alike in groupby(rows, key=lambda row: row[:2]):
            yield from distinct(list(map(_request, alike)))


def _request(row: Row) -> StoredRequest:
    req_id, content_hash, inclusion_p, ts, model, case, tags, body = row
    text = msgspec.json.decode(body, type=Record) if body else Record(req_id)
    # The variants share one body, and only their outcomes are restated.
    when = datetime.fromtimestamp(ts, UTC)
    record = replace(text, model=model, ts=when, tags=tags_from(tags))
    if case != (text.case and as_key(text.case)):
        record = replace(record, case=case)
    return StoredRequest(record, content_hash, inclusion_p, bool(body))
