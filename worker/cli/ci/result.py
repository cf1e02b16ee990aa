"""A command's result, as both formats show it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from venire.evidence.gate import CANNOT_TELL, CAPPED, INTERRUPTED, TOO_LOW, Gate

_VERDICTS = {
    0: "passed",
    TOO_LOW: "failed",
    CANNOT_TELL: "cannot tell",
    CAPPED: "stopped by a cap",
    INTERRUPTED: "interrupted",
}
# All that XML 1.0 forbids, and the other control characters but for tabs and line ends.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class Quote(NamedTuple):
    """A row that failed, or got worse."""

    id: str
    reason: str | None
    texts: dict[str, str]  # by label, such as "Prompt"

    @property
    def body(self) -> str:
        parts = {"Reason": self.reason} | self.texts
        return "\n\n".join(f"{label}: {text}" for label, text in parts.items() if text is not None)


class Section(NamedTuple):
    """One evaluator's part."""

    evaluator: str
    figures: dict[str, str]  # by column
    total: int  # of its fails or regressions
    quotes: Sequence[Quote]  # the first of those


class Result(NamedTuple):
    command: str
    gate: Gate
    sections: Sequence[Section] = ()
    notes: Sequence[str] = ()

    @property
    def quoted(self) -> str:
        return "regressions" if self.command == "compare" else "fails"


def verdict(gate: Gate) -> str:
    return _VERDICTS.get(gate.status, "no reliable result")


def visible(text: str) -> str:
    """With an escape such as \\x1b for each character that a file cannot hold."""
    return _UNPRINTABLE.sub(lambda it: ascii(it[0])[1:-1], text)


def shortened(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[:most]}… ({len(text) - most:,} more characters)"
