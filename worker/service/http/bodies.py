"""Reads a request's body, within limits."""

import math
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from typing import IO

import anyio
from fastapi import Request

from venire.service.http.problems import HttpProblem, draining
from venire.sources.sealing import SealedSpool

MOST_BYTES = 16 * 2**20
MOST_SECONDS = 60
_IN_MEMORY = 4 * 2**20
_CHUNK = 2**16
_MOST_MEMBERS = 1000
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class Uploads:
    """The bodies that are still arriving."""

    def __init__(self) -> None:
        self.cut_at = math.inf
        self.arriving: set[anyio.CancelScope] = set()
        self.one_large_body = anyio.Lock()  # is read at a time

    @contextmanager
    def deadline(self) -> Iterator[None]:
        """Raises if the body that is read within it is too slow, or the daemon stops first."""
        with anyio.move_on_at(min(self.cut_at, anyio.current_time() + MOST_SECONDS)) as scope:
            self.arriving.add(scope)
            try:
                yield
            finally:
                self.arriving.remove(scope)
        if scope.cancelled_caught:
            if scope.deadline == self.cut_at:
                raise draining()
            detail = f"Send the whole body within {MOST_SECONDS} seconds."
            raise HttpProblem(408, "body_too_slow", detail)

    def cut_after(self, seconds: float) -> None:
        self.cut_at = anyio.current_time() + seconds
        for scope in self.arriving:
            scope.deadline = min(scope.deadline, self.cut_at)


async def read_body(request: Request, limit: int = MOST_BYTES) -> bytes:
    async with spooled_body(request, limit) as body:
        return body.read()


@asynccontextmanager
async def spooled_body(request: Request, limit: int) -> AsyncIterator[SealedSpool]:
    """The body, decompressed. `limit` bounds it both as sent and as decompressed."""
    encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
    if encoding not in ("identity", "gzip", "x-gzip", "deflate"):
        raise HttpProblem(
            415, "unsupported_encoding", "Send the body plain, or with gzip or deflate."
        )
    if int(request.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    with closing(SealedSpool(_IN_MEMORY)) as sent, closing(SealedSpool(_IN_MEMORY)) as inflated:
        await _receive(request, sent, limit)
        is_packed = encoding != "identity" or sent.block_at(0).startswith(b"\x1f\x8b")
        if is_packed:
            await _inflate(sent.open(), inflated, limit)
        yield inflated if is_packed else sent


async def _receive(request: Request, body: SealedSpool, limit: int) -> None:
    uploads: Uploads = request.app.state.uploads
    with uploads.deadline():
        async for chunk in request.stream():
            body.write(chunk)
            if body.size > limit:
                raise _too_large(limit)


def malformed(detail: str) -> HttpProblem:
    return HttpProblem(400, "malformed_body", detail)


async def _inflate(packed: IO[bytes], body: SealedSpool, limit: int) -> None:
    unread = b""
    for _ in range(_MOST_MEMBERS):  # a gzip stream may be several joined
        inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        while not inflater.eof:
            unread = unread or packed.read(_CHUNK)
            try:
                body.write(written := inflater.decompress(unread, 16 * _CHUNK))
            except zlib.error:
                raise malformed("The body is not compressed as `Content-Encoding` says.") from None
            if not (unread or written or inflater.eof):
                raise malformed("The compressed body is cut short.")
            if body.size > limit:
                raise _too_large(limit, " once decompressed")
            unread = inflater.unconsumed_tail
            await anyio.lowlevel.checkpoint()
        if not (unread := inflater.unused_data or packed.read(_CHUNK)):
            return
    raise malformed("The body joins too many gzip streams. Compress it as one.")


def _too_large(limit: int, when: str = "") -> HttpProblem:
    detail = f"The body is over the limit of {limit:,} bytes{when}. Send smaller batches."
    return HttpProblem(413, "body_too_large", detail, limit=limit)


def takes(*other_types: str, example: object) -> dict[str, object]:
    """The OpenAPI entry of a route that reads its own body: JSON, or one of `other_types`."""
    content = {"application/json": {"schema": {"type": "object"}, "example": example}}
    others = {name: {"schema": {"type": "string", "format": "binary"}} for name in other_types}
    return {"requestBody": {"required": True, "content": content | others}}
