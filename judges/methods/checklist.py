"""Several criteria in one call, each with a verdict of its own.

Every criterion is a method of its own, and all of them send the same request. A vote is keyed by
its request, so it is bought once, and each criterion reads its part.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from venire.core import SetupError
from venire.judges import replies
from venire.judges.methods.base import (
    REASON,
    THE_RESPONSE,
    Method,
    closed_object,
    framed,
    scored,
    task_of,
)
from venire.judges.methods.pointwise import PASSES, YES_FAILS, YES_OR_NO
from venire.judges.protocol import Ballot, Verdict, Vote
from venire.judges.scales import Value
from venire.transports import Instructions

_decode_reasons = msgspec.json.Decoder(dict[str, str | None]).decode


class Criterion(Method):
    key = ""
    nests_verdicts = True

    def __init__(
        self, name: str, text: str, instructions: Instructions, keys: Mapping[str, str]
    ) -> None:
        question = text if keys[name] == "pass" else f"{text} {YES_FAILS}"
        terms = {"method": "checklist", "name": name, "criteria": question}
        super().__init__(terms, instructions, ("response",))
        self._name = name
        self._keys = keys  # of each criterion's verdict: "pass", or "answer" where yes fails

    def vote(self, fields: replies.Fields) -> Vote:
        parts: dict[str, bool | None] = dict.fromkeys(self._keys)
        reasons = {}
        for name, key in self._keys.items():
            with suppress(replies.UnreadableReply):
                own = replies.as_object(fields.get(name.lower()))
                if (said := replies.as_bool(own.get(key))) is not None:
                    parts[name] = said == (key == "pass")
                    reasons[name] = replies.short(own.get("reason"))
        if not reasons:
            raise replies.UnreadableReply("has a `pass` of true or false for no criterion")
        return Vote(reason=msgspec.json.encode(reasons).decode(), parts=parts)

    def own_part(self, vote: Vote) -> Vote:
        if vote.parts is None:
            return vote
        if (passed := vote.parts.get(self._name)) is None:
            reason = f"The reply has no `{self._keys[self._name]}` for `{self._name}`."
            return replace(vote, cause="unreadable_reply", reason=reason)
        reasons = _decode_reasons(vote.reason) if vote.reason else {}
        return replace(vote, verdict=passed, reason=reasons.get(self._name))

    def decide(self, ballots: tuple[Ballot, ...]) -> Verdict:
        passed = bool(ballots[0].verdict)
        return scored(ballots, passed, float(passed))

    def model_reply(self, label: Value | Mapping[str, Value], reason: str | None) -> dict[str, Any]:
        if not isinstance(label, Mapping) or set(label) != set(self._keys):
            raise SetupError(f"Its `label` must give pass or fail for: {', '.join(self._keys)}.")
        why = {"reason": reason} if reason else {}
        return {
            name: {**why, key: self.value_named(label[name]) == (key == "pass")}
            for name, key in self._keys.items()
        }


def checklist(
    criteria: Mapping[str, str], *, yes_fails: Collection[str] = (), prompt: str | None = None
) -> dict[str, Method]:
    """`checklist`: a method for each named criterion. Together they cost one call."""
    if not set(yes_fails) <= set(criteria):
        raise SetupError(f"`yes_fails` may name only these criteria: {', '.join(criteria)}.")
    keys = {name: "answer" if name in yes_fails else "pass" for name in criteria}
    ours = f"Grade {THE_RESPONSE} Take each of the criteria by itself. {PASSES}"
    listed = "\n".join(f"{name}: {text.strip()}" for name, text in criteria.items())
    shapes = ", ".join(
        f'"{name}": {{"reason": {REASON}, "{key}": '
        f"{'<true or false>' if key == 'pass' else YES_OR_NO}}}"
        for name, key in keys.items()
    )
    schema = {
        name: closed_object({"reason": {"type": "string"}, key: {"type": "boolean"}})
        for name, key in keys.items()
    }
    task = f"{task_of(prompt, ours, None)}\n\nCriteria:\n{listed}"
    instructions = framed(task, f"{{{shapes}}}", schema, answers=len(criteria))
    return {
        name: Criterion(name, text.strip(), instructions, keys) for name, text in criteria.items()
    }
