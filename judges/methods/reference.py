"""Pass or fail, against the record's reference answer."""

from venire.judges.methods.base import Method, Order, wording
from venire.judges.methods.pointwise import PassFail, ask_pass
from venire.judges.record import Record
from venire.judges.sections import Section, answer, conversation, references

SAME_ANSWER = (
    "The response gives the same answer as the reference, in any wording or format. Other names "
    "for the same thing, and added detail that does not conflict, are fine. It fails if it "
    "contradicts the reference, omits part of what was asked, or hedges between answers."
)


class AgainstReference(PassFail):
    def sections(self, record: Record, order: Order) -> list[Section]:
        accepted = [("reference", text) for text in references(record)]
        return conversation(record) + accepted + answer(record)


def reference(criteria: str | None = None) -> Method:
    """`reference`: does the response agree with the record's `reference`, or any of a list?"""
    question = wording(criteria, SAME_ANSWER)
    task = (
        "Grade an AI assistant's response against a reference. Take the reference as correct, "
        "even over your own knowledge; where there are several, any one will do. The response "
        f"passes if it meets the criteria.\n\nCriteria: {question}"
    )
    terms = {"method": "reference", "criteria": question}
    return AgainstReference(terms, ask_pass(task), ("response", "reference"))
