"""The interface of a provider, and what the providers of language models share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeVar

import msgspec

from venire.transports.providers.batch import BatchApi
from venire.transports.providers.errors import CHECK_THE_KEY, error_from_response, read_error_body
from venire.transports.providers.models import least_effort
from venire.transports.providers.options import merged, option_names
from venire.transports.types import Call, CallError, CallErrorKind, Instructions, Reply, Seat, Usage

T = TypeVar("T")

# Stands for a call's text while the rest of the request is encoded, once.
_TEXT = "\0text\0"
_OPENING = "\0opening\0"
_OPENINGS_REMEMBERED = 1024
_MOST_TOKENS = 10**9
# A gateway translates the schema for the server behind it, whose error has another name for it.
SCHEMA_WORDS = (
    r"(response|output|text).?format|output.?config|schema|structured.?output|grammar|mime.?type"
    r"|json.?(mode|object)|guided.?(json|decoding)|tool.?choice|(tool|function).?(use|call)"
    r"|support tools|['\"`]format['\"`]"
)


class Provider(ABC):
    """One API's request and reply formats, for one seat. It does no I/O."""

    vendor_url: str | None = None
    # Ids as the vendor's own API spells them. A routed or open-weights id is served by others.
    model_ids: ClassVar[str | None] = None
    # Whether its rate limiter counts a call's output limit, not its actual output.
    counts_output_limit: ClassVar[bool] = False
    has_flex: ClassVar[bool] = False

    def __init__(self, seat: Seat, dropped: frozenset[str] = frozenset()) -> None:
        self.seat = seat
        self.dropped = dropped  # optional defaults that the server has rejected

    @classmethod
    def for_seat(cls, seat: Seat) -> "Provider":
        return cls(seat)

    @classmethod
    def serves(cls, model: str) -> bool:
        return bool(cls.model_ids and re.fullmatch(cls.model_ids, model.strip().lower()))

    @classmethod
    def batch_api(cls) -> type[BatchApi] | None:
        return None

    @abstractmethod
    def path(self, given: str) -> str:
        """The path to post to, from that of a full or a base endpoint."""

    def headers(self, key: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    def encode(self, call: Call) -> bytes: ...

    @abstractmethod
    def decode(self, body: bytes) -> Reply:
        """Read the body of a successful response. Raises `CallError` if it holds no reply."""

    def error(self, status: int, headers: Mapping[str, str], body: bytes, now: float) -> CallError:
        """Explain an error response. The message may still quote the key or the endpoint."""
        error = error_from_response(status, headers, body, now, self.users_settings())
        if self.seat.cloud and status == 401:
            cure = "Check that the identity that is signed in has a role for this model."
            error.args = (str(error).replace(CHECK_THE_KEY, cure),)
        return error

    def users_settings(self) -> set[str]:
        """The words by which an error would blame what the user asked for."""
        tier = {"service_tier", "flex"} if self.seat.flex else set()
        return option_names(self.seat.options) | tier

    def rejected_default(self, call: Call, status: int, body: bytes) -> str | None:
        """The optional default that an error response blames, if any."""
        return None

    def marks_for_cache(self, instructions: str) -> bool:
        """Whether a request asks the provider to cache these instructions."""
        return False

    def without(self, default: str) -> Self:
        return type(self)(self.seat, self.dropped | {default})


class ModelProvider(Provider):
    # Each optional default, with the words by which a server rejects it.
    defaults: ClassVar[Mapping[str, str]]

    def __init__(self, seat: Seat, dropped: frozenset[str] = frozenset()) -> None:
        super().__init__(seat, dropped)
        self._around_text: dict[tuple[bytes, int | None, bool], list[bytes]] = {}
        self._openings: dict[int, int] = {}  # by hash: that of the first text that began with it

    @abstractmethod
    def fields(self, system: str, schema: Mapping[str, Any] | None, text: str) -> dict[str, Any]:
        """The request before the seat's options."""

    def options(self) -> Mapping[str, Any]:
        return self.seat.options

    def encode(self, call: Call) -> bytes:
        split = call.opening > 0 and self._caches_opening(call)
        kind = call.instructions.digest, call.output_limit, split
        around = self._around_text.get(kind)
        if around is None:
            limited = copy(self)
            limited.seat = replace(self.seat, max_output_tokens=call.max_output_tokens)
            template = limited._template(call.instructions, split)
            around = self._around_text[kind] = template.rsplit(msgspec.json.encode(_TEXT), 1)
        if not split:
            return msgspec.json.encode(call.text).join(around)
        opening, rest = map(
            msgspec.json.encode, (call.text[: call.opening], call.text[call.opening :])
        )
        return rest.join([around[0].replace(msgspec.json.encode(_OPENING), opening), around[1]])

    def cached_blocks(self, text: str) -> list[dict[str, Any]]:
        """A text in a message, marked as the end of what to cache. For `marks_for_cache`."""
        raise NotImplementedError

    def _caches_opening(self, call: Call) -> bool:
        """Writing to the cache costs extra, so an opening is marked once two texts have had it."""
        opening = call.text[: call.opening]
        first = self._openings.pop(hash(opening), hash(call.text))
        self._openings[hash(opening)] = first
        if len(self._openings) > _OPENINGS_REMEMBERED:
            del self._openings[next(iter(self._openings))]
        return first != hash(call.text) and self.marks_for_cache(call.instructions.text + opening)

    def rejected_default(self, call: Call, status: int, body: bytes) -> str | None:
        parsed = read_error_body(body)
        if status not in (400, 422, 501) or parsed.names_any(self.users_settings()):
            return None
        sent = self.encode(call)
        for default, words in self.defaults.items():
            named = re.search(words, parsed.everything)
            other = self.without(default)
            other._openings = self._openings
            if named and other.encode(call) != sent:
                return default
        return None

    def effort(self) -> str | None:
        """The least effort that the model allows; once that is rejected, low; then none sent."""
        least = least_effort(self.seat.underlying_model)
        if least is None or "effort" in self.dropped:
            return None
        return "low" if "least effort" in self.dropped else least

    def asks_for_flex(self) -> bool:
        return self.seat.flex and "tier" not in self.dropped

    def at_tier(self, usage: Usage | None, tier: object) -> Usage | None:
        """A call is billed at the tier that its reply names, which may not be the one asked for."""
        if usage and self.seat.flex and str(tier).lower() in ("flex", "on_demand_flex"):
            return msgspec.structs.replace(usage, flex=True)
        return usage

    def _template(self, instructions: Instructions, split: bool) -> bytes:
        def request(system: str, schema: Mapping[str, Any] | None) -> dict[str, Any]:
            fields = self.fields(system, schema, _TEXT)
            if split:
                message = fields["messages"][-1]
                content = message["content"]
                blocks = [{"type": "text", "text": _TEXT}] if content == _TEXT else content
                message["content"] = [*blocks[:-1], *self.cached_blocks(_OPENING), blocks[-1]]
            return merged(fields, self.options())

        schema = msgspec.json.encode(instructions.schema)
        if "schema" not in self.dropped:
            structured = msgspec.json.encode(request(instructions.text, instructions.schema))
            # As an object or as a string, unless an option took it out.
            if schema in structured or msgspec.json.encode(schema.decode()) in structured:
                return structured
        plain = f"{instructions.text}\n\nReply with only JSON of this schema: {schema.decode()}"
        return msgspec.json.encode(request(plain, None))


def surely_has_tokens(text: str, tokens: int) -> bool:
    return max(len(text.split()), len(text.encode()) // 6) >= tokens


def parse(decoder: msgspec.json.Decoder[T], body: bytes) -> T:
    try:
        return decoder.decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise no_reply(body) from None


def no_reply(body: bytes) -> CallError:
    """A successful status over an error, or over something that is not this provider's reply."""
    parsed = read_error_body(body)
    if parsed.is_error:
        error = error_from_response(parsed.status or 200, {}, body, 0.0, ())
        error.maybe_billed |= parsed.shows_work
        return error
    message = "The reply was not in this provider's format. Check `provider` and the endpoint."
    return CallError(CallErrorKind.TRANSIENT, message, maybe_billed=True)


def are_counts(*values: Any) -> bool:
    return set(map(type, values)) == {int} and min(values) >= 0 and max(values) < _MOST_TOKENS


def usage_of(total: Any, output: Any, read: Any, written: Any, cost: Any = None) -> Usage | None:
    """None unless the figures can be believed. Some gateways write 0 for "not counted"."""
    if not are_counts(total, output, read, written) or not total or read + written > total:
        return None
    stated = float(cost) if type(cost) in (int, float) and 0 <= cost < _MOST_TOKENS else None
    return Usage(total, output, read, written, stated)
