"""Mistral's chat completions and batch jobs."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import msgspec

from venire.transports.providers.batch import BatchApi, Id, RemoteBatch, decoded
from venire.transports.providers.chat import (
    BatchProblem,
    ChatProvider,
    FileBatch,
    FileBatches,
)
from venire.transports.providers.models import MISTRAL_NAMES


class MistralProvider(ChatProvider):
    vendor_url = "https://api.mistral.ai"
    has_flex = False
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

    def start_fields(self, file_id: str) -> dict[str, Any]:
        return {"input_files": [file_id], "model": self.model}

    def describe(self, document: bytes) -> RemoteBatch:
        return decoded(document, _MistralBatch).described()

    async def page(self, cursor: str) -> tuple[list[RemoteBatch], str]:
        number = int(cursor or 0)
        target = f"{self.root}?order_by=-created&page_size=100&page={number}"
        batches = decoded(await self.request("GET", target), _MistralPage).data or []
        return [batch.described() for batch in batches], str(number + 1) if batches else ""
