"""What every method has: a question, what it shows, and how votes become a verdict."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from typing import Any, ClassVar, Literal

from msgspec.structs import replace

from venire.core import SetupError
from venire.judges import replies
from venire.judges.account import Section, account
from venire.judges.protocol import Ballot, Slot, Verdict, Vote
from venire.judges.record import Record
from venire.judges.scales import PASS_FAIL, Scale, Value
from venire.judges.sections import (
    FENCE_RULE,
    afterwards,
    answer,
    as_text,
    conversation,
    final_state,
    most_sections,
    references,
    shorten,
    size,
    truncate,
)
from venire.judges.templates import METADATA
from venire.transports import JUDGE_MARK, Instructions, Reply

Order = Literal["ab", "ba"] | None
Reasons = Literal["always", "fails", "never"]

THE_RESPONSE = (
    "an AI assistant's reply: the `response` sections. What comes before them is its background."
)
THE_ACCOUNT = (
    "an AI assistant's work, told in numbered steps: all that it said and did, taken as one "
    "response. Sections with no step number are its background. What is said in a sub-agent "
    "does not reach the user."
)
_STEP = '"step": <the number of the first step that went wrong, or 0>, '
REASON = '"<one or two sentences on the deciding evidence>"'
_REASON = f'{{"reason": {REASON}, '

_PASSES = {"pass": True, "true": True, "1": True, "fail": False, "false": False, "0": False}


class Method(ABC):
    """A question for any seat. `judge` and `panel` put it to models and sidecars."""

    key: ClassVar[str]  # of the verdict in a reply
    nests_verdicts: ClassVar[bool] = False  # a reply has several, each in an object of its own
    orders: ClassVar[tuple[Order, ...]] = (None,)
    shows_references = False
    metadata_keys: tuple[str, ...] = ()  # whose values it shows
    examples: Sequence[Record] = ()
    shows_later_turns = False
    shows_tools = False
    shows_account = False
    reasons: Reasons = "always"

    def __init__(
        self,
        terms: Mapping[str, Any],
        instructions: Instructions,
        needs: Sequence[str],
        scale: Scale = PASS_FAIL,
    ) -> None:
        self.terms = terms  # the question as a sidecar is told it; `method` names it
        self.instructions = instructions
        self.needs = needs
        self.scale = scale

    def require(self, variables: Collection[str]) -> None:
        """Show the values that its text names, and refuse a record that lacks one."""
        keys = [name.removeprefix(METADATA) for name in variables if name.startswith(METADATA)]
        self.metadata_keys = tuple(sorted(keys))
        self.shows_references |= "reference" in variables
        needs = {"prompt": "prompt", "context": "context", "reference": "references"}
        self.needs = (*self.needs, *(need for name, need in needs.items() if name in variables))

    def lacks(self, record: Record) -> Verdict | None:
        """The refusal of a record without a metadata value that the question names."""
        for key in self.metadata_keys:
            if record.metadata.get(key) is None:
                reason = f"The record has no `{METADATA}{key}`, which the question names."
                return Verdict("refused", "missing_field", reason=reason)
        return None

    def model_reply(self, label: Value | Mapping[str, Value], reason: str | None) -> dict[str, Any]:
        """The reply that gives this label. Raises `SetupError` if none does."""
        verdict = {self.key: self.value_named(label)}
        if self.reasons == "fails":
            passes = self.decide((Ballot("", self.vote(verdict).verdict),)).passed
            return verdict | {"reason": "" if passes else reason or "It misses the criteria."}
        return {**({"reason": reason} if reason and self.reasons == "always" else {}), **verdict}

    def value_named(self, label: object) -> Value:
        text, scale = str(label).strip().lower(), self.scale
        values: tuple[Value, ...] = (*scale.levels, *scale.choices)
        named: Mapping[str, Value] = {str(it).lower(): it for it in values} or _PASSES
        text = text if text in named else text.removesuffix(".0")  # as pandas saves a number
        if text not in named:
            raise SetupError(f"Its `label` must be {scale.in_words}.")
        return named[text]

    def metadata(self, record: Record) -> list[Section]:
        return [(METADATA + key, as_text(record.metadata.get(key))) for key in self.metadata_keys]

    def for_units(self) -> "Method":
        """The same question, about a whole trace or session."""
        method = copy(self)
        if not self.shows_account and len(self.orders) == 1:
            method.show_as_account()
        return method

    def show_as_account(self) -> None:
        self.shows_account = True
        text, schema = self.instructions.text, dict(self.instructions.schema)
        if self.key and self.scale.has_pass and _REASON in text:  # one verdict, which can fail
            head, _, shape = text.rpartition(_REASON)
            text = f"{head}{_REASON}{_STEP}{shape}"
            # The schema's own `reason` replaces the None, which keeps it ahead of `step`.
            fields = {"reason": None, "step": {"type": "integer"}, **schema["properties"]}
            schema |= {"properties": fields, "required": list(fields)}
        self.instructions = Instructions(
            text.replace(THE_RESPONSE, THE_ACCOUNT, 1), schema, self.instructions.answers
        )

    def limit_reasons(self, reasons: Reasons) -> None:
        """Ask for the verdict first, and then for no reason or only for that of a fail."""
        text, fields = self.instructions.text, self.instructions.schema["properties"]
        head, _, shape = text.rpartition(_REASON)
        shape = shape.removeprefix(_STEP)
        kept = {self.key: fields[self.key]}
        if reasons == "fails":
            # The model is not told which levels, categories or answers count as fails.
            fails = [it.value for it in self.scale.options if not self.scale.passes(it.value)]
            said = " or ".join(str(self.model_reply(it, None)[self.key]).lower() for it in fails)
            wanted = f"<if `{self.key}` is {said}, one sentence on why; otherwise empty>"
            shape = f'{shape.removesuffix("}")}, "reason": "{wanted}"}}'
            kept["reason"] = fields["reason"]
        self.reasons = reasons
        self.instructions = Instructions(f"{head}{{{shape}", closed_object(kept))

    def truncated(self, record: Record, order: Order, max_chars: int) -> list[Section]:
        sections = self.sections(record, order)
        if self.shows_account and size(sections) > max_chars:
            return shorten(self._account(record, most_sections(max_chars)), max_chars)
        return truncate(sections, max_chars)

    def _account(self, record: Record, most: int | None = None) -> list[Section]:
        told = account(record, tools=self.shows_tools, most=most)
        return told + final_state(record) + self._references(record)

    def sections(self, record: Record, order: Order) -> list[Section]:
        if self.shows_account:
            return self._account(record)
        later = afterwards(record) if self.shows_later_turns and record.later else []
        return self._background(record) + answer(record) + later

    def _background(self, record: Record) -> list[Section]:
        found = [("context", text)] if (text := self._retrieved(record)) is not None else []
        return found + conversation(record) + self._references(record)

    def _references(self, record: Record) -> list[Section]:
        return [("reference", text) for text in references(record)] if self.shows_references else []

    def shows_more_than_hashed(self, record: Record) -> bool:
        """Whether a verdict on the same `content_hash` may have been given on less."""
        if (self.shows_later_turns and record.later) or (self.shows_tools and record.tools):
            return True
        return bool(self.metadata_keys) or self._retrieved(record) is not None

    def _retrieved(self, record: Record) -> str | None:
        return record.retrieved if record.context is None and "context" in self.needs else None

    def read(self, reply: Reply, material: str = "") -> Vote:
        if self.nests_verdicts:
            return replies.read(reply, None, self.vote, material)
        to_vote = self._vote_with_step if self.shows_account else self.vote
        return replies.read(reply, self.key, to_vote, material)

    def _vote_with_step(self, fields: replies.Fields) -> Vote:
        vote, step = self.vote(fields), replies.as_number(fields.get("step"))
        if not (step and 1 <= step < 1e9) or self.decide((Ballot("", vote.verdict),)).passed:
            return vote
        return replace(vote, reason=replies.short(f"Step {int(step)}: {vote.reason or ''}"))

    def checked(self, record: Record, verdict: Verdict) -> Verdict:
        """The votes' verdict, overruled where the record alone shows that it is wrong."""
        return verdict

    def read_sidecar(self, reply: Reply) -> Vote:
        return self.read(reply)

    @abstractmethod
    def vote(self, fields: replies.Fields) -> Vote:
        """The vote in a reply's JSON object. Raises `UnreadableReply` if there is none."""

    def own_part(self, vote: Vote) -> Vote:
        """What a vote says on this question, where one reply answers several."""
        return vote

    def shown(self, slot: Slot, vote: Vote) -> bool | int | float | str | None:
        """A vote's verdict as its ballot shows it."""
        return vote.verdict

    @abstractmethod
    def decide(self, ballots: tuple[Ballot, ...]) -> Verdict:
        """One sample's verdict, from a valid ballot for each order."""


def task_of(prompt: str | None, ours: str, criteria: str | None) -> str:
    """The user's prompt or else our own, and then any criteria."""
    opening = prompt.strip() if prompt else ours
    return f"{opening}\n\nCriteria: {criteria.strip()}" if criteria else opening


def instruct(task: str, key: str, shape: str, schema: Mapping[str, Any]) -> Instructions:
    """The instructions for a reply of one reason and one verdict."""
    whole = f'{_REASON}"{key}": {shape}}}'
    return framed(task, whole, {"reason": {"type": "string"}, key: schema})


def framed(task: str, shape: str, fields: Mapping[str, Any], answers: int = 1) -> Instructions:
    """A method's task, with what all methods say about the material and the reply."""
    text = f"{JUDGE_MARK} {task}\n\n{FENCE_RULE}\n\nReply with only this JSON object:\n{shape}"
    return Instructions(text, closed_object(fields), answers)


def closed_object(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The JSON Schema that strict structured output asks for."""
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }


def scored(
    ballots: tuple[Ballot, ...], passed: bool, value: float, score: int | None = None
) -> Verdict:
    """The verdict of a method that asks once."""
    reason, margin = ballots[0].reason, margin_of(ballots[0])
    return Verdict("scored", None, passed, value, None, score, reason, ballots, margin)


def margin_of(ballot: Ballot) -> float | None:
    """How far the verdict's probability leads that of all others together."""
    return None if ballot.confidence is None else max(0.0, 2 * ballot.confidence - 1)
