"""What every method has: a question, what it shows, and how votes become a verdict."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, ClassVar, Literal

from msgspec.structs import replace

from venire.judges import replies
from venire.judges.account import Section, account
from venire.judges.protocol import Ballot, Kind, Slot, Verdict, Vote
from venire.judges.record import Record
from venire.judges.sections import (
    FENCE_RULE,
    afterwards,
    answer,
    conversation,
    final_state,
    most_sections,
    references,
    shorten,
    size,
    truncate,
)
from venire.transports import JUDGE_MARK, Instructions, Reply

Order = Literal["ab", "ba"] | None

THE_RESPONSE = (
    "an AI assistant's reply: the `response` sections. What comes before them is its background."
)
THE_ACCOUNT = (
    "an AI assistant's work, told in numbered steps: all that it said and did, taken as one "
    "response. Sections with no step number are its background. What is said in a sub-agent "
    "does not reach the user."
)
_REASON = '{"reason": "<one or two sentences on the deciding evidence>", '
_STEP = '"step": <the number of the first step that went wrong, or 0>, '


class Method(ABC):
    """A question for any seat. `judge` and `panel` put it to models and sidecars."""

    kind: ClassVar[Kind]
    key: ClassVar[str]  # of the verdict in a reply
    orders: ClassVar[tuple[Order, ...]] = (None,)
    shows_references: ClassVar[bool] = False
    shows_later_turns = False
    shows_tools = False
    shows_account = False

    def __init__(
        self, terms: Mapping[str, Any], instructions: Instructions, needs: Sequence[str]
    ) -> None:
        self.terms = terms  # the question as a sidecar is told it; `method` names it
        self.instructions = instructions
        self.needs = needs

    def for_units(self) -> "Method":
        """The same question, about a whole trace or session."""
        method = copy(self)
        if not self.shows_account and len(self.orders) == 1:
            method.show_as_account()
        return method

    def show_as_account(self) -> None:
        self.shows_account = True
        text, schema = self.instructions.text, dict(self.instructions.schema)
        if _REASON in text:
            head, _, shape = text.rpartition(_REASON)
            text = f"{head}{_REASON}{_STEP}{shape}"
            fields = {"reason": None, "step": {"type": "integer"}, **schema["properties"]}
            schema |= {"properties": fields, "required": list(fields)}
        self.instructions = Instructions(text.replace(THE_RESPONSE, THE_ACCOUNT, 1), schema)

    def truncated(self, record: Record, order: Order, max_chars: int) -> list[Section]:
        sections = self.sections(record, order)
        if self.shows_account and size(sections) > max_chars:
            return shorten(self._account(record, most_sections(max_chars)), max_chars)
        return truncate(sections, max_chars)

    def _account(self, record: Record, most: int | None = None) -> list[Section]:
        accepted = references(record) if self.shows_references else ()
        told = account(record, tools=self.shows_tools, most=most)
        return told + final_state(record) + [("reference", text) for text in accepted]

    def sections(self, record: Record, order: Order) -> list[Section]:
        if self.shows_account:
            return self._account(record)
        accepted = references(record) if self.shows_references else ()
        found = [("context", text)] if (text := self._retrieved(record)) is not None else []
        later = afterwards(record) if self.shows_later_turns and record.later else []
        shown = conversation(record) + [("reference", text) for text in accepted] + answer(record)
        return found + shown + later

    def shows_more_than_hashed(self, record: Record) -> bool:
        """Whether a verdict on the same `content_hash` may have been given on less."""
        if (self.shows_later_turns and record.later) or (self.shows_tools and record.tools):
            return True
        return self._retrieved(record) is not None

    def _retrieved(self, record: Record) -> str | None:
        return record.retrieved if record.context is None and "context" in self.needs else None

    def read(self, reply: Reply, material: str = "") -> Vote:
        to_vote = self._vote_with_step if self.shows_account else self.vote
        return replies.read(reply, self.key, to_vote, material)

    def _vote_with_step(self, fields: replies.Fields) -> Vote:
        vote, step = self.vote(fields), replies.as_number(fields.get("step"))
        if not (step and 1 <= step < 1e9) or self.decide((Ballot("", vote.verdict),)).passed:
            return vote
        return replace(vote, reason=replies.short(f"Step {int(step)}: {vote.reason or ''}"))

    def checked(self, record: Record, verdict: Verdict) -> Verdict:
        """The last word on the votes' verdict, for what needs no model to be seen."""
        return verdict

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
