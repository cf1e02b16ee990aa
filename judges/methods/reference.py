"""Pass or fail, against the record's reference answer."""

from venire.judges.methods.base import THE_RESPONSE, Method
from venire.judges.methods.pointwise import PASSES, PassFail, ask_pass

SAME_ANSWER = (
    "The response gives the same answer as the reference, in any wording or format. Other names "
    "for the same thing, and added detail that does not conflict, are fine. It fails if it "
    "contradicts the reference, omits part of what was asked, or hedges between answers."
)


class AgainstReference(PassFail):
    shows_references = True


def reference(criteria: str | None = None) -> Method:
    """`reference`: does the response agree with the record's `reference`, or any of a list?"""
    question = (criteria or SAME_ANSWER).strip()
    task = (
        f"Grade {THE_RESPONSE} The assistant did not see the `reference`. Take that as correct, "
        "even over your own knowledge; where it gives several answers, any one will do. "
        f"{PASSES}\n\nCriteria: {question}"
    )
    terms = {"method": "reference", "criteria": question}
    return AgainstReference(terms, ask_pass(task), ("response", "references"))
