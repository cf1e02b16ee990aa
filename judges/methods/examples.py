"""Graded examples. They go into a method's instructions, which providers cache."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from venire.core import SetupError
from venire.judges.methods.base import Method
from venire.judges.record import Record
from venire.judges.scales import Value
from venire.judges.sections import fence, missing


class Example(NamedTuple):
    """A record with the verdict that it should get."""

    record: Record
    label: Value | Mapping[str, Value]  # by criterion or by claim, where a reply has several
    reason: str | None = None


def add_examples(method: Method, examples: Sequence[Example]) -> None:
    """Each is shown as a record would be, and then the reply that it should get."""
    pieces = [method.instructions.text, "Graded examples follow. Do not grade them again."]
    for number, (record, label, reason) in enumerate(examples, 1):
        try:
            if refusal := missing(record, method.needs) or method.lacks(record):
                raise SetupError(str(refusal.reason).partition(" Add it")[0])  # --map is for logs
            reply = msgspec.json.encode(method.model_reply(label, reason)).decode()
        except SetupError as error:
            raise SetupError(f"Example {number}: {error}") from None
        shown = fence(method.sections(record, method.orders[0]) + method.metadata(record))
        pieces.append(f"Example {number}:\n{shown}\nThe right reply: {reply}")
    method.instructions = replace(method.instructions, text="\n\n".join(pieces))
    method.examples = [example.record for example in examples]
