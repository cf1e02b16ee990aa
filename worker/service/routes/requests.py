"""Requests in, as records."""

from collections.abc import Sequence
from functools import partial
from io import BytesIO
from itertools import islice
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response

from venire.judges import Record
from venire.service.bodies import malformed, read_body, takes
from venire.service.context import CurrentService
from venire.service.problems import Problem, json_response
from venire.service.tokens import needs
from venire.sources import BadInput, Item, Skipped, TooLarge, Unreadable, parse_json
from venire.sources.containers.lines import read_lines
from venire.sources.items import Parsed

router = APIRouter(tags=["intake"])

MOST_RECORDS = 10_000

_WHOLE = "the body"
_SHAPES = 'Send {"requests": [...]}, or one record on each line.'
_EXAMPLE = {"requests": [{"id": "r1", "prompt": "What is 2 + 2?", "response": "4"}]}


class Result(msgspec.Struct, omit_defaults=True, gc=False):
    index: int
    accepted: bool
    id: str | None = None
    sampled: Sequence[str] | None = None
    skipped: str | None = None
    refusal: dict[str, str] | None = None


@router.post(
    "/v1/requests",
    dependencies=[needs("ingest")],
    openapi_extra=takes("application/x-ndjson", example=_EXAMPLE),
)
async def take_requests(request: Request, service: CurrentService) -> Response:
    """Take in records. The answer comes once the sampled ones are durable.

    It is `{"accepted", "refused", "results"}`. Each result has `index` and `accepted`, and then
    `id` and `sampled` (the evaluators that will give it an outcome), or `skipped`, or `refusal`.
    """
    intake = service.open_intake()
    body = await read_body(request)
    items = await intake.records.items(partial(_documents, body), len(body))
    if len(items) > MOST_RECORDS:
        raise _too_many()
    if len(items) == 1 and isinstance(items[0], Unreadable) and items[0].place == _WHOLE:
        raise malformed(f"The body is no record: {items[0].why}. {_SHAPES}")
    takers = await intake.admit("requests", items)
    results = [
        Result(index, True, item.id, takers.get(index, ()))
        if type(item) is Record
        else _not_taken(index, item)
        for index, item in enumerate(items)
    ]
    accepted = sum([result.accepted for result in results])
    counts = {"accepted": accepted, "refused": len(results) - accepted}
    return json_response({**counts, "results": results})


def _documents(body: bytes) -> list[Parsed]:
    try:
        whole: Any = parse_json(body)
    except BadInput as fault:
        return _lines(body, fault)
    listed = whole.get("requests") if type(whole) is dict else whole
    if type(listed) is not list:
        return [(_WHOLE, whole)]
    if len(listed) > MOST_RECORDS:
        raise _too_many()
    return [("a record", each) if type(each) is dict else _NO_OBJECT for each in listed]


_NO_OBJECT = Unreadable("a record", "not a JSON object; write one object for each record")


def _lines(body: bytes, fault: BadInput) -> list[Parsed]:
    if body.count(b"\n") > 10 * MOST_RECORDS and not body.lstrip().startswith((b"[", b"{\n")):
        raise _too_many()
    # Part of a broken document must not pass for JSON Lines.
    opening = body[:200].lstrip(b"\xef\xbb\xbf \t\r\n").partition(b"\n")[0].rstrip()
    is_document = opening.startswith((b"[", b'{"requests"')) and not opening.endswith(b"}")
    stream = BytesIO(b"" if is_document or opening == b"{" else body)
    rows = list(islice(read_lines(stream, "line"), MOST_RECORDS + 1))
    if len(rows) > MOST_RECORDS:
        raise _too_many()
    if not any(isinstance(row, tuple) and type(row[1]) is dict for row in rows):
        if isinstance(fault, TooLarge):
            raise Problem(413, "body_too_large", f"The body is {fault}.")
        raise malformed(f"The body is {fault}. {_SHAPES}")
    return rows


def _not_taken(index: int, item: Item) -> Result:
    if isinstance(item, Skipped):
        return Result(index, True, sampled=(), skipped=item.why)
    assert isinstance(item, Unreadable)
    return Result(index, False, refusal={"code": "unreadable", "detail": item.why})


def _too_many() -> Problem:
    detail = f"The body is over the limit of {MOST_RECORDS:,} records. Send smaller batches."
    return Problem(413, "too_many_records", detail, limit=MOST_RECORDS)
