"""OpenAI's own API and Azure's copy of it."""

from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec

from venire.transports.providers.base import Provider
from venire.transports.providers.batch import BatchApi, Id, RemoteBatch, decoded
from venire.transports.providers.chat import (
    CHAT_PATH,
    BatchProblem,
    ChatProvider,
    FileBatch,
    FileBatches,
)


class OpenAIProvider(ChatProvider):
    vendor_url = "https://api.openai.com"
    counts_output_limit = True
    model_ids = r"(?:ft:)?(?:(?:chat)?gpt-(?!oss|j|neo)|o\d\b|codex-)[^/]*"

    @classmethod
    def batch_api(cls) -> type[BatchApi]:
        return OpenAIBatches

    def prefers_new_limit_name(self) -> bool:
        # `provider: openai` is also written for local servers.
        return self.seat.endpoint_env is None or self.serves(self.seat.underlying_model)

    def fields(self, system: str, schema: Mapping[str, Any] | None, text: str) -> dict[str, Any]:
        fields = super().fields(system, schema, text)
        if "tier" not in self.dropped and self.prefers_new_limit_name():
            fields.setdefault("service_tier", "default")  # a project's own default may cost more
        return fields


class AzureProvider(ChatProvider):
    root: ClassVar = "/openai/v1"
    counts_output_limit = True

    def path(self, given: str) -> str:
        return super().path("" if given.rstrip("/") == "/openai" else given)

    def headers(self, key: str | None) -> dict[str, str]:
        return {"api-key": key} if key else {}

    def prefers_new_limit_name(self) -> bool:
        return True


# The batch API


class _Problems(msgspec.Struct):
    data: list[BatchProblem] | None = None


class _OpenAIBatch(FileBatch):
    input_file_id: Id
    output_file_id: Id | None = None
    error_file_id: Id | None = None
    request_counts: dict[str, int] | None = None
    errors: _Problems | None = None

    def described(self) -> RemoteBatch:
        counts = self.request_counts or {}
        return self.remote(
            (counts.get("total", 0), counts.get("completed", 0)),
            [self.input_file_id],
            [self.output_file_id, self.error_file_id],
            (self.errors.data if self.errors else None) or [],
        )


class _OpenAIPage(msgspec.Struct):
    data: list[_OpenAIBatch]
    has_more: bool


class OpenAIBatches(FileBatches):
    root: ClassVar = "../batches"

    def provider(self) -> Provider:
        return self.client.provider.without("tier")  # a batch is a tier of its own

    def line(self, call_id: bytes, body: bytes) -> bytes:
        shape = b'{"custom_id":"%b","method":"POST","url":"%b","body":%b}\n'
        return shape % (call_id, CHAT_PATH.encode(), body)

    def start_fields(self, file_id: str) -> dict[str, Any]:
        return {"input_file_id": file_id, "completion_window": "24h"}

    def describe(self, document: bytes) -> RemoteBatch:
        return decoded(document, _OpenAIBatch).described()

    async def page(self, cursor: str) -> tuple[list[RemoteBatch], str]:
        page = decoded(await self.request("GET", f"{self.root}?limit=100{cursor}"), _OpenAIPage)
        cursor = f"&after={page.data[-1].id}" if page.has_more and page.data else ""
        return [batch.described() for batch in page.data], cursor
