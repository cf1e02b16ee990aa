"""What is particular to sidecars: their JSON request, and a score from 0 to 1."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from venire.judges import replies
from venire.judges.methods.base import Method, scored
from venire.judges.protocol import Ballot, Verdict, Vote
from venire.judges.sections import LATER, Section
from venire.transports import JUDGE_MARK, Instructions

_STEP_NUMBER = re.compile(r"step \d+, ")
_LISTS = {"reference": "references", "response tool call": "tool_calls"}
_TEXTS = {
    "context": "context",
    "response": "response",
    "final state": "state",
    "response A": "response_a",
    "response B": "response_b",
}


def sidecar_request(terms: Mapping[str, Any], sections: Sequence[Section]) -> str:
    request: dict[str, Any] = {**terms, "messages": []}
    for name, text in sections:
        if name in _TEXTS:
            request[_TEXTS[name]] = text
        elif name.endswith(LATER):
            turn = {"role": name.removesuffix(LATER).replace(" ", "_"), "content": text}
            request.setdefault("later_messages", []).append(turn)
        elif name in _LISTS:
            request.setdefault(_LISTS[name], []).append(text)
        else:
            role = _STEP_NUMBER.sub("", name).replace(" ", "_")
            request["messages"].append({"role": role, "content": text})
            if role in ("output", "no_output"):
                request["response"] = text if role == "output" else ""
    if "tool_calls" in request:
        request.setdefault("response", "")
    return msgspec.json.encode(request).decode()


def read_score(fields: replies.Fields) -> float:
    score = replies.as_number(fields.get("score"))
    if score is None or not 0 <= score <= 1:
        raise replies.UnreadableReply("has no `score` from 0 to 1")
    return float(score)


class Scorer(Method):
    """A sidecar's score, which passes at `threshold` or more."""

    key = "score"
    shows_references = True

    def __init__(self, threshold: float) -> None:
        self.threshold = float(threshold)
        terms = {"method": "score", "threshold": self.threshold}
        super().__init__(terms, Instructions(JUDGE_MARK, {}), ("response",))

    def vote(self, fields: replies.Fields) -> Vote:
        score = read_score(fields)
        conflict = replies.contradicts(fields, score >= self.threshold)
        return Vote(score, replies.short(fields.get("reason")), conflict=conflict)

    def decide(self, ballots: tuple[Ballot, ...]) -> Verdict:
        score = float(ballots[0].verdict or 0)
        passed = score >= self.threshold
        reach = 1 - self.threshold if passed else self.threshold
        margin = abs(score - self.threshold) / reach if reach else 1.0
        return msgspec.structs.replace(scored(ballots, passed, score), margin=margin)
