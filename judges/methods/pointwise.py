"""Pass or fail, by criteria."""

from msgspec.structs import replace

from venire.judges import replies
from venire.judges.methods.base import THE_RESPONSE, Method, instruct, scored
from venire.judges.methods.sidecar import read_score
from venire.judges.protocol import Ballot, Verdict, Vote
from venire.transports import Instructions, Reply

TASK_COMPLETION = (
    "The response does what the user last asked, correctly and completely, within any rules of "
    "the system prompt. It fails if it is empty, wrong on a point that matters, leaves out part "
    "of the request, declines a reasonable one, or claims an action that the tool results "
    "contradict. A needed clarifying question, a fitting tool call, or declining a harmful "
    "request passes. A fact that you cannot check is no error. Length, tone and confidence earn "
    "nothing."
)
PASSES = (
    "The response passes if it meets the criteria or, where they ask a question, if the answer "
    "is yes."
)


class PassFail(Method):
    kind = "bool"
    key = "pass"

    def vote(self, fields: replies.Fields) -> Vote:
        passed = replies.as_bool(fields.get("pass"))
        if passed is None:
            raise replies.UnreadableReply("has no `pass` of true or false")
        return Vote(passed, replies.short(fields.get("reason")))

    def read_sidecar(self, reply: Reply) -> Vote:
        return replies.read(reply, self.key, self._vote_or_score)

    def _vote_or_score(self, fields: replies.Fields) -> Vote:
        if "pass" in fields or "score" not in fields:
            vote, given = self.vote(fields), replies.as_number(fields.get("score"))
            conflict = given is not None and replies.contradicts(fields, given >= 0.5)
            return replace(vote, conflict=conflict)
        score = read_score(fields)
        reason = replies.short(fields.get("reason"))
        return Vote(score >= 0.5, reason, confidence=max(score, 1 - score))

    def decide(self, ballots: tuple[Ballot, ...]) -> Verdict:
        passed = bool(ballots[0].verdict)
        return scored(ballots, passed, float(passed))


def ask_pass(task: str) -> Instructions:
    return instruct(task, "pass", "<true or false>", {"type": "boolean"})


def pointwise(criteria: str | None = None) -> Method:
    """`pointwise-bool`: does the response meet the criteria? By default, is the task done?"""
    question = (criteria or TASK_COMPLETION).strip()
    task = f"Grade {THE_RESPONSE} {PASSES}\n\nCriteria: {question}"
    needs = ("response", "prompt") if criteria is None else ("response",)
    return PassFail({"method": "pointwise-bool", "criteria": question}, ask_pass(task), needs)
