"""Gemini's batches, with their requests and results inline."""

from collections.abc import AsyncIterator, Iterator, Sequence
from datetime import datetime
from typing import Any
from urllib.parse import quote

import msgspec

from venire.transports.providers.batches.base import (
    NOTHING,
    BatchApi,
    Ending,
    Id,
    Remote,
    Result,
    decoded,
)

_ROOT = "../../v1beta"
_ENDINGS: dict[str, Ending] = {
    "BATCH_STATE_SUCCEEDED": "done",
    "BATCH_STATE_EXPIRED": "expired",
    "BATCH_STATE_FAILED": "failed",
    "BATCH_STATE_CANCELLED": "cancelled",
}
# An item's error carries gRPC's code.
_STATUSES = {3: 400, 4: 408, 5: 404, 7: 403, 8: 429, 9: 400, 14: 503, 16: 401}


class _Error(msgspec.Struct):
    code: int = 0
    message: str = ""


class _Stats(msgspec.Struct, rename="camel"):
    request_count: int = 0
    successful_request_count: int = 0


class _Batch(msgspec.Struct, rename="camel"):
    create_time: datetime
    state: str = ""
    display_name: str | None = None
    end_time: datetime | None = None
    batch_stats: _Stats = msgspec.field(default_factory=_Stats)


class _Operation(msgspec.Struct):
    name: Id
    metadata: _Batch
    error: _Error | None = None


class _Page(msgspec.Struct, rename="camel"):
    operations: list[_Operation] = []
    next_page_token: str = ""


class _Item(msgspec.Struct, gc=False):
    metadata: dict[str, Any] = {}
    response: msgspec.Raw = NOTHING
    error: _Error | None = None


class _Items(msgspec.Struct, rename="camel"):
    inlined_responses: list[_Item] = []


class _Output(msgspec.Struct, rename="camel"):
    inlined_responses: _Items = msgspec.field(default_factory=_Items)


class _WithOutput(msgspec.Struct):
    output: _Output = msgspec.field(default_factory=_Output)


class _Finished(msgspec.Struct):
    metadata: _WithOutput


class GeminiBatches(BatchApi):
    def line(self, call_id: bytes, body: bytes) -> bytes:
        return b'{"metadata":{"key":"%b"},"request":%b}' % (call_id, body)

    async def prepare(self, name: str, lines: Sequence[bytes]) -> tuple[str, bytes]:
        model = quote(self.model.removeprefix("models/"), safe="")
        shape = b'{"batch":{"displayName":"%b","inputConfig":{"requests":{"requests":[%b]}}}}'
        body = shape % (name.encode(), b",".join(lines))
        return f"{_ROOT}/models/{model}:batchGenerateContent", body

    def describe(self, document: bytes) -> Remote:
        return _remote(decoded(document, _Operation))

    async def status(self, remote_id: str) -> Remote:
        return self.describe(await self.request("GET", f"{_ROOT}/{remote_id}"))

    async def pages(self) -> AsyncIterator[list[Remote]]:
        after = ""
        while True:
            page = decoded(await self.request("GET", f"{_ROOT}/batches?pageSize=50{after}"), _Page)
            yield [_remote(operation) for operation in page.operations]
            if not page.next_page_token:
                return
            after = f"&pageToken={quote(page.next_page_token, safe='')}"

    async def since(self, moment: float) -> AsyncIterator[Remote]:
        """All of them: the order of the listing is not documented."""
        async for page in self.pages():
            for remote in page:
                yield remote

    def read(self, content: bytes) -> Iterator[Result]:
        output = decoded(content, _Finished).metadata.output
        for item in output.inlined_responses.inlined_responses:
            key = str(item.metadata.get("key", ""))
            if item.error:
                body = msgspec.json.encode({"error": {"message": item.error.message}})
                yield Result(key, _STATUSES.get(item.error.code, 500), body)
            else:
                yield Result(key, 200, bytes(item.response))


def _remote(operation: _Operation) -> Remote:
    batch, target = operation.metadata, f"{_ROOT}/{operation.name}"
    return Remote(
        operation.name,
        batch.display_name,
        batch.create_time.timestamp(),
        _ENDINGS.get(batch.state),
        batch.end_time.timestamp() if batch.end_time else None,
        batch.batch_stats.request_count,
        batch.batch_stats.successful_request_count,
        outputs=[target],
        leftovers=[target],
        problem=operation.error.message if operation.error else "",
    )
