"""The better of two responses, asked in both orders."""

from collections.abc import Mapping
from typing import Any, cast

from venire.judges import replies
from venire.judges.methods.base import Method, Order, instruct, margin_of, task_of
from venire.judges.protocol import Ballot, Slot, Verdict, Vote
from venire.judges.record import Record
from venire.judges.scales import PREFERENCE, Value, Winner
from venire.judges.sections import Section

BETTER_ANSWER = (
    "Which response better does what the user last asked? First, whether it follows the "
    "instructions exactly, doing neither more nor less; then accuracy; then usefulness. Polish "
    "and a confident tone earn nothing."
)

_PLACES = {"a": "A", "b": "B", "tie": "tie"}
_VALUES = {"a": 1.0, "tie": 0.5, "b": 0.0}


class Pair(Method):
    """A vote names a place, A or B, so that it means the same whichever record bought it."""

    key = "winner"
    orders = ("ab", "ba")

    def sections(self, record: Record, order: Order) -> list[Section]:
        first, second = record.response_a or "", record.response_b or ""
        if order == "ba":
            first, second = second, first
        return [*self._background(record), ("response A", first), ("response B", second)]

    def model_reply(self, label: Value | Mapping[str, Value], reason: str | None) -> dict[str, Any]:
        reply = super().model_reply(label, reason)
        return reply | {"winner": _PLACES[reply["winner"]]}

    def vote(self, fields: replies.Fields) -> Vote:
        winner = fields.get("winner")
        place = _PLACES.get(winner.strip().lower()) if isinstance(winner, str) else None
        if place is None:
            raise replies.UnreadableReply("has no `winner` of A, B or tie")
        return Vote(place, replies.short(fields.get("reason")))

    def shown(self, slot: Slot, vote: Vote) -> str | None:
        if vote.verdict in ("A", "B"):
            return "a" if (vote.verdict == "A") == (slot.order == "ab") else "b"
        return None if vote.verdict is None else "tie"

    def decide(self, ballots: tuple[Ballot, ...]) -> Verdict:
        ab, ba = ballots
        if ab.verdict != ba.verdict:
            reason = f"The choice was {ab.verdict} with a shown first, {ba.verdict} with b first."
            return Verdict("abstained", "flipped", reason=reason, votes=ballots, flags=("flipped",))
        winner = cast(Winner, ab.verdict)
        one, other = margin_of(ab), margin_of(ba)
        return Verdict(
            "scored",
            passed=winner == "a",
            value=_VALUES[winner],
            winner=winner,
            reason=ab.reason,  # in this order its "A" is the record's a
            votes=ballots,
            margin=None if one is None or other is None else min(one, other),
        )


def pairwise(criteria: str | None = None, *, prompt: str | None = None) -> Method:
    """`pairwise`: is `response_a` or `response_b` better? `pass` means that a won."""
    question = criteria or (None if prompt else BETTER_ANSWER)
    ours = (
        "Compare two AI responses, A and B, to the same conversation. Their order and length "
        "say nothing of their quality. Call a tie only if neither is better by the criteria."
    )
    schema = {"type": "string", "enum": list(_PLACES.values())}
    needs = ("response_a", "response_b", *(("prompt",) if criteria is prompt is None else ()))
    instructions = instruct(
        task_of(prompt, ours, question), "winner", '<"A", "B" or "tie">', schema
    )
    terms = {"method": "pairwise", "criteria": (question or prompt or "").strip()}
    return Pair(terms, instructions, needs, PREFERENCE)
