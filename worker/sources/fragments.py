"""What a shape finds in a document: whole records, or pieces that still have to be joined."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from venire.sources.assembly import Fields
from venire.sources.items import Skipped


class Span(msgspec.Struct, kw_only=True):
    """A node of a trace. One that is no model call still links a wrapper to its child."""

    trace_id: str
    span_id: str
    parent_id: str = ""
    name: str | None = None
    is_call: bool = False
    failed: bool = False
    is_event: bool = False  # content logged for the span `span_id`, apart from it
    request_id: str | None = None
    response_id: str | None = None
    fields: Fields = {}
    source: dict[str, Any] = {}  # what `--map` paths refer to


class MessageEvent(msgspec.Struct):
    """One message of a call, logged as an event of its own."""

    trace_id: str
    span_id: str
    time: Any
    message: dict[str, Any]
    is_answer: bool


class Half(msgspec.Struct):
    """A batch job's request, or its result."""

    key: str
    is_result: bool
    fields: Fields
    failed: bool = False


Found = Fields | Skipped | Span | MessageEvent | Half


class Shape(msgspec.Struct, frozen=True):
    keys: tuple[str, ...]  # a document is offered to `read` only if it has one of these
    read: Callable[[dict[str, Any]], Iterable[Found] | None]  # None: not this shape after all
