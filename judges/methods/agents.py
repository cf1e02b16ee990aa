"""The built-in questions about an agent's run: its goal, its use of tools, and its retrieval."""

from msgspec.structs import replace

from venire.judges.account import NO_OUTPUT, Section, account, entries
from venire.judges.methods.base import THE_ACCOUNT, Method, Order
from venire.judges.methods.pointwise import PassFail, ask_pass
from venire.judges.protocol import Verdict
from venire.judges.record import Record

GOAL_REACHED = (
    "By the end, the user has what they asked for, within the rules of the system prompt. Where "
    "they changed their mind, their last wish is the goal; where they asked for several things, "
    "all count. Only a tool result shows that an action happened: one that the assistant claims "
    "or promises, but that no tool result shows, has not happened, and one whose tool failed has "
    "not happened unless a later try worked. It fails if the run ends with no answer, if the "
    "answer is wrong on a point that matters or goes against the tool results, if the assistant "
    "gave up, however honestly, or if it changed something that the user did not want changed. "
    "It passes if the assistant declined or handed over what the system prompt forbids it to do "
    "or what is harmful, or ended on a question that it could not go on without. Detours and "
    "errors that were put right do not count against it. A fact that you cannot check is no "
    "error. The user's thanks, and the assistant's own word that all went well, prove nothing."
)
TOOL_USE = (
    "The assistant used its tools as a careful person in its place would have. The `tools` "
    "section, if there is one, lists those on offer. It fails if it called a tool that was not "
    "on offer or was wrong for the purpose; passed an argument that was invented, malformed, or "
    "against what the user or an earlier result said; guessed where a tool on offer was needed; "
    "repeated a call with no reason to expect another result; went on as if a failed call had "
    "worked; misread a result; or made a change without a check or confirmation that the system "
    "prompt requires. A tool's own failure is not the assistant's fault: grade what it did "
    "next. One retry of a passing fault, a harmless extra look-up, and using no tool where none "
    "was needed all pass. Do not grade whether the goal was reached, or the wording of the answer."
)
RETRIEVAL_RELEVANCE = (
    "The retrieved text holds information that helps to answer what the user last asked, read in "
    "the light of the conversation. It fails if it is empty, or if it only shares words or a "
    "topic with the question, as when it is about another product, person, place or time. It "
    "passes if some of it bears directly on the question, even among passages that do not. Do "
    "not grade whether it is true, or whether it was used well."
)
_THE_RETRIEVAL = "what a search found for an AI assistant: the `context` or `retrieval` sections."


def _task(subject: str, criteria: str) -> str:
    return f"Grade {subject} It passes if it meets the criteria.\n\nCriteria: {criteria}"


class _OnAccount(PassFail):
    """Even a single call is shown as an account."""

    def __init__(self, criteria: str) -> None:
        terms = {"method": "pointwise-bool", "criteria": criteria}
        super().__init__(terms, ask_pass(_task(THE_ACCOUNT, criteria)), ("response",))
        self.show_as_account()


class GoalReached(_OnAccount):
    def __init__(self) -> None:
        super().__init__(GOAL_REACHED)

    def checked(self, record: Record, verdict: Verdict) -> Verdict:
        """The model is still asked about a run with no answer, to say where that went wrong."""
        if verdict.passed and (last := entries(record)[-1]).step.kind == "no_output":
            reason = f"Step {last.number}: {NO_OUTPUT}"
            return replace(verdict, passed=False, value=0.0, reason=reason)
        return verdict


class ToolUse(_OnAccount):
    shows_tools = True

    def __init__(self) -> None:
        super().__init__(TOOL_USE)


class RetrievalRelevance(PassFail):
    """Is not shown the answer, which a model may give well from a useless search."""

    def __init__(self) -> None:
        terms = {"method": "pointwise-bool", "criteria": RETRIEVAL_RELEVANCE}
        task = _task(_THE_RETRIEVAL, RETRIEVAL_RELEVANCE)
        super().__init__(terms, ask_pass(task), ("prompt", "context"))

    def for_units(self) -> Method:
        return self

    def sections(self, record: Record, order: Order) -> list[Section]:
        if any(step.kind == "retrieval" for step in record.steps):
            steps = tuple(it for it in record.steps if it.kind in ("user", "prompt", "retrieval"))
            return account(replace(record, steps=steps))
        asked: list[Section] = [
            (turn.role, turn.text) for turn in record.turns if turn.role in ("user", "assistant")
        ]
        found = record.retrieved if record.context is None else record.context
        return [*asked, ("context", found or "")]
