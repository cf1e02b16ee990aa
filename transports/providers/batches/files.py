"""OpenAI's and Mistral's batches, which read and write files."""

from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import count
from typing import Any, ClassVar
from uuid import uuid4

import msgspec

from venire.transports.providers import Wire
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

_FILES = "../files"
_ENDPOINT = "/v1/chat/completions"
_ENDINGS: dict[str, Ending] = {
    "completed": "done",
    "success": "done",
    "expired": "expired",
    "timeout_exceeded": "expired",
    "failed": "failed",
    "cancelled": "cancelled",
}


class _File(msgspec.Struct):
    id: Id
    filename: str = ""


class _Files(msgspec.Struct):
    data: list[_File]


class _Response(msgspec.Struct, gc=False):
    status_code: int
    body: msgspec.Raw = NOTHING


class _Line(msgspec.Struct, gc=False):
    custom_id: str | None = None
    response: _Response | None = None
    error: Any = None


class _Problem(msgspec.Struct):
    message: str | None = None
    code: str | None = None


class _Problems(msgspec.Struct):
    data: list[_Problem] | None = None


class _Batch(msgspec.Struct, kw_only=True):
    id: Id
    status: str
    created_at: float
    metadata: dict[str, Any] | None = None
    completed_at: float | None = None

    def remote(
        self,
        counts: tuple[int, int],
        inputs: Sequence[str],
        outputs: Sequence[str | None],
        problems: Sequence[_Problem],
    ) -> Remote:
        written = [file for file in outputs if file]
        return Remote(
            self.id,
            (self.metadata or {}).get("venire"),
            self.created_at,
            _ENDINGS.get(self.status.lower()),
            self.completed_at,
            *counts,
            outputs=[f"{_FILES}/{file}/content" for file in written],
            leftovers=[f"{_FILES}/{file}" for file in (*inputs, *written)],
            problem=" ".join(f"{p.message or ''} {p.code or ''}" for p in problems[:1]).strip(),
        )


class _OpenAIBatch(_Batch):
    input_file_id: Id
    output_file_id: Id | None = None
    error_file_id: Id | None = None
    request_counts: dict[str, int] | None = None
    errors: _Problems | None = None

    def described(self) -> Remote:
        counts = self.request_counts or {}
        return self.remote(
            (counts.get("total", 0), counts.get("completed", 0)),
            [self.input_file_id],
            [self.output_file_id, self.error_file_id],
            (self.errors.data if self.errors else None) or [],
        )


class _MistralBatch(_Batch):
    input_files: list[Id]
    total_requests: int
    succeeded_requests: int
    output_file: Id | None = None
    error_file: Id | None = None
    errors: list[_Problem] = []

    def described(self) -> Remote:
        counts = self.total_requests, self.succeeded_requests
        outputs = self.output_file, self.error_file
        return self.remote(counts, self.input_files, outputs, self.errors)


class _OpenAIPage(msgspec.Struct):
    data: list[_OpenAIBatch]
    has_more: bool


class _MistralPage(msgspec.Struct):
    data: list[_MistralBatch] | None = None


class _FileBatches(BatchApi):
    root: ClassVar[str]

    async def status(self, remote_id: str) -> Remote:
        return self.describe(await self.request("GET", f"{self.root}/{remote_id}"))

    def read(self, content: bytes) -> Iterator[Result]:
        for line in msgspec.json.Decoder(_Line).decode_lines(content):
            if line.response:
                body = bytes(line.response.body)
                yield Result(line.custom_id or "", line.response.status_code, body)
            else:
                why = line.error.get("code") if isinstance(line.error, dict) else line.error
                yield not_run(line.custom_id or "", str(why))

    async def uploads(self, name: str) -> list[str]:
        files = decoded(await self.request("GET", f"{_FILES}?purpose=batch"), _Files).data
        return [f"{_FILES}/{file.id}" for file in files if file.filename == f"{name}.jsonl"]

    async def _upload(self, name: str, lines: Sequence[bytes]) -> str:
        boundary = uuid4().hex
        part = f"--{boundary}\r\ncontent-disposition: form-data; name="
        head = (
            f'{part}"purpose"\r\n\r\nbatch\r\n{part}"file"; filename="{name}.jsonl"\r\n'
            "content-type: application/octet-stream\r\n\r\n"
        )
        form = b"".join([head.encode(), *lines, f"\r\n--{boundary}--\r\n".encode()])
        headers = {"content-type": f"multipart/form-data; boundary={boundary}"}
        return decoded(await self.request("POST", _FILES, form, headers), _File).id


class OpenAIBatches(_FileBatches):
    root: ClassVar = "../batches"

    def wire(self) -> Wire:
        return self.channel.wire.without("tier")  # a batch is a tier of its own

    def line(self, call_id: bytes, body: bytes) -> bytes:
        shape = b'{"custom_id":"%b","method":"POST","url":"%b","body":%b}\n'
        return shape % (call_id, _ENDPOINT.encode(), body)

    async def prepare(self, name: str, lines: Sequence[bytes]) -> tuple[str, bytes]:
        batch = {
            "input_file_id": await self._upload(name, lines),
            "endpoint": _ENDPOINT,
            "completion_window": "24h",
            "metadata": {"venire": name},
        }
        return self.root, msgspec.json.encode(batch)

    def describe(self, document: bytes) -> Remote:
        return decoded(document, _OpenAIBatch).described()

    async def pages(self) -> AsyncIterator[list[Remote]]:
        after = ""
        while True:
            page = decoded(await self.request("GET", f"{self.root}?limit=100{after}"), _OpenAIPage)
            yield [batch.described() for batch in page.data]
            if not (page.has_more and page.data):
                return
            after = f"&after={page.data[-1].id}"


class MistralBatches(_FileBatches):
    root: ClassVar = "../batch/jobs"

    def line(self, call_id: bytes, body: bytes) -> bytes:
        return b'{"custom_id":"%b","body":%b}\n' % (call_id, body)

    async def prepare(self, name: str, lines: Sequence[bytes]) -> tuple[str, bytes]:
        batch = {
            "input_files": [await self._upload(name, lines)],
            "endpoint": _ENDPOINT,
            "model": self.model,
            "metadata": {"venire": name},
        }
        return self.root, msgspec.json.encode(batch)

    def describe(self, document: bytes) -> Remote:
        return decoded(document, _MistralBatch).described()

    async def pages(self) -> AsyncIterator[list[Remote]]:
        for number in count():
            target = f"{self.root}?order_by=-created&page_size=100&page={number}"
            page = decoded(await self.request("GET", target), _MistralPage)
            if not page.data:
                return
            yield [batch.described() for batch in page.data]
