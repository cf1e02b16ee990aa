"""One of several named categories."""

from collections.abc import Collection, Mapping

from venire.core import SetupError
from venire.judges import replies
from venire.judges.methods.base import THE_RESPONSE, Method, instruct, margin_of, task_of
from venire.judges.protocol import Ballot, Verdict, Vote
from venire.judges.scales import WINNERS, Categories


class Classify(Method):
    key = "category"

    def vote(self, fields: replies.Fields) -> Vote:
        given = fields.get("category")
        category = self.scale.choice_named(str(given)) if type(given) in (str, int) else None
        if category is None:
            raise replies.UnreadableReply("has no `category` among those that it was given")
        return Vote(category, replies.short(fields.get("reason")))

    def decide(self, ballots: tuple[Ballot, ...]) -> Verdict:
        category = str(ballots[0].verdict)
        passed = self.scale.passes(category)
        return Verdict(
            "scored",
            passed=passed,
            value=None if passed is None else float(passed),
            category=category,
            reason=ballots[0].reason,
            votes=ballots,
            margin=margin_of(ballots[0]),
        )


def classify(
    categories: Mapping[str, str],
    criteria: str | None = None,
    *,
    passes: Collection[str] = (),
    prompt: str | None = None,
) -> Method:
    """`classify`: which of these described categories fits? Those in `passes` count as a pass."""
    if taken := [name for name in categories if name in WINNERS]:
        raise SetupError(f"`{taken[0]}` names a pair's winner. Write `{taken[0].upper()}`.")
    if not set(passes) <= set(categories):
        raise SetupError(f"`passes` may name only these categories: {', '.join(categories)}.")
    described = {name: text.strip() for name, text in categories.items()}
    ours = f"Classify {THE_RESPONSE} Choose the one category that fits best."
    listed = "\n".join(f"{name}: {text}" for name, text in described.items())
    task = f"{task_of(prompt, ours, criteria)}\n\nCategories:\n{listed}"
    shape = "<one of " + ", ".join(f'"{name}"' for name in described) + ">"
    instructions = instruct(task, "category", shape, {"type": "string", "enum": list(described)})
    terms = {"method": "classify", "criteria": criteria or prompt, "passes": sorted(set(passes))}
    return Classify(terms, instructions, ("response",), Categories(described, passes))
