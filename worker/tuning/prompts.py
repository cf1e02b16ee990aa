"""What development rows can teach a judge: graded examples, and rewritten criteria."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from itertools import chain, zip_longest
from typing import NamedTuple

from venire.evidence.labels.gold import GoldRow
from venire.evidence.validation.measures import label_text
from venire.judges import Ballot, Method, Record, Verdict, Vote, replies
from venire.judges.methods.base import framed
from venire.judges.scales import Scale
from venire.judges.sections import truncate
from venire.outcome import Outcome
from venire.pipeline.work import size_of
from venire.tuning.candidates import Keys

EXAMPLES = 6
_LONGEST_EXAMPLE = 6000  # bytes
_FEWEST_DISPUTES, _MOST_DISPUTES, _DISPUTE_CHARS = 3, 12, 1200
_REWRITE = (
    "A model grades responses by the criteria below, and people disagreed with it on the cases "
    "that follow. The people are right. Rewrite the criteria so that the model would agree with "
    "them: keep what still holds, add general rules, and quote no case. Use at most 150 words."
)


class Row(NamedTuple):
    """A development row."""

    record: Record
    gold: GoldRow
    note: str | None  # the labeller's


def note_on(row: GoldRow) -> str | None:
    """What those who gave the row's label wrote. One who was outvoted argues for another label."""
    return " ".join(dict.fromkeys(it.note for it in row.agreeing if it.note)) or None


def pick_examples(rows: Sequence[Row], scale: Scale) -> list[int]:
    """The places of a few rows of different questions, with the labels in turn.

    They are not chosen among the disputes, where people's slips are commonest.
    """
    by_label: dict[object, list[int]] = {}
    asked = set()
    for place, (record, gold, _) in enumerate(rows):
        has_label = type(gold.label) is int or not scale.levels
        is_short = size_of(record) <= _LONGEST_EXAMPLE
        if has_label and is_short and _is_plain_text(record) and gold.question not in asked:
            asked.add(gold.question)
            by_label.setdefault(gold.label, []).append(place)
    in_turn = chain.from_iterable(zip_longest(*by_label.values()))
    return [place for place in in_turn if place is not None][:EXAMPLES]


def _is_plain_text(record: Record) -> bool:
    calls = record.tool_calls or any(turn.tool_calls or turn.name for turn in record.messages)
    return not (calls or record.steps or record.has_media or record.state is not None)


def example_keys(record: Record, label: bool | int | str, note: str | None, method: Method) -> Keys:
    """A record as an entry of `judge.examples`, with only the text that the judge is shown."""
    retrieved = record.retrieved if "context" in method.needs else None
    keys = {
        "prompt": None if record.messages else record.prompt,
        "messages": [{"role": it.role, "content": it.text} for it in record.messages] or None,
        "context": retrieved if record.context is None else record.context,
        "reference": record.reference if method.shows_references else None,
        "response": None if method.scale.is_pair else record.response,
        "response_a": record.response_a if method.scale.is_pair else None,
        "response_b": record.response_b if method.scale.is_pair else None,
        "metadata": {key: record.metadata.get(key) for key in method.metadata_keys} or None,
        "label": label if type(label) is int else label_text(label),
        "reason": note,
    }
    return {key: it for key, it in keys.items() if it is not None}


def pick_disputes(right: Sequence[bool], outcomes: Sequence[Outcome]) -> list[int]:
    """At most half of the judge's errors, so that the rest can show whether a rewrite helps."""
    wrong = [n for n, it in enumerate(outcomes) if it.status == "scored" and not right[n]]
    shown = wrong[: min(_MOST_DISPUTES, len(wrong) // 2)]
    return shown if len(shown) >= _FEWEST_DISPUTES else []


def rewrite_request(method: Method, disputes: Sequence[tuple[Row, Outcome]]) -> Record:
    """The rows' records must be redacted already, since they are cut short here."""
    cases = []
    for number, ((record, gold, note), outcome) in enumerate(disputes, 1):
        sections = truncate(method.sections(record, method.orders[0]), _DISPUTE_CHARS)
        said = label_text(method.scale.value_of(outcome))
        sections += [("the model said", f"{said}. {outcome.reason or ''}")]
        sections += [("people said", f"{label_text(gold.label)}. {note or ''}")]
        cases.append("\n".join([f"Case {number}", *(f"{name}: {it}" for name, it in sections)]))
    criteria, text = str(method.terms.get("criteria")), "\n\n".join(cases)
    name = sha256(f"{criteria}{text}".encode(errors="replace")).hexdigest()[:16]
    return Record(f"tune-{name}", prompt=criteria, response=text)


class Rewrite(Method):
    """Asks for new criteria, and gives them as the reason of a pass."""

    key = "criteria"

    def __init__(self) -> None:
        fields: Mapping[str, object] = {self.key: {"type": "string"}}
        instructions = framed(_REWRITE, '{"criteria": "<the new criteria>"}', fields, answers=4)
        super().__init__({"method": "rewrite"}, instructions, ("prompt", "response"))

    def sections(self, record: Record, order: object) -> list[tuple[str, str]]:
        return [("criteria", record.prompt or ""), ("cases", record.response or "")]

    def vote(self, fields: replies.Fields) -> Vote:
        if not isinstance(text := fields.get(self.key), str) or not text.strip():
            raise replies.UnreadableReply("has no `criteria`")
        return Vote(True, text.encode(errors="replace").decode().replace("\0", "").strip())

    def decide(self, ballots: tuple[Ballot, ...]) -> Verdict:
        return Verdict("scored", passed=True, value=1.0, reason=ballots[0].reason, votes=ballots)
