"""The route that accepts requests to judge, as records."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from hashlib import file_digest, sha256
from io import BytesIO
from secrets import token_bytes
from typing import Any

import anyio
import msgspec
from fastapi import APIRouter, Request, Response

from venire.judges import Record
from venire.service.context import CurrentService, ServiceContext
from venire.service.http.bodies import malformed, spooled_body, takes
from venire.service.http.problems import HttpProblem, draining, json_response
from venire.service.http.tokens import needs
from venire.service.ingest.intake import Intake
from venire.service.ingest.parsing import Parser
from venire.sources import (
    MAX_RECORD_BYTES,
    BadInput,
    CutOff,
    Item,
    Reader,
    Skipped,
    TooLarge,
    Unreadable,
    parse_json,
)
from venire.sources.formats.documents import ENVELOPES, read_documents
from venire.sources.formats.lines import read_lines
from venire.sources.items import Parsed
from venire.sources.recognition import NOT_AN_OBJECT
from venire.sources.sealing import SealedSpool

router = APIRouter(tags=["intake"], dependencies=[needs("ingest")])

MOST_RECORDS = 10_000
MOST_LIST_BYTES = 128 * 2**20  # LiteLLM sends 512 calls at a time, whatever their size

_WHOLE = "the body"
_NO_OBJECT = Unreadable("a record", NOT_AN_OBJECT)
# Part of a broken document must not pass for JSON Lines.
_DOCUMENT = re.compile(rb'(?:\xef\xbb\xbf)?\s*+(?:\[|\{\r?\n|\{ ?"requests": ?\[\r?\n)')
_SHAPES = 'Send {"requests": [...]}, or one record on each line.'
_EXAMPLE = {"requests": [{"id": "r1", "prompt": "What is 2 + 2?", "response": "4"}]}


class Result(msgspec.Struct, omit_defaults=True, gc=False):
    index: int
    accepted: bool
    id: str | None = None
    sampled: Sequence[str] | None = None
    skipped: str | None = None
    refusal: dict[str, str] | None = None


@router.post("/v1/requests", openapi_extra=takes("application/x-ndjson", example=_EXAMPLE))
async def take_requests(request: Request, service: CurrentService) -> Response:
    """Take in records. The answer comes once the sampled ones are durable.

    It is `{"accepted", "refused", "results"}`. Each result has `index` and `accepted`, and then
    `id` and `sampled` (the evaluators that will give it an outcome), or `skipped`, or `refusal`.
    To retry safely, give each record an `id`, or send an `Idempotency-Key` header.
    """
    check_accepting(request, service)
    intake: Intake = request.app.state.intake
    key = request.headers.get("Idempotency-Key")
    async with spooled_body(request, MOST_LIST_BYTES) as body:
        if body.size > MAX_RECORD_BYTES:
            async with request.app.state.uploads.one_large_body:
                results = await _take_in_slices(intake, body, key)
        else:
            results = await _take_whole(intake, body.read(), key)
    accepted = sum([result.accepted for result in results])
    counts = {"accepted": accepted, "refused": len(results) - accepted}
    return json_response({**counts, "results": results})


async def _take_whole(intake: Intake, body: bytes, key: str | None) -> list[Result]:
    origin = cache(lambda: _origin(key, sha256(body).digest()))
    pieces = intake.pieces()
    items = await intake.parser.items(
        partial(documents, body), len(body), MOST_RECORDS + 1, lambda _: origin(), pieces
    )
    if len(items) > MOST_RECORDS:
        raise _too_many()
    if len(items) == 1 and isinstance(items[0], Unreadable) and items[0].place == _WHOLE:
        raise malformed(f"The body is no record: {items[0].why}. {_SHAPES}")
    return _results(items, await intake.admit("requests", items, pieces=pieces.found))


async def _take_in_slices(intake: Intake, body: SealedSpool, key: str | None) -> list[Result]:
    """Reads the body twice, so that it is still refused whole or not at all."""
    fingerprint = await anyio.to_thread.run_sync(_check_large, body, intake.parser.mapping)
    origin = _origin(key, fingerprint)
    intake.check_room()
    results: list[Result] = []
    pieces = intake.pieces()
    async for items in intake.parser.slices(_streamed(body), lambda _: origin, pieces):
        sampled_by = await intake.admit("requests", items, has_room=True)
        results += _results(items, sampled_by, len(results))
    await intake.admit("requests", [], pieces=pieces.found, has_room=True)
    return results


def _origin(idempotency_key: str | None, body_digest: bytes) -> bytes:
    """Records without ids are new each time, unless the sender marks the body as a retry."""
    return idempotency_key.encode() + body_digest if idempotency_key else token_bytes()


def _check_large(body: SealedSpool, mapping: Mapping[str, str]) -> bytes:
    """Raises if the body is to be refused. Gives its hash."""
    is_readable = False
    for index, item in enumerate(Reader(mapping).read_parsed(_streamed(body))):
        if index == MOST_RECORDS:
            raise _too_many()
        if isinstance(item, CutOff) and is_readable:
            raise malformed(f"The body is cut off or broken, after {index:,} records. {_SHAPES}")
        is_readable |= not isinstance(item, Unreadable)
    if not is_readable:
        detail = f"The body has no readable record of at most {MAX_RECORD_BYTES:,} bytes. {_SHAPES}"
        raise HttpProblem(413, "body_too_large", detail, limit=MAX_RECORD_BYTES)
    with body.open() as stream:
        return file_digest(stream, "sha256").digest()


def _streamed(body: SealedSpool) -> Iterator[Parsed]:
    with body.open() as stream:
        is_document = _DOCUMENT.match(stream.peek()) or not stream.readline(
            MAX_RECORD_BYTES
        ).endswith(b"\n")
        stream.seek(0)
        yield from read_documents(stream, "line") if is_document else read_lines(stream, "line")


def _results(
    items: Sequence[Item], sampled_by: Mapping[int, Sequence[str]], first: int = 0
) -> list[Result]:
    return [
        Result(first + index, True, item.id, sampled_by.get(index, ()))
        if type(item) is Record
        else _not_taken(first + index, item)
        for index, item in enumerate(items)
    ]


def documents(body: bytes) -> list[Parsed]:
    try:
        whole: Any = parse_json(body)
    except BadInput as fault:
        return _lines(body, fault)
    listed = whole.get("requests") if type(whole) is dict else whole
    lists = map(whole.get, ENVELOPES) if type(whole) is dict else [whole]
    if any(type(each) is list and len(each) > MOST_RECORDS for each in lists):
        raise _too_many()
    if type(listed) is not list:
        if type(whole) is dict and whole.keys() == {"requests"}:
            raise malformed(f"`requests` must be a list, even of one record. {_SHAPES}")
        return [(_WHOLE, whole)]
    return [("a record", each) if type(each) is dict else _NO_OBJECT for each in listed]


def _lines(body: bytes, fault: BadInput) -> list[Parsed]:
    if not _DOCUMENT.match(body):
        if body.count(b"\n") > 2 * MOST_RECORDS:  # some may be blank
            raise _too_many()
        rows = list(read_lines(BytesIO(body), "line"))
        if any(isinstance(row, tuple) and type(row[1]) is dict for row in rows):
            return rows
    if isinstance(fault, TooLarge):
        raise HttpProblem(413, "body_too_large", f"The body is {fault}.")
    raise malformed(f"The body is {fault}. {_SHAPES}")


def _not_taken(index: int, item: Item) -> Result:
    if isinstance(item, Skipped):
        return Result(index, True, sampled=(), skipped=item.why)
    assert isinstance(item, Unreadable)
    return Result(index, False, refusal={"code": "unreadable", "detail": item.why})


def _too_many() -> HttpProblem:
    detail = f"The body is over the limit of {MOST_RECORDS:,} records. Send smaller batches."
    return HttpProblem(413, "too_many_records", detail, limit=MOST_RECORDS)


def check_accepting(request: Request, service: ServiceContext) -> None:
    if request.app.state.intake is None:
        raise HttpProblem(404, "feature_absent", "Nothing is judged here. Run `venire serve`.")
    if service.draining:
        raise draining()


async def has_records(body: bytes) -> bool:
    try:
        items = await Parser().items(partial(documents, body), len(body), MOST_RECORDS)
    except HttpProblem:
        return False
    return any(type(item) is Record for item in items)
