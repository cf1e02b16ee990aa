"""What is sent to a provider, and the reply or error that comes back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from hashlib import sha256
from typing import Any, Literal

import msgspec

from venire.core import VenireError
from venire.transports.egress import Egress

Stop = Literal["done", "truncated", "refused", "other"]
Cloud = Literal["aws", "google", "azure"]

# Opens every judge's instructions, so that a judge call can be recognised in a gateway's log.
JUDGE_MARK = "[venire judge]"

# Role markers, and the instructions that providers add for structured output.
HIDDEN_INPUT_TOKENS = 1032


@dataclass(frozen=True, eq=False)
class Seat:
    """One model at one endpoint. It holds the names of secrets, never their values."""

    model: str
    provider: str  # a key of `providers.PROVIDERS`
    egress: Egress
    api_key_env: str | None = None
    endpoint_env: str | None = None
    max_output_tokens: int = 512  # the limit as sent, room for reasoning included
    timeout: float = 60.0
    options: Mapping[str, Any] = field(default_factory=dict)
    rpm: int | None = None
    tpm: int | None = None
    families: frozenset[str] = frozenset()
    context_tokens: int | None = None
    base_model: str | None = None  # the model behind a deployment's name or an alias
    output_ceiling: int = 0  # hidden reasoning may raise the output limit up to this
    cloud: Cloud | None = None  # whose credential chain signs its calls, in place of a key
    region: str | None = None  # AWS's region, or Vertex's location
    project: str | None = None  # Google Cloud's
    workspace_id: str | None = None  # Anthropic's
    headers_env: str | None = None
    flex: bool = False  # asks for the flex tier

    @property
    def underlying_model(self) -> str:
        """The id by which to look up facts, in lower case."""
        return (self.base_model or self.model).lower()

    @property
    def variables(self) -> list[str]:
        """The names of the variables that it needs."""
        return [name for name in (self.api_key_env, self.endpoint_env, self.headers_env) if name]

    @cached_property
    def identity(self) -> bytes:
        """All of the seat that can change a verdict. Limits can only withhold one."""
        terms = [self.model, self.endpoint_env, self.options, *filter(None, [self.base_model])]
        return msgspec.json.encode(terms, order="sorted")


@dataclass(frozen=True, eq=False)
class Instructions:
    """The fixed part of a call: built once for each judge, so its encodings can be kept."""

    text: str
    schema: Mapping[str, Any]
    answers: int = 1  # the reply is about as long as this many reasoned verdicts

    @cached_property
    def encoded(self) -> bytes:
        return msgspec.json.encode([self.text, self.schema])

    @cached_property
    def digest(self) -> bytes:
        return sha256(self.encoded).digest()


class Call(msgspec.Struct, frozen=True, gc=False):
    """One question to one seat. For a sidecar, `text` is the whole JSON request."""

    seat: Seat
    instructions: Instructions
    text: str
    sample: int = 0
    output_limit: int | None = None  # in place of the seat's
    opening: int = 0  # how many characters at the start of `text` other calls may share

    @property
    def max_output_tokens(self) -> int:
        return self.output_limit or self.seat.max_output_tokens

    def key(self) -> bytes:
        """Names the vote that this call buys, whichever evaluator or version asks for it."""
        head = b"%b%b%d:" % (self.seat.identity, self.instructions.digest, self.sample)
        return sha256(head + self.text.encode()).digest()[:16]

    def size(self) -> int:
        """The bytes of the text and the instructions."""
        text = self.text if self.text.isascii() else self.text.encode(errors="replace")
        return len(text) + len(self.instructions.encoded)

    def input_bound(self) -> int:
        """The most input tokens that can be billed: a token spans at least one byte."""
        return self.size() + HIDDEN_INPUT_TOKENS


class Usage(msgspec.Struct, frozen=True, gc=False):
    input_tokens: int  # the total: cache reads and writes are part of it
    output_tokens: int  # as billed: reasoning is part of it
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float | None = None  # where the provider states it
    flex: bool = False  # the flex tier was asked for, and the reply named it
    regional: bool = False  # the reply names a region, which costs a tenth more


class Reply(msgspec.Struct, frozen=True, gc=False):
    text: str  # for a sidecar, the whole JSON body
    stop: Stop
    usage: Usage | None  # None when the provider reported none
    model: str | None = None
    detail: str = ""  # the provider's word for a stop other than "done", or why there is no text
    logprobs: tuple[tuple[str, float], ...] = ()  # (token, log probability), where asked for
    alternatives: tuple[tuple[tuple[str, float], ...], ...] = ()  # the likeliest, for each of those


# For a provider that answers with an error when a reply hits the output limit.
CUT_OFF = Reply("", "truncated", None)


class CallErrorKind(Enum):
    RATE_LIMITED = auto()  # wait and try again; uses up no retries
    TRANSIENT = auto()  # 5xx, a broken connection, a garbled body
    TIMEOUT = auto()
    SCHEMA_REJECTED = auto()  # or another optional default was: ask again without it
    TOO_LONG = auto()  # past the model's context
    TRUNCATED = auto()  # the reply hit the output limit, and came as an error
    REFUSED = auto()  # a content filter
    REJECTED = auto()  # this request would fail the same way again
    FATAL = auto()  # every request would: a bad key, no credit, an unknown model or parameter


class CallError(VenireError):
    """One attempt brought no reply."""

    def __init__(
        self,
        kind: CallErrorKind,
        message: str,
        *,
        maybe_billed: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        # False only when the request never left, or the answer shows that no work was done.
        self.maybe_billed = maybe_billed
        self.retry_after = retry_after


class Unavailable(CallError):
    """The endpoint is down or overloaded, whatever was asked of it."""
