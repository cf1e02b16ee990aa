"""Pass or fail, by criteria."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from venire.judges import replies
from venire.judges.methods.base import THE_RESPONSE, Method, instruct, scored, task_of
from venire.judges.methods.sidecar import read_score
from venire.judges.protocol import Ballot, Verdict, Vote
from venire.judges.scales import Value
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
ANSWER_IT = "Answer the question in the criteria, or say whether they are true of the response."
YES_OR_NO = "<true for yes, false for no>"
YES_FAILS = "(Yes is a fail.)"  # after the criteria, as labellers read them
NO_PROBABILITY = (
    "The reply gives no probability for `threshold` to apply to. "
    "Remove that, or use a model that returns `logprobs`."
)


def pass_probability(ballot: Ballot) -> float | None:
    if ballot.confidence is None:
        return None
    return ballot.confidence if ballot.verdict else 1 - ballot.confidence


class PassFail(Method):
    key = "pass"
    threshold: float | None = None

    def set_threshold(self, threshold: float) -> None:
        """Pass where a pass is at least this probable, whichever verdict the model wrote."""
        self.threshold = threshold
        self.terms = {**self.terms, "threshold": threshold}

    def vote(self, fields: replies.Fields) -> Vote:
        passed = replies.as_bool(fields.get("pass"))
        if passed is None:
            raise replies.UnreadableReply("has no `pass` of true or false")
        return Vote(passed, replies.short(fields.get("reason")))

    def read(self, reply: Reply, material: str = "") -> Vote:
        vote = super().read(reply, material)
        # With no reason before it, the spacing is still open, and splits a verdict's probability.
        if self.reasons != "always" and vote.confidence is not None:
            share = replies.confidence_between_booleans(reply, self.key)
            return replace(vote, confidence=share or vote.confidence)
        return vote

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
        passed, threshold = bool(ballots[0].verdict), self.threshold
        if threshold is None:
            return scored(ballots, passed, float(passed))
        if (probability := pass_probability(ballots[0])) is None:
            return Verdict("failed", "unreadable_reply", reason=NO_PROBABILITY, votes=ballots)
        passes, reason = probability >= threshold, ballots[0].reason
        if passes != passed:  # the model's reason argues for the other verdict
            reason = f"A pass has probability {probability:.3f}; the threshold is {threshold:g}."
        margin = abs(probability - threshold) / (1 - threshold if passes else threshold)
        return replace(scored(ballots, passes, float(passes)), reason=reason, margin=margin)


class YesFails(PassFail):
    """The model answers the question as it is put, and the answer is turned round here."""

    key = "answer"

    def vote(self, fields: replies.Fields) -> Vote:
        yes = replies.as_bool(fields.get("answer"))
        if yes is None:
            raise replies.UnreadableReply("has no `answer` of true or false")
        return Vote(not yes, replies.short(fields.get("reason")))

    def model_reply(self, label: Value | Mapping[str, Value], reason: str | None) -> dict[str, Any]:
        return super().model_reply(not self.value_named(label), reason)


def ask_pass(task: str) -> Instructions:
    return instruct(task, "pass", "<true or false>", {"type": "boolean"})


def pass_or_fail(
    name: str,
    opening: str,
    criteria: str | None,
    prompt: str | None,
    yes_fails: bool,
    needs: tuple[str, ...],
) -> Method:
    task = task_of(prompt, f"{opening} {ANSWER_IT if yes_fails else PASSES}", criteria)
    question = (criteria or prompt or "").strip()
    if not yes_fails:
        return PassFail({"method": name, "criteria": question}, ask_pass(task), needs)
    terms = {"method": name, "criteria": f"{question} {YES_FAILS}"}
    return YesFails(terms, instruct(task, "answer", YES_OR_NO, {"type": "boolean"}), needs)


def pointwise(
    criteria: str | None = None, *, prompt: str | None = None, yes_fails: bool = False
) -> Method:
    """`pointwise-bool`: does the response meet the criteria? By default, is the task done?"""
    needs: tuple[str, ...] = ("response",)
    if not (criteria or prompt):
        criteria, needs = TASK_COMPLETION, ("response", "prompt")
    opening = f"Grade {THE_RESPONSE}"
    return pass_or_fail("pointwise-bool", opening, criteria, prompt, yes_fails, needs)
