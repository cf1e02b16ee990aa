"""Prompt caching: which input tokens are billed as reads, and which as writes."""

import msgspec

from venire.mock.completion import count_tokens
from venire.mock.script import Request
from venire.transports import Usage

HOUR = 3600.0


class Caching(msgspec.Struct, frozen=True):
    """How a vendor would cache one request."""

    prefix: str
    minimum_tokens: int
    bills_writes: bool = False
    writes_whole_prompt: bool = False
    seconds: float = 300.0


class PromptCache:
    def __init__(self) -> None:
        self._expiry: dict[tuple[str, int], float] = {}

    def split(self, request: Request, total: int, caching: Caching | None) -> Usage:
        if caching is None or total < caching.minimum_tokens:
            return Usage(total, 0)
        prefix = min(total, count_tokens(caching.prefix))
        if prefix < caching.minimum_tokens:
            prefix = 0
        key = request.model, hash(caching.prefix)
        read = prefix if self._expiry.get(key, 0) > request.time else 0
        if prefix:
            self._expiry[key] = request.time + caching.seconds
        stored = total if caching.writes_whole_prompt else prefix
        return Usage(total, 0, read, stored - read if caching.bills_writes else 0)
