"""Chat completions, and batches of them in files: OpenAI's formats, which others copy."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar
from uuid import uuid4

import msgspec

from venire.transports.providers.base import (
    SCHEMA_WORDS,
    ModelProvider,
    are_counts,
    no_reply,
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

_STOPS: dict[str | None, Stop] = {
    "stop": "done",
    "eos": "done",
    "length": "truncated",
    "model_length": "truncated",
    "content_filter": "refused",
}
_BILLS_CACHE_WRITES = r"gpt-(5\.[6-9]|[6-9])|daybreak"
_CACHE_MINIMUM = 1024
_UNKNOWN = r"(unsupported|not supported|unknown|unrecognized|unexpected|not permitted)"
_LIMIT = r"max_(completion_)?tokens"


class _Chunk(msgspec.Struct, gc=False):
    type: str = "text"
    text: str = ""


class _Message(msgspec.Struct, gc=False):
    content: str | list[_Chunk] | None = None
    refusal: str | None = None
    reasoning_content: Any = None
    reasoning: Any = None


class _Token(msgspec.Struct, gc=False):
    token: str = ""
    logprob: float | None = None
    top_logprobs: "list[_Token] | None" = None


class _Logprobs(msgspec.Struct, gc=False):
    content: list[_Token] | None = None


class _Choice(msgspec.Struct, gc=False):
    message: _Message | None = None
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None
    error: Any = None


class _Completion(msgspec.Struct, gc=False):
    choices: list[_Choice]
    model: str | None = None
    usage: Any = None
    service_tier: Any = None
    error: Any = None


_DECODER = msgspec.json.Decoder(_Completion)


class ChatProvider(ModelProvider):
    """Any server that speaks chat completions."""

    root: ClassVar = "/v1"
    has_flex = True
    defaults: ClassVar = {
        # Only if the name itself is rejected: a server may silently ignore the other name.
        "limit name": rf"{_UNKNOWN}[^.]{{0,40}}{_LIMIT}|{_LIMIT}[^.]{{0,40}}{_UNKNOWN}",
        "least effort": r"reasoning|thinking",
        "effort": r"reasoning|thinking",
        "cache": r"prompt_cache",
        "tier": r"service.tier",
        "schema": SCHEMA_WORDS,
        "system role": r"system (role|message|prompt)|'system'|roles must alternate",
    }

    def path(self, given: str) -> str:
        base = given.rstrip("/")
        return (
            base if base.endswith("/chat/completions") else f"{base or self.root}/chat/completions"
        )

    def prefers_new_limit_name(self) -> bool:
        return False  # Ollama ignores `max_completion_tokens`

    def fields(self, system: str, schema: Mapping[str, Any] | None, text: str) -> dict[str, Any]:
        new_name = self.prefers_new_limit_name() != ("limit name" in self.dropped)
        fields: dict[str, Any] = {
            "model": self.seat.model,
            "max_completion_tokens" if new_name else "max_tokens": self.seat.max_output_tokens,
        }
        if schema is not None:
            named = {"name": "verdict", "strict": True, "schema": schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": named}
        if (effort := self.effort()) and "reasoning" not in self.seat.options:
            fields["reasoning_effort"] = effort
        if self.asks_for_flex():
            fields["service_tier"] = "flex"
        opening: dict[str, Any] = {"type": "text", "text": system}
        if self._controls_cache():
            # Left to itself, the service bills a cache write for each judged text.
            fields["prompt_cache_options"] = {"mode": "explicit"}
            if self.marks_for_cache(system):
                (opening,) = self.cached_blocks(system)
        if "system role" in self.dropped:
            messages = [{"role": "user", "content": [opening, {"type": "text", "text": text}]}]
        else:
            content: Any = [opening] if "prompt_cache_breakpoint" in opening else system
            messages = [{"role": "system", "content": content}, {"role": "user", "content": text}]
        return fields | {"messages": messages}

    def cached_blocks(self, text: str) -> list[dict[str, Any]]:
        return [{"type": "text", "text": text, "prompt_cache_breakpoint": {"mode": "explicit"}}]

    def marks_for_cache(self, instructions: str) -> bool:
        return self._controls_cache() and surely_has_tokens(instructions, _CACHE_MINIMUM)

    def _controls_cache(self) -> bool:
        bills_writes = re.search(_BILLS_CACHE_WRITES, self.seat.underlying_model)
        return "cache" not in self.dropped and bool(bills_writes)

    def decode(self, body: bytes) -> Reply:
        completion = parse(_DECODER, body)
        if completion.error or not completion.choices or completion.choices[0].error:
            raise no_reply(body)
        choice = completion.choices[0]
        message = choice.message or _Message()
        usage = self.at_tier(_usage(completion.usage), completion.service_tier)
        if message.refusal:
            return Reply(message.refusal, "refused", usage, completion.model, "refusal")
        text = message.content or ""
        if not isinstance(text, str):
            text = "".join([chunk.text for chunk in text if chunk.type == "text"])
        stop = _STOPS.get(choice.finish_reason, "other")
        detail = "" if stop == "done" else choice.finish_reason or "no stop reason"
        if stop == "done" and not text.strip():
            text, detail = _answer_in_reasoning(message.reasoning_content or message.reasoning)
        if not (choice.logprobs and choice.logprobs.content):
            return Reply(text, stop, usage, completion.model, detail)
        tokens = [it for it in choice.logprobs.content if it.logprob is not None]
        alternatives = tuple(_logprobs(it.top_logprobs or ()) for it in tokens)
        return Reply(text, stop, usage, completion.model, detail, _logprobs(tokens), alternatives)


def _answer_in_reasoning(reasoning: Any) -> tuple[str, str]:
    """The text and detail of a reply with no content.

    A schema keeps a model from closing its reasoning, so some servers file the whole answer
    there. JSON amid other words may be a draft, and is not taken.
    """
    if not reasoning or not isinstance(reasoning, str):
        return "", ""
    try:
        msgspec.json.decode(reasoning, type=dict)
    except (ValueError, RecursionError):
        return "", "only reasoning"
    return reasoning, ""


def _logprobs(tokens: Iterable[_Token]) -> tuple[tuple[str, float], ...]:
    return tuple((t.token, t.logprob) for t in tokens if t.logprob is not None)


def _usage(usage: Any) -> Usage | None:
    if not isinstance(usage, dict):
        return None
    prompt: Any = usage.get("prompt_tokens")
    output: Any = usage.get("completion_tokens")
    total, details = usage.get("total_tokens") or 0, usage.get("prompt_tokens_details") or {}
    if not are_counts(prompt, output, total) or not isinstance(details, dict):
        return None
    read, written = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
    # xAI and Google count reasoning in the total but not in the completion.
    return usage_of(prompt, max(output, total - prompt), read, written, usage.get("cost"))


# The batch API

_FILES = "../files"
CHAT_PATH = "/v1/chat/completions"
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


class BatchProblem(msgspec.Struct):
    message: str | None = None
    code: str | None = None


class FileBatch(msgspec.Struct, kw_only=True):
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
        problems: Sequence[BatchProblem],
    ) -> RemoteBatch:
        written = [file for file in outputs if file]
        return RemoteBatch(
            self.id,
            (self.metadata or {}).get("venire"),
            self.created_at,
            _ENDINGS.get(self.status.lower()),
            self.completed_at,
            *counts,
            outputs=[f"{_FILES}/{file}/content" for file in written],
            to_delete=[f"{_FILES}/{file}" for file in (*inputs, *written)],
            problem=" ".join(f"{p.message or ''} {p.code or ''}" for p in problems[:1]).strip(),
        )


class FileBatches(BatchApi):
    def read(self, content: bytes) -> Iterator[BatchResult]:
        for line in msgspec.json.Decoder(_Line).decode_lines(content):
            if line.response:
                body = bytes(line.response.body)
                yield BatchResult(line.custom_id or "", line.response.status_code, body)
            else:
                why = line.error.get("code") if isinstance(line.error, dict) else line.error
                yield not_run(line.custom_id or "", str(why))

    async def uploads(self, name: str) -> list[str]:
        files = decoded(await self.request("GET", f"{_FILES}?purpose=batch"), _Files).data
        return [f"{_FILES}/{file.id}" for file in files if file.filename == f"{name}.jsonl"]

    @abstractmethod
    def start_fields(self, file_id: str) -> dict[str, Any]:
        """The vendor's own fields in the request that starts a batch."""

    async def prepare(self, name: str, lines: Sequence[bytes]) -> tuple[str, bytes]:
        boundary = uuid4().hex
        part = f"--{boundary}\r\ncontent-disposition: form-data; name="
        head = (
            f'{part}"purpose"\r\n\r\nbatch\r\n{part}"file"; filename="{name}.jsonl"\r\n'
            "content-type: application/octet-stream\r\n\r\n"
        )
        form = b"".join([head.encode(), *lines, f"\r\n--{boundary}--\r\n".encode()])
        headers = {"content-type": f"multipart/form-data; boundary={boundary}"}
        file = decoded(await self.request("POST", _FILES, form, headers), _File)
        shared = {"endpoint": CHAT_PATH, "metadata": {"venire": name}}
        return self.root, msgspec.json.encode(self.start_fields(file.id) | shared)
