"""What a judge is. It does no I/O: it names the calls it needs, and reads their votes."""

from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from typing import Literal, NamedTuple, Protocol, cast

import msgspec

from venire.judges.record import Record, Unit
from venire.judges.scales import Scale, Winner
from venire.transports import Call, Reply, Seat

Status = Literal["scored", "abstained", "failed", "refused"]


class Slot(NamedTuple):
    """The place of one vote within a judgment."""

    model: str
    order: Literal["ab", "ba"] | None = None
    sample: int = 0
    stage: str | None = None


class Vote(msgspec.Struct, frozen=True, gc=False):
    """What one call said, whichever judge asked. With a `cause` there is no verdict."""

    verdict: bool | int | float | str | None = None
    reason: str | None = None
    cause: str | None = None
    confidence: float | None = None  # the probability of the verdict, where the reply tells
    conflict: bool = False  # the reply's own pass flag contradicts its score
    answered_by: str | None = None  # the model that the reply names; filled in by the pipeline
    cost_usd: float = 0.0  # what the vote cost when it was bought; filled in by the pipeline
    # One reply's verdicts on several questions, by name. `reason` then holds theirs, as JSON.
    parts: dict[str, bool | None] | None = None

    @property
    def is_whole(self) -> bool:
        return self.cause is None and (self.parts is None or None not in self.parts.values())


class Ballot(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A vote as an outcome shows it. A pair's verdict is the record's `a` or `b`."""

    model: str
    verdict: bool | int | float | str | None
    order: str | None = None
    sample: int = 0
    stage: str | None = None
    cause: str | None = None
    reason: str | None = None
    confidence: float | None = None
    answered_by: str | None = None
    cost_usd: float = 0.0

    @property
    def slot(self) -> Slot:
        order = cast("Literal['ab', 'ba'] | None", self.order)
        return Slot(self.model, order, self.sample, self.stage)


class Verdict(msgspec.Struct, frozen=True, gc=False):
    status: Status
    cause: str | None = None
    passed: bool | None = None
    value: float | None = None  # 0 to 1
    winner: Winner | None = None
    score: int | None = None  # the level on a rubric's own scale
    reason: str | None = None
    votes: tuple[Ballot, ...] = ()
    margin: float | None = None  # 0 to 1: how sure the judge is, where it has a measure of that
    stage: str | None = None  # the stage of a cascade that decided
    flags: tuple[str, ...] = ()  # "truncated", "flipped", "conflict"
    category: str | None = None

    @property
    def choice(self) -> str | None:
        return self.winner or self.category


class Ask(msgspec.Struct, frozen=True, gc=False):
    call: Call
    read: Callable[[Reply], Vote]  # never raises; handles every `Reply.stop`


class Judge(Protocol):
    @property
    def scale(self) -> Scale: ...

    @property
    def seats(self) -> Sequence[Seat]:
        """Empty for a code check."""

    @property
    def identity(self) -> object:
        """As JSON, all that can change a verdict and nothing else."""

    def step(self, record: Record, votes: Mapping[Slot, Vote]) -> Verdict | Sequence[Slot]:
        """The verdict, or the slots to fill before asking again."""

    def asks(self, record: Record) -> Mapping[Slot, Ask]:
        """Every call that this record could need. Used only if `step` wanted a vote."""


def eval_ver(judge: Judge, redaction: object = None, unit: Unit = "call") -> str:
    identity = {"judge": judge.identity, "redact": redaction} if redaction else judge.identity
    if unit != "call":
        identity = {"judge": identity, "unit": unit}
    return sha256(msgspec.json.encode(identity, order="sorted")).hexdigest()[:12]
