"""The base class of a mocked vendor, and the checks that several vendors share."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import lru_cache
from random import Random
from typing import ClassVar

from msgspec import Raw

from venire.mock.completion import Caching, Completion, input_tokens
from venire.mock.exchange import HttpRequest, Json, MockResponse, Rejection, json_response
from venire.mock.limits import MockTokenBucket
from venire.mock.script import Request

_IDS = Random()


class MockVendor(ABC):
    name: ClassVar[str]
    route: ClassVar[re.Pattern[str]]
    needs_key: ClassVar[bool] = True
    # Status, message and code for each named error, and for a missing key.
    errors: ClassVar[Mapping[str, tuple[int, str, str | None]]]

    @abstractmethod
    def read(self, incoming: HttpRequest, body: Json) -> Request:
        """Raises Rejection for whatever the real service would not accept."""

    @abstractmethod
    def reply(self, request: Request, completion: Completion) -> Json | Raw: ...

    @abstractmethod
    def error_body(self, error: Rejection) -> Json: ...

    def key(self, incoming: HttpRequest) -> str | None:
        scheme, _, token = incoming.headers.get("authorization", "").partition(" ")
        return token if scheme.lower() == "bearer" else None

    def check_headers(self, incoming: HttpRequest) -> None:  # noqa: B027 (most vendors ask for none)
        """Rejects a request, live or batch, that lacks a header besides the key."""

    def caching(self, request: Request) -> Caching | None:
        return None

    def limited_tokens(self, request: Request) -> int:
        """What a call takes from the tokens-a-minute limit."""
        return input_tokens(request)

    def limit_headers(self, buckets: Mapping[str, MockTokenBucket], now: float) -> dict[str, str]:
        return {}

    def rejection(self, name: str, model: str = "") -> Rejection:
        status, message, code = self.errors[name]
        return Rejection(status, message.format(model=model), code=code)

    def error(self, error: Rejection, retry_after: float | None = None) -> MockResponse:
        response = json_response(self.error_body(error), error.status)
        if retry_after is not None:
            response.headers["retry-after"] = str(math.ceil(retry_after))
        return response


def new_id(prefix: str) -> str:
    return f"{prefix}{_IDS.getrandbits(96):024x}"


@lru_cache(maxsize=256)
def version(model: str, family: str) -> tuple[int, int]:
    """(4, 5) for claude-haiku-4-5, (6, 0) for gpt-6-luna, (0, 0) outside the family."""
    found = re.match(rf"{family}-(?:[a-z]+-)?(\d+)(?:[.-](\d)(?!\d))?", model)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def blocks(content: str | list[Json] | None) -> list[Json]:
    return [{"text": content}] if isinstance(content, str) else content or []


def text_of(content: str | list[Json] | None) -> str:
    if isinstance(content, str):
        return content
    return "".join(block.get("text", "") for block in content or ())


def subschemas(schema: Json) -> Iterator[Json]:
    yield schema
    children = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    children += schema.get("anyOf", [])
    if "items" in schema:
        children.append(schema["items"])
    for child in children:
        yield from subschemas(child)


def is_open(schema: Json) -> bool:
    return schema.get("type") == "object" and schema.get("additionalProperties") is not False


def output_limit(body: Json, field: str) -> int | None:
    limit: int | None = body.get(field)
    if limit is not None and (type(limit) is not int or limit < 1):
        raise Rejection(400, f"{field}: must be an integer of at least 1", param=field)
    return limit
