"""Writes outcomes as JSON Lines or CSV."""

import csv
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TextIO

import msgspec
from msgspec.structs import replace

from venire.outcome import Outcome

_FORMULA_STARTS = ("=", "+", "-", "@")
_encode = msgspec.json.Encoder().encode


class Sheet(NamedTuple):
    header: Sequence[str]
    rows: Iterable[Iterable[object]]


def without_reasons(outcome: Outcome) -> Outcome:
    """Venire wrote a refusal's reason itself, so that one quotes nothing and stays."""
    votes = tuple(replace(ballot, reason=None) for ballot in outcome.votes)
    reason = outcome.reason if outcome.status == "refused" else None
    return replace(outcome, reason=reason, votes=votes)


def write_jsonl(outcomes: Iterable[Outcome], stream: TextIO) -> None:
    for outcome in outcomes:
        stream.write(_encode(outcome).decode() + "\n")


def as_sheet(outcomes: Iterable[Outcome]) -> Sheet:
    rows = (msgspec.to_builtins(outcome).values() for outcome in outcomes)
    return Sheet(Outcome.__struct_encode_fields__, rows)


def write_sheet(header: Sequence[str], rows: Iterable[Iterable[object]], stream: TextIO) -> None:
    """CSV for a spreadsheet. The byte order mark makes Excel read it as UTF-8."""
    stream.write("\ufeff")
    writer = csv.writer(stream)
    writer.writerow(header)
    writer.writerows([_cell(value) for value in row] for row in rows)


def unescaped(cell: str) -> str:
    """A cell without the quote that `write_sheet` puts before a formula."""
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell


def _is_formula(text: str) -> bool:
    return text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r"))


def _cell(value: object) -> str:
    if isinstance(value, str):
        return f"'{value}" if _is_formula(value) else value
    return "" if value is None else _encode(value).decode()
