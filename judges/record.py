"""One logged call, trace or session, as every judge sees it."""

from datetime import datetime
from hashlib import sha256
from typing import Any, Literal

import msgspec

_encode_canonically = msgspec.json.Encoder(order="deterministic").encode

Unit = Literal["call", "trace", "session"]
StepKind = Literal[
    "system",
    "user",
    "prompt",  # what the application, not its user, put to a model
    "assistant",  # what a model said
    "tool_call",
    "tool_result",
    "retrieval",
    "agent",  # an agent takes over; a sub-agent's steps are one level deeper
    "error",
    "output",  # what a run gave back
    "no_output",  # a run ended without giving anything back
]


class ToolCall(msgspec.Struct, frozen=True, gc=False):
    name: str
    arguments: Any = None  # parsed JSON, or the raw text where it does not parse


class Tool(msgspec.Struct, frozen=True, gc=False):
    """A tool that the model was offered."""

    name: str
    description: str = ""
    parameters: Any = None  # a JSON Schema


class Turn(msgspec.Struct, frozen=True, gc=False):
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    name: str | None = None  # the tool whose result this is


class TraceStep(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """One thing that happened in a trace or a session."""

    kind: StepKind
    text: str = ""
    name: str | None = None  # of the tool, retriever, agent or failed span
    arguments: Any = None  # of a tool call, or a retrieval's query
    failed: bool = False  # the log marks this tool result or retrieval as an error
    depth: int = 0
    earlier: bool = False  # history that the trace began with
    span_id: str | None = None


class CheckResult(msgspec.Struct, frozen=True, gc=False, array_like=True):
    status: Literal["scored", "failed", "refused"]
    cause: str | None = None
    passed: bool | None = None
    reason: str | None = None
    value: float | None = None  # if the check gave a number


class Original(msgspec.Struct, frozen=True, gc=False):
    """What was taken from a record's true text, before it was redacted."""

    content_hash: str
    checks: dict[str, CheckResult] = {}  # by `Check.key`
    prompt_hash: int | None = None  # these two tell whether two logs hold one request
    answer_hash: int | None = None
    question_hash: int | None = None


class Record(msgspec.Struct, frozen=True, gc=False):
    """A field that is None could not be found; an empty string really was empty."""

    id: str
    prompt: str | None = None
    response: str | None = None
    messages: tuple[Turn, ...] = ()  # all that came before the response; overrides `prompt`
    tool_calls: tuple[ToolCall, ...] = ()  # asked for by the response itself
    reference: Any = None  # text, a list of acceptable answers, or expected JSON
    context: str | None = None
    response_a: str | None = None
    response_b: str | None = None
    state: Any = None  # the final state that an agent left behind
    model: str | None = None
    ts: datetime | None = None
    case: str | None = None
    tags: tuple[str, ...] = ()
    name: str | None = None  # of the span
    trace_id: str | None = None
    span_id: str | None = None
    tool_step: bool = False  # a call in a trace that only asks for tools
    has_media: bool = False  # an image or file was replaced by a placeholder
    tools: tuple[Tool, ...] = ()
    response_id: str | None = None  # the provider's, which names the call in every log that has it
    refused: tuple[str, str] | None = None  # a cause and a reason, if it could not be read whole
    original: Original | None = None  # set if redaction changed the record
    session: str | None = None
    metadata: dict[str, Any] = {}  # flat: a nested key is written a.b
    agent: str | None = None
    retrieved: str | None = None  # by its trace; the `context` of judges that need one
    later: tuple[Turn, ...] = ()  # what followed the response
    unfinished: bool = False  # it asks for tools, and the log lacks the end of its run
    unit: Unit = "call"
    steps: tuple[TraceStep, ...] = ()  # all of a trace or a session, in order
    parts_hash: str | None = None  # of the spans or rows that those came from, before redaction

    def __hash__(self) -> int:
        return hash((self.id, self.prompt, self.response))  # `metadata` has no hash

    @property
    def turns(self) -> tuple[Turn, ...]:
        if self.messages or self.prompt is None:
            return self.messages
        return (Turn("user", self.prompt),)

    def content_hash(self) -> str:
        """Covers the text, and none of the metadata. Stores rely on it never changing."""
        if self.original:
            return self.original.content_hash
        if self.parts_hash:
            return self.parts_hash
        turns = [(turn.role, turn.text, _plain(turn.tool_calls), turn.name) for turn in self.turns]
        answers = (self.response, _plain(self.tool_calls), self.response_a, self.response_b)
        content: tuple[Any, ...] = (turns, answers, self.reference, self.context, self.state)
        if self.unit != "call":
            steps = [(s.kind, s.text, s.name, s.arguments, s.failed, s.depth) for s in self.steps]
            content += (self.unit, steps)
        if self.refused:  # so that a verdict on the same text, read as whole, is not reused
            return sha256(_encode_canonically((content, self.refused[0]))).hexdigest()[:32]
        return sha256(_encode_canonically(content)).hexdigest()[:32]


def _plain(calls: tuple[ToolCall, ...]) -> tuple[tuple[str, Any], ...]:
    return tuple((call.name, call.arguments) for call in calls) if calls else ()


class _AnyMetadata(dict[str, Any]):
    def get(self, key: str, default: Any = None, /) -> Any:
        return "."


# A record that every judge accepts, used to list the calls that a judge can make.
ANY_RECORD = Record(
    "any",
    prompt="?",
    response="!",
    response_a="a",
    response_b="b",
    reference=".",
    context=".",
    metadata=_AnyMetadata(),
)
