"""The interface of a vendor's batch API.

Each target is a path relative to the seat's own endpoint. No URL in a reply is ever followed.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, NamedTuple, TypeVar

import msgspec

from venire.transports.types import CallError, CallErrorKind

if TYPE_CHECKING:
    from venire.transports.client import ProviderClient
    from venire.transports.providers.base import Provider

T = TypeVar("T")

Ending = Literal["done", "expired", "failed", "cancelled"]
# An id goes into a path, which it must not be able to leave.
Id = Annotated[str, msgspec.Meta(pattern=r"\A(batches/)?[\w-]{1,200}\Z")]

NOTHING = msgspec.Raw(b"null")
_LONGEST_REQUEST = 600.0
_MOST_READ = 512 * 2**20
_CLOCK_SKEW = 6 * 3600
_NO_ROOM = r"enqueued|token_limit_exceeded|maximum_requests_exceeded|exceeds the maximum size"


class RemoteBatch(NamedTuple):
    """A batch as its provider describes it."""

    id: str
    name: str | None  # the one that it was given, where the vendor keeps one
    created_at: float
    ending: Ending | None  # None while it is open
    ended_at: float | None
    calls: int
    succeeded: int
    outputs: Sequence[str] = ()  # targets that hold its results
    to_delete: Sequence[str] = ()  # targets to delete once those are kept
    problem: str = ""


class BatchResult(NamedTuple):
    id: str
    status: int  # as the call would have had, made live
    body: bytes


class BatchTooLarge(CallError):
    """The provider would take a smaller batch, or this one later."""


class NotFound(CallError):
    """HTTP 404."""


class BatchApi(ABC):
    root: ClassVar[str]  # the path under which a batch's id is found
    lists_newest_first: ClassVar[bool] = True
    # Under every vendor's limits, and small enough to build in memory.
    most_calls: ClassVar = 10_000
    most_bytes: ClassVar = 16_000_000

    def __init__(self, client: "ProviderClient") -> None:
        self.client = client
        self.model = client.provider.seat.model

    def provider(self) -> "Provider":
        return self.client.provider

    @abstractmethod
    def line(self, call_id: bytes, body: bytes) -> bytes:
        """One call of a batch. The id holds only letters, digits and hyphens."""

    @abstractmethod
    async def prepare(self, name: str, lines: Sequence[bytes]) -> tuple[str, bytes]:
        """The target and body that would start the batch. Nothing can be billed yet."""

    async def start(self, target: str, body: bytes, seconds: float) -> str:
        """The provider's id for the batch. It may exist after an error that is `maybe_billed`."""
        return self.describe(await self.request("POST", target, body, seconds=seconds)).id

    @abstractmethod
    def describe(self, document: bytes) -> RemoteBatch: ...

    async def status(self, remote_id: str) -> RemoteBatch:
        return self.describe(await self.request("GET", f"{self.root}/{remote_id}"))

    @abstractmethod
    async def page(self, cursor: str) -> tuple[list[RemoteBatch], str]:
        """A page of the account's batches, and the next cursor. The first and last are empty."""

    @abstractmethod
    def read(self, content: bytes) -> Iterator[BatchResult]: ...

    async def results(self, remote: RemoteBatch) -> list[BatchResult]:
        results: list[BatchResult] = []
        for target in remote.outputs:
            content = await self.request("GET", target)
            with in_format():
                results += self.read(content)
        return results

    async def since(self, moment: float) -> AsyncIterator[RemoteBatch]:
        cursor = ""
        while True:
            batches, cursor = await self.page(cursor)
            for remote in batches:
                if self.lists_newest_first and remote.created_at < moment - _CLOCK_SKEW:
                    return
                yield remote
            if not cursor:
                return

    async def is_named(self, remote: RemoteBatch, name: str, calls: int) -> bool | None:
        """Whether this is the batch of that name, or None if that cannot be told yet."""
        return remote.name == name

    async def uploads(self, name: str) -> list[str]:
        """Targets to delete for a batch that was prepared and never started."""
        return []

    async def delete(self, target: str) -> None:
        with suppress(NotFound):
            await self.request("DELETE", target)

    async def request(
        self,
        method: str,
        target: str,
        body: bytes = b"",
        headers: Mapping[str, str] | None = None,
        seconds: float = _LONGEST_REQUEST,
    ) -> bytes:
        endpoint = self.client.endpoint
        response = await endpoint.request(
            method, target, body=body, headers=headers, most_bytes=_MOST_READ, timeout=seconds
        )
        if 200 <= response.status < 300:
            return response.body
        if response.status == 404:
            message = "HTTP 404: the endpoint has no such batch or batch API."
            raise NotFound(CallErrorKind.FATAL, message)
        error = self.client.provider.error(*response, 0.0)
        kind, message = error.kind, endpoint.masker.line(str(error))
        if kind in (CallErrorKind.RATE_LIMITED, CallErrorKind.TOO_LONG) or has_no_room(message):
            raise BatchTooLarge(CallErrorKind.RATE_LIMITED, message)
        # A server can fail after it has taken the batch.
        maybe_taken = response.status >= 500 or response.status == 408
        raise CallError(kind, message, maybe_billed=maybe_taken)


def has_no_room(problem: str) -> bool:
    return re.search(_NO_ROOM, problem, re.IGNORECASE) is not None


@contextmanager
def in_format() -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        message = "The reply was not in the format of this provider's batch API."
        raise CallError(CallErrorKind.TRANSIENT, message, maybe_billed=True) from None


def decoded(content: bytes, kind: type[T]) -> T:
    with in_format():
        return msgspec.json.decode(content, type=kind, strict=False)


def not_run(call_id: str, why: str) -> BatchResult:
    return BatchResult(
        call_id, 408, msgspec.json.encode({"error": f"Not run in its batch: {why}."})
    )
