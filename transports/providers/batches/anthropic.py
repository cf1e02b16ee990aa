"""Anthropic's Message Batches."""

from collections.abc import AsyncIterator, Iterator, Sequence
from datetime import datetime

import msgspec

from venire.transports.providers.batches.base import (
    NOTHING,
    BatchApi,
    Ending,
    Id,
    Remote,
    Result,
    decoded,
    not_run,
)

_ROOT = "messages/batches"
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
}


class _Batch(msgspec.Struct):
    id: Id
    processing_status: str
    request_counts: dict[str, int]
    created_at: datetime
    ended_at: datetime | None = None


class _Page(msgspec.Struct):
    data: list[_Batch]
    has_more: bool


class _Result(msgspec.Struct, gc=False):
    type: str
    message: msgspec.Raw = NOTHING
    error: msgspec.Raw = NOTHING


class _Line(msgspec.Struct, gc=False):
    custom_id: str
    result: _Result


class _Error(msgspec.Struct):
    type: str = ""
    error: "_Error | None" = None


class AnthropicBatches(BatchApi):
    def line(self, call_id: bytes, body: bytes) -> bytes:
        return b'{"custom_id":"%b","params":%b}' % (call_id, body)

    async def prepare(self, name: str, lines: Sequence[bytes]) -> tuple[str, bytes]:
        return _ROOT, b'{"requests":[%b]}' % b",".join(lines)

    def describe(self, document: bytes) -> Remote:
        return _remote(decoded(document, _Batch))

    async def status(self, remote_id: str) -> Remote:
        return self.describe(await self.request("GET", f"{_ROOT}/{remote_id}"))

    async def pages(self) -> AsyncIterator[list[Remote]]:
        after = ""
        while True:
            page = decoded(await self.request("GET", f"{_ROOT}?limit=100{after}"), _Page)
            yield [_remote(batch) for batch in page.data]
            if not (page.has_more and page.data):
                return
            after = f"&after_id={page.data[-1].id}"

    async def is_named(self, remote: Remote, name: str, calls: int) -> bool | None:
        """A batch has no name here. Its calls' ids carry ours, and show once it has ended."""
        if remote.calls != calls:
            return False
        if remote.ending is None:
            return None
        return any(result.id.startswith(name) for result in await self.results(remote))

    def read(self, content: bytes) -> Iterator[Result]:
        for line in msgspec.json.Decoder(_Line).decode_lines(content):
            result = line.result
            if result.type == "succeeded":
                yield Result(line.custom_id, 200, bytes(result.message))
            elif result.type == "errored":
                error = msgspec.json.decode(result.error, type=_Error)
                status = _STATUSES.get((error.error or error).type, 500)
                yield Result(line.custom_id, status, bytes(result.error))
            else:
                yield not_run(line.custom_id, result.type)


def _remote(batch: _Batch) -> Remote:
    counts, target = batch.request_counts, f"{_ROOT}/{batch.id}"
    ending: Ending = "cancelled" if counts.get("canceled") else "done"
    return Remote(
        batch.id,
        None,
        batch.created_at.timestamp(),
        ending if batch.processing_status == "ended" else None,
        batch.ended_at.timestamp() if batch.ended_at else None,
        sum(counts.values()),
        counts.get("succeeded", 0),
        outputs=[f"{target}/results"],
        leftovers=[target],
    )
