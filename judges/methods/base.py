"""What every method has: a question, what it shows, and how votes become a verdict."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

from venire.judges import replies
from venire.judges.protocol import Ballot, Kind, Slot, Verdict, Vote
from venire.judges.record import Record
from venire.judges.sections import FENCE_RULE, Section, afterwards, answer, conversation, references
from venire.transports import JUDGE_MARK, Instructions, Reply

Order = Literal["ab", "ba"] | None

THE_RESPONSE = (
    "an AI assistant's reply: the `response` sections. What comes before them is its background."
)


class Method(ABC):
    """A question for any seat. `judge` and `panel` put it to models and sidecars."""

    kind: ClassVar[Kind]
    key: ClassVar[str]  # of the verdict in a reply
    orders: ClassVar[tuple[Order, ...]] = (None,)
    shows_references: ClassVar[bool] = False
    shows_later_turns = False

    def __init__(
        self, terms: Mapping[str, Any], instructions: Instructions, needs: Sequence[str]
    ) -> None:
        self.terms = terms  # the question as a sidecar is told it; `method` names it
        self.instructions = instructions
        self.needs = needs

    def sections(self, record: Record, order: Order) -> list[Section]:
        accepted = references(record) if self.shows_references else ()
        found = [("context", text)] if (text := self._retrieved(record)) is not None else []
        later = afterwards(record) if self.shows_later_turns and record.later else []
        shown = conversation(record) + [("reference", text) for text in accepted] + answer(record)
        return found + shown + later

    def shows_more_than_hashed(self, record: Record) -> bool:
        """Whether a verdict on the same `content_hash` may have been given on less."""
        return bool(self.shows_later_turns and record.later) or self._retrieved(record) is not None

    def _retrieved(self, record: Record) -> str | None:
        return record.retrieved if record.context is None and "context" in self.needs else None

    def read(self, reply: Reply, material: str = "") -> Vote:
        return replies.read(reply, self.key, self.vote, material)

    def read_sidecar(self, reply: Reply) -> Vote:
        return self.read(reply)

    @abstractmethod
    def vote(self, fields: replies.Fields) -> Vote:
        """The vote in a reply's JSON object. Raises `UnreadableReply` if there is none."""

    def shown(self, slot: Slot, vote: Vote) -> bool | int | float | str | None:
        """A vote's verdict as its ballot shows it."""
        return vote.verdict

    @abstractmethod
    def decide(self, ballots: tuple[Ballot, ...]) -> Verdict:
        """One sample's verdict, from a valid ballot for each order."""


def instruct(task: str, key: str, shape: str, schema: Mapping[str, Any]) -> Instructions:
    """A method's task, with what all methods say about the material and the reply."""
    text = (
        f"{JUDGE_MARK} {task}\n\n{FENCE_RULE}\n\nReply with only this JSON object:\n"
        f'{{"reason": "<one or two sentences on the deciding evidence>", "{key}": {shape}}}'
    )
    whole = {
        "type": "object",
        "properties": {"reason": {"type": "string"}, key: schema},
        "required": ["reason", key],
        "additionalProperties": False,
    }
    return Instructions(text, whole)


def scored(
    ballots: tuple[Ballot, ...], passed: bool, value: float, score: int | None = None
) -> Verdict:
    """The verdict of a method that asks once."""
    reason, margin = ballots[0].reason, margin_of(ballots[0])
    return Verdict("scored", None, passed, value, None, score, reason, ballots, margin)


def margin_of(ballot: Ballot) -> float | None:
    """How far the verdict's probability leads that of all others together."""
    return None if ballot.confidence is None else max(0.0, 2 * ballot.confidence - 1)
