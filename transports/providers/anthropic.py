"""Anthropic: the Messages API and Message Batches."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar

import msgspec

from venire.transports.providers.base import (
    SCHEMA_WORDS,
    ModelProvider,
    are_counts,
    parse,
    surely_has_tokens,
    usage_of,
)
from venire.transports.providers.batch import (
    NOTHING,
    BatchApi,
    BatchResult,
    Ending,
    Id,
    RemoteBatch,
    decoded,
    not_run,
)
from venire.transports.types import Reply, Stop, Usage

NEW_VERSION = "2026-10-21"
_STOPS: dict[str | None, Stop] = {
    "end_turn": "done",
    "stop_sequence": "done",
    "max_tokens": "truncated",
    "model_context_window_exceeded": "truncated",
    "refusal": "refused",
}
# The fewest tokens that a model caches. The first match holds.
_CACHE_MINIMUM = {
    r"claude-(haiku-5|opus-5|sonnet-5[-.]5|fable|mythos)": 512,
    r"claude-(sonnet|opus-4[-.]8)": 1024,
    r"claude-opus-4[-.]7": 2048,
    r"": 4096,
}


class _Block(msgspec.Struct, gc=False):
    type: str
    text: str = ""


class _StopDetails(msgspec.Struct, gc=False):
    category: str | None = None


class _Message(msgspec.Struct, gc=False):
    content: list[_Block]
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None
    model: str | None = None
    usage: Any = None


_DECODER = msgspec.json.Decoder(_Message)


class AnthropicProvider(ModelProvider):
    vendor_url = "https://api.anthropic.com"
    model_ids = r"claude-[\w.-]+"
    defaults: ClassVar = {
        "least effort": r"thinking|effort",
        "effort": r"thinking|effort|output_config(?!\.format)",
        "cache": r"cache_control",
        "schema": SCHEMA_WORDS,
    }

    @classmethod
    def batch_api(cls) -> type[BatchApi]:
        return AnthropicBatches

    def path(self, given: str) -> str:
        base = given.rstrip("/")
        return base if base.endswith("/messages") else f"{base.removesuffix('/v1')}/v1/messages"

    def headers(self, key: str | None) -> dict[str, str]:
        headers = {
            "anthropic-version": self.version(),
            "anthropic-workspace-id": self.seat.workspace_id,
            "x-api-key": key,
        }
        return {name: value for name, value in headers.items() if value}

    def version(self) -> str:
        # The newer version refuses sampling settings on every model.
        samples = any(
            self.seat.options.get(n) is not None for n in ("temperature", "top_p", "top_k")
        )
        return "2023-06-01" if samples else NEW_VERSION

    def fields(self, system: str, schema: Mapping[str, Any] | None, text: str) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "model": self.seat.model,
            "max_tokens": self.seat.max_output_tokens,
            "system": system,
            "messages": [{"role": "user", "content": text}],
        }
        if self.marks_for_cache(system):
            fields["system"] = self.cached_blocks(system)
        output: dict[str, Any] = {}
        if schema is not None:
            output["format"] = {"type": "json_schema", "schema": schema}
        effort, options = self.effort(), self.seat.options
        steered = "thinking" in options or "effort" in (options.get("output_config") or ())
        if effort == "none" and not steered:
            fields["thinking"] = {"type": "disabled"}
        elif effort not in (None, "none"):
            output["effort"] = "low"
        return fields | ({"output_config": output} if output else {})

    def decode(self, body: bytes) -> Reply:
        message = parse(_DECODER, body)
        text = "".join([block.text for block in message.content if block.type == "text"])
        stop = _STOPS.get(message.stop_reason, "other")
        detail = "" if stop == "done" else message.stop_reason or "no stop reason"
        if message.stop_details and message.stop_details.category:
            detail += f": {message.stop_details.category}"
        return Reply(text, stop, _usage(message.usage), message.model, detail)

    def cached_blocks(self, text: str) -> list[dict[str, Any]]:
        return [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]

    def marks_for_cache(self, instructions: str) -> bool:
        least = cache_minimum(self.seat.underlying_model)
        return "cache" not in self.dropped and surely_has_tokens(instructions, least)


def cache_minimum(model: str) -> int:
    return next(tokens for ids, tokens in _CACHE_MINIMUM.items() if re.search(ids, model))


def _usage(usage: Any) -> Usage | None:
    if not isinstance(usage, dict):
        return None
    fresh: Any = usage.get("input_tokens")
    read = usage.get("cache_read_input_tokens") or 0
    written = usage.get("cache_creation_input_tokens") or 0
    if not are_counts(fresh, read, written):
        return None
    total = fresh + read + written
    counted = usage_of(total, usage.get("output_tokens"), read, written, usage.get("cost"))
    if counted and usage.get("inference_geo") == "us":  # a workspace's setting can choose it
        return msgspec.structs.replace(counted, regional=True)
    return counted


# The batch API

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
    root = _ROOT

    def line(self, call_id: bytes, body: bytes) -> bytes:
        return b'{"custom_id":"%b","params":%b}' % (call_id, body)

    async def prepare(self, name: str, lines: Sequence[bytes]) -> tuple[str, bytes]:
        return _ROOT, b'{"requests":[%b]}' % b",".join(lines)

    def describe(self, document: bytes) -> RemoteBatch:
        return _remote(decoded(document, _Batch))

    async def page(self, cursor: str) -> tuple[list[RemoteBatch], str]:
        page = decoded(await self.request("GET", f"{_ROOT}?limit=100{cursor}"), _Page)
        cursor = f"&after_id={page.data[-1].id}" if page.has_more and page.data else ""
        return [_remote(batch) for batch in page.data], cursor

    async def is_named(self, remote: RemoteBatch, name: str, calls: int) -> bool | None:
        """A batch has no name here. Its calls' ids carry ours, and show once it has ended."""
        if remote.calls != calls:
            return False
        if remote.ending is None:
            return None
        return any(result.id.startswith(name) for result in await self.results(remote))

    def read(self, content: bytes) -> Iterator[BatchResult]:
        for line in msgspec.json.Decoder(_Line).decode_lines(content):
            result = line.result
            if result.type == "succeeded":
                yield BatchResult(line.custom_id, 200, bytes(result.message))
            elif result.type == "errored":
                error = msgspec.json.decode(result.error, type=_Error)
                status = _STATUSES.get((error.error or error).type, 500)
                yield BatchResult(line.custom_id, status, bytes(result.error))
            else:
                yield not_run(line.custom_id, result.type)


def _remote(batch: _Batch) -> RemoteBatch:
    counts, target = batch.request_counts, f"{_ROOT}/{batch.id}"
    ending: Ending = "cancelled" if counts.get("canceled") else "done"
    return RemoteBatch(
        batch.id,
        None,
        batch.created_at.timestamp(),
        ending if batch.processing_status == "ended" else None,
        batch.ended_at.timestamp() if batch.ended_at else None,
        sum(counts.values()),
        counts.get("succeeded", 0),
        outputs=[f"{target}/results"],
        to_delete=[target],
    )
