"""The share of a response's claims that its context supports."""

from collections.abc import Mapping
from typing import Any

from venire.core import SetupError
from venire.judges import replies
from venire.judges.methods.base import THE_RESPONSE, Method, closed_object, framed, scored, task_of
from venire.judges.protocol import Ballot, Verdict, Vote
from venire.judges.scales import Value

_TASK = (
    f"Check {THE_RESPONSE} List each factual claim that the response makes, as one short "
    "sentence. A claim is supported if the context states it or it follows from the context, "
    "which includes tool results and facts that the user gave. A claim that is true but not in "
    "the context is unsupported. Greetings, questions, opinions, and saying that the context "
    "lacks the answer are not claims."
)
_PLACEHOLDER = "<the claim>"
_SHAPE = f'{{"claims": [{{"claim": "{_PLACEHOLDER}", "supported": <true or false>}}, ...]}}'
_CLAIM = closed_object({"claim": {"type": "string"}, "supported": {"type": "boolean"}})
_ROOM = 4  # a list of claims is about as long as this many reasons


class Claims(Method):
    key = "claims"
    nests_verdicts = True

    def vote(self, fields: replies.Fields) -> Vote:
        listed = fields.get("claims")
        if type(listed) is not list:
            raise replies.UnreadableReply("has no list of `claims`")
        if not listed:
            return Vote(1.0, "The response makes no claims.")
        supported: dict[str, bool] = {}  # a claim that is repeated counts once
        for fields in map(replies.as_object, listed):
            claim, said = fields.get("claim"), replies.as_bool(fields.get("supported"))
            if said is None or not isinstance(claim, str):
                raise replies.UnreadableReply("has an item with no `claim` or no `supported`")
            if claim.strip() in ("", _PLACEHOLDER):  # small models copy the form of the reply
                raise replies.UnreadableReply("has an item whose `claim` is not filled in")
            supported[claim.strip()] = said and supported.get(claim.strip(), True)
        lacking = [claim for claim, said in supported.items() if not said]
        reason = f"Every claim is supported ({len(supported)})."
        if lacking:
            reason = f"Unsupported ({len(lacking)} of {len(supported)}): {' | '.join(lacking)}"
        return Vote((len(supported) - len(lacking)) / len(supported), replies.short(reason))

    def decide(self, ballots: tuple[Ballot, ...]) -> Verdict:
        share = float(ballots[0].verdict or 0)
        return scored(ballots, share >= self.terms["threshold"], share)

    def model_reply(self, label: Value | Mapping[str, Value], reason: str | None) -> dict[str, Any]:
        if not isinstance(label, Mapping):
            raise SetupError("Its `label` must give each claim, with true if it is supported.")
        listed = [
            {"claim": claim, "supported": self.value_named(it)} for claim, it in label.items()
        ]
        return {"claims": listed}


def claims(
    criteria: str | None = None, *, threshold: float = 1.0, prompt: str | None = None
) -> Method:
    """`claims`: `value` is the supported share of the claims. `threshold` or more passes."""
    schema = {"claims": {"type": "array", "items": _CLAIM}}
    instructions = framed(task_of(prompt, _TASK, criteria), _SHAPE, schema, answers=_ROOM)
    share = "Every factual claim" if threshold == 1 else f"At least {threshold:.0%} of the claims"
    question = f"{share} of the response must be supported by the context. {criteria or ''}"
    terms = {"method": "claims", "criteria": question.strip(), "threshold": float(threshold)}
    return Claims(terms, instructions, ("response", "context"))
