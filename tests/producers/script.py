"""The conversations that every producer plays. A conversation's name is sent as the model's."""

from dataclasses import dataclass

SYSTEM = "You answer for a shop."
TOOL = {
    "name": "stock",
    "description": "Count an item.",
    "parameters": {"type": "object", "properties": {"item": {"type": "string"}}},
}
ARGUMENTS = {"item": "kettle"}
RESULT = "7 on the shelf"
LENGTH_LIMIT = 1500  # for OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT
FILLER = " And so on." * 200


@dataclass(frozen=True)
class Conversation:
    api: str  # chat or responses
    kind: str

    @property
    def name(self):
        return f"{self.api}-{self.kind}"

    @property
    def streamed(self):
        return self.kind in ("streamed", "streamed-tools", "streamed-big-answer", "broken-stream")

    @property
    def has_tools(self):
        return self.kind in ("tools", "streamed-tools")

    @property
    def fails(self):
        return self.kind in ("failing", "broken-stream")

    @property
    def history(self):
        turns = range(30 if self.kind == "long" else 0)
        pairs = [(("user", f"Question {n}?"), ("assistant", f"Answer {n}.")) for n in turns]
        return [turn for pair in pairs for turn in pair]

    @property
    def question(self):
        filler = FILLER if self.kind == "big-question" else ""
        return f'Is the "{self.name}" kettle in stock?{filler}\nDanke schön.'

    @property
    def answer(self):
        filler = FILLER if self.kind.endswith("big-answer") else ""
        return f'Yes, the "{self.name}" kettle is.{filler}\nIt costs 20 €.'

    @property
    def messages(self):
        turns = [("system", SYSTEM), *self.history, ("user", self.question)]
        return [{"role": role, "content": text} for role, text in turns]


# A `chained` conversation asks this next, and names what went before by `previous_response_id`.
FOLLOW_UP, FOLLOW_UP_ANSWER = "And in red?", "Not in red."

_BOTH = (
    *("plain", "long", "streamed", "tools", "streamed-tools", "failing", "broken-stream"),
    *("big-question", "big-answer", "streamed-big-answer"),
)
CONVERSATIONS = {
    it.name: it
    for api, own in (("chat", "choices"), ("responses", "chained"))
    for it in (Conversation(api, kind) for kind in (*_BOTH, own))
}
