"""Pass or fail, against the record's reference answer."""

from venire.judges.methods.base import THE_RESPONSE, Method
from venire.judges.methods.pointwise import pass_or_fail

SAME_ANSWER = (
    "The response gives the same answer as the reference, in any wording or format. Other names "
    "for the same thing, and added detail that does not conflict, are fine. It fails if it "
    "contradicts the reference, omits part of what was asked, or hedges between answers."
)


def reference(
    criteria: str | None = None, *, prompt: str | None = None, yes_fails: bool = False
) -> Method:
    """`reference`: does the response agree with the record's `reference`, or any of a list?"""
    opening = (
        f"Grade {THE_RESPONSE} The assistant did not see the `reference`. Take that as correct, "
        "even over your own knowledge; where it gives several answers, any one will do."
    )
    question = criteria or (None if prompt else SAME_ANSWER)
    method = pass_or_fail("reference", opening, question, prompt, yes_fails, ("response",))
    method.require(["reference"])
    return method
