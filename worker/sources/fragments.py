"""What a schema finds in a document: whole records, or fragments that still have to be joined."""

import re
from collections.abc import Callable, Iterable
from typing import Any, Literal

import msgspec

from venire.judges import Record
from venire.sources.items import BadInput, Skipped

# Values as logged, under the names of Record's fields. The decoder takes them in any form, and
# `prompt` and `response` also as `Copies`. If `response` is absent, as opposed to null, the answer
# is looked for in `messages`. Further keys are `system`, `history` (the turns before `prompt`),
# `status` and `error` (of the call), `output_tools` (whose calls are answers, not steps), and
# `continues` (the provider holds earlier turns).
Fields = dict[str, Any]

LABELS = frozenset(
    ("id", "response_id", "model", "ts", "case", "tags", "session", "trace_id", "agent", "metadata")
)
ANSWERS = frozenset(("response", "messages", "response_a", "response_b", "tool_calls", "state"))


class Span(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A node of a trace. One that is no model call still links a wrapper to its child.

    In `fields`, `prompt` and `response` are the input and output of a span of any kind.
    """

    trace_id: str
    span_id: str
    parent_id: str = ""
    name: str | None = None
    is_call: bool = False
    stands_in: bool = False  # a root that counts as a call only if its trace has no other
    kind: Literal["agent", "tool", "retriever"] | None = None  # of a span that is no model call
    actor: str | None = None  # the name of that tool or agent, if not the span's own
    session: str | None = None
    failed: bool = False
    error: str | None = None  # what it failed with
    is_open: bool = False  # exported before it ended
    is_entry: bool = False  # its parent, if any, is in a service whose spans may not be here
    is_event: bool = False  # content logged for the span `span_id`, apart from it
    lost_attributes: bool = False  # the SDK dropped some at its limit
    continues: bool = False  # the provider holds earlier turns of its call, or of its parent's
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


class BatchEntry(msgspec.Struct):
    """A batch job's request, or its result."""

    key: str
    is_result: bool
    fields: Fields
    failed: bool = False


class RunUpdate(msgspec.Struct):
    """The start of a LangSmith run, or its end."""

    key: str
    is_patch: bool
    run: dict[str, Any]


Fragment = Fields | Record | Skipped | Span | MessageEvent | BatchEntry | RunUpdate


class Schema(msgspec.Struct, frozen=True):
    keys: tuple[str, ...]  # a document is offered to `read` only if it has one of these
    # None: not this schema after all.
    read: Callable[[dict[str, Any]], Iterable[Fragment | BadInput] | None]
    # For a schema of users' own rows: the keys that it reads besides the usual names.
    columns: tuple[str, ...] | None = None
    key_pattern: re.Pattern[str] | None = None  # a key that matches counts as one of `keys`
