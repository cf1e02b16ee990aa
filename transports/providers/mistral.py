"""Mistral's chat completions and batch jobs."""

from collections.abc import AsyncIterator, Mapping, Sequence
from itertools import count
from typing import Any, ClassVar

import msgspec

from venire.transports.providers.batch import BatchApi, Id, RemoteBatch, decoded
from venire.transports.providers.chat import (
    CHAT_PATH,
    BatchProblem,
    ChatProvider,
    FileBatch,
    FileBatches,
)
from venire.transports.providers.models import MISTRAL_NAMES


class MistralProvider(ChatProvider):
    vendor_url = "https://api.mistral.ai"
    model_ids = rf"(?:ft:[^/]*)?(?:open-|labs-)?{MISTRAL_NAMES}-[\w.-]+(?::[\w-]+:[^/]+)?"

    @classmethod
    def batch_api(cls) -> type[BatchApi]:
        return MistralBatches

    def options(self) -> Mapping[str, Any]:
        return {"random_seed" if k == "seed" else k: v for k, v in self.seat.options.items()}


# The batch API


class _MistralBatch(FileBatch):
    input_files: list[Id]
    total_requests: int
    succeeded_requests: int
    output_file: Id | None = None
    error_file: Id | None = None
    errors: Sequence[BatchProblem] = ()

    def described(self) -> RemoteBatch:
        counts = self.total_requests, self.succeeded_requests
        outputs = self.output_file, self.error_file
        return self.remote(counts, self.input_files, outputs, self.errors)


class _MistralPage(msgspec.Struct):
    data: list[_MistralBatch] | None = None


class MistralBatches(FileBatches):
    root: ClassVar = "../batch/jobs"

    def line(self, call_id: bytes, body: bytes) -> bytes:
        return b'{"custom_id":"%b","body":%b}\n' % (call_id, body)

    async def prepare(self, name: str, lines: Sequence[bytes]) -> tuple[str, bytes]:
        batch = {
            "input_files": [await self.upload(name, lines)],
            "endpoint": CHAT_PATH,
            "model": self.model,
            "metadata": {"venire": name},
        }
        return self.root, msgspec.json.encode(batch)

    def describe(self, document: bytes) -> RemoteBatch:
        return decoded(document, _MistralBatch).described()

    async def pages(self) -> AsyncIterator[list[RemoteBatch]]:
        for number in count():
            target = f"{self.root}?order_by=-created&page_size=100&page={number}"
            page = decoded(await self.request("GET", target), _MistralPage)
            if not page.data:
                return
            yield [batch.described() for batch in page.data]
