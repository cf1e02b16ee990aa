"""What Venire needs of a tracing tool. Paging, retries and errors are in `Connection`."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from venire.tracing_tools.connection import Connection

T = TypeVar("T")

OWN_NAME = "venire"  # marks the scores that Venire wrote
AT_A_TIME = 40  # ids that fit in a URL


class SpanRow(NamedTuple):
    key: str  # unique in the project; a span whose key changes is read again
    row: dict[str, Any]  # as one of `venire.sources.schemas` reads it


class Trace(NamedTuple):
    id: str
    session: str | None
    spans: list[SpanRow]


class Arrivals(NamedTuple):
    """One page of a poll: the spans themselves, or else which traces to fetch."""

    spans: Sequence[SpanRow] = ()
    traces: Mapping[str, str] = {}  # their ids, each under a key that is new if the trace has grown
    cursor: str | None = None
    hides_growth: bool = False  # a trace may grow under the same key, so sweeps fetch it again


class Target(NamedTuple):
    kind: Literal["span", "trace", "session"]
    id: str
    trace_id: str | None = None  # of a span


class Score(NamedTuple):
    """A verdict. It replaces the score with the same `id`; with no `value`, it withdraws that."""

    id: str
    target: Target
    name: str
    value: bool | float | str | None = None  # pass or fail, a rubric's level, or a category
    label: str | None = None
    number: float | None = None
    by_model: bool = False
    metadata: Mapping[str, str] = {}
    reason: str | None = None
    ts: float = 0


class Annotation(NamedTuple):
    target: Target
    name: str
    value: object
    annotator: str
    by_person: bool
    is_own: bool  # Venire wrote it
    at: str  # when it was last changed, in ISO 8601
    note: str | None


class Tool(Protocol):
    connection: Connection
    batch: int  # scores in one `write`

    async def check(self) -> None:
        """Comes first. Raises `SetupError` for a wrong address, key or project."""

    def begun(self, since: float, until: float) -> AsyncIterator[str]:
        """The ids of the period's traces. One may come twice."""

    def in_sessions(self, sessions: Sequence[str]) -> AsyncIterator[str]:
        """The ids of all their traces."""

    async def fetch(self, trace_ids: Sequence[str]) -> list[Trace]:
        """Whole traces. One whose spans the tool cannot give is left out."""

    def arrivals(self, since: float, cursor: str | None) -> AsyncIterator[Arrivals]:
        """All that came after `cursor`, or else all that ended after `since`. More does no harm."""

    async def annotations(self, traces: Sequence[Trace]) -> list[Annotation]:
        """Those on the traces, their spans and their sessions."""

    async def write(self, scores: Sequence[Score]) -> list[Score]:
        """Returns those whose target the tool does not have. Writing one again is harmless."""


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(max(0, seconds), UTC).isoformat().replace("+00:00", "Z")


def batches(values: Sequence[T]) -> Iterator[Sequence[T]]:
    return (values[start : start + AT_A_TIME] for start in range(0, len(values), AT_A_TIME))


def sessions_of(traces: Sequence[Trace]) -> list[str]:
    return sorted({trace.session for trace in traces if trace.session})
