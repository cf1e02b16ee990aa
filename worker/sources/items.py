"""What a reader yields."""

import msgspec

from venire.core import VenireError
from venire.judges import Record


class Unreadable(msgspec.Struct, frozen=True, omit_defaults=True):
    place: str  # such as "log.jsonl:37"
    why: str  # names the cause and the cure, and quotes no body
    parts: tuple[Record, ...] = ()  # stand for it in the traces and sessions that it names


class CutOff(Unreadable, frozen=True):
    """The rest of a file cannot be read, so an unknown number of records is lost."""


def damaged(name: str) -> CutOff:
    why = "the file is cut off or damaged from here on; copy, download or write it again"
    return CutOff(f"{name}:end", why)


class Skipped(msgspec.Struct, frozen=True, omit_defaults=True):
    why: str  # a short stable code
    parts: tuple[Record, ...] = ()  # as in `Unreadable`


CALL_FAILED = "The model call failed."  # where the log does not say how

JUDGE_CALL = Skipped("judge_call")
FAILED_CALL = Skipped("failed_call")
NO_CONTENT = Skipped("no_content")
NOT_A_CHAT = Skipped("not_a_chat")

Item = Record | Unreadable | Skipped

# A place and the JSON value or table row found there.
Parsed = tuple[str, object] | Unreadable


class Cells(dict[str, str]):
    """A table's row, in which lists and missing values are spelled as text."""


class BadInput(VenireError):
    """One record cannot be read. The message becomes an `Unreadable.why`."""


class TooLarge(BadInput):
    """Past the limit on size or nesting."""


class EndsEarly(BadInput):
    """The export says that an unknown number of its records is missing."""


class UnknownSchema(BadInput):
    """The record parses, but which key holds what is not clear."""
