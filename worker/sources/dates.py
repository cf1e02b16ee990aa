"""Times as logs and spreadsheets spell them."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

from venire.sources.hints import map_hint
from venire.sources.items import BadInput

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_NUMBER = re.compile(r"\d{1,20}([.,]\d+)?")
_YEAR_LAST = re.compile(r"(?<![\d:./-])(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_ZONE_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC)(?=[+-]\d)")
_BLANKS = frozenset(("", "-", "null", "none", "nan", "nat", "n/a", "na"))


class AmbiguousDate(BadInput):
    """Day and month could be either way round."""


class Dates:
    """Reads the times of one file. A date such as 25/01/2026 settles the order for the rest."""

    def __init__(self, day_first: bool | None = None) -> None:
        self.day_first = day_first

    def read(self, value: Any) -> datetime | None:
        try:
            if type(value) is str:
                moment = _from_iso(value) or self._from_text(value)
            else:
                moment = _from_number(value)
            if moment is None or moment.tzinfo is UTC:
                return moment
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        except (ValueError, TypeError, ArithmeticError):
            raise BadInput(
                "its time is not a full date with a known zone; write it like "
                f"2026-01-31T09:30:00Z, or leave times out with {map_hint(ts='')}"
            ) from None

    def _from_text(self, text: str) -> datetime | None:
        text = " ".join(text.split())
        if text.lower() in _BLANKS:
            return None
        if len(text) > 80:
            raise ValueError
        if _NUMBER.fullmatch(text):
            return _from_number(int(text) if text.isdigit() else float(text.replace(",", ".")))
        text = _YEAR_LAST.sub(self._in_iso_order, text, count=1)
        return _from_iso(text) or _from_words(text)

    def _in_iso_order(self, match: re.Match[str]) -> str:
        day, month = match.group(1, 3) if self._is_day_first(match) else match.group(3, 1)
        return f"{match[4] if len(match[4]) == 4 else f'20{match[4]}'}-{month:0>2}-{day:0>2}"

    def _is_day_first(self, match: re.Match[str]) -> bool:
        left, right = int(match[1]), int(match[3])
        if left > 12 or right > 12:
            if self.day_first is None:
                self.day_first = left > 12
            return left > 12
        if self.day_first is not None:
            return self.day_first
        if match[2] == "." or left == right:  # no country writes month.day.year
            return True
        raise AmbiguousDate(
            f"the date {match[0]} could be day first or month first; "
            f"say which with {map_hint(dates='dmy')} or {map_hint(dates='mdy')}"
        )


def _from_number(number: float) -> datetime | None:
    if number == 0:
        return None
    if 20_000 < number < 80_000:
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400))
    if 19_700_101 <= number <= 21_000_101 or 19_700_101e6 <= number <= 21_000_101e6:
        return _from_words(str(number))  # 20260131, 20260131093000
    for per_second in (1, 10**3, 10**6, 10**9):
        if 10**8 <= number / per_second < 10**10:
            return _EPOCH + timedelta(microseconds=number * 10**6 // per_second)
    raise ValueError


def _from_iso(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text) if text[4:5] == "-" else None
    except ValueError:
        return None


class _NoDefault(datetime):
    """dateutil fills in a missing year, month or day from its default. This one refuses to."""

    def replace(self, **parts: Any) -> datetime:  # type: ignore[override]
        return datetime(**parts)  # noqa: DTZ001


def _from_words(text: str) -> datetime:
    from dateutil.parser import parse

    # dateutil reads GMT+2 as POSIX does, two hours behind; people and JavaScript mean ahead.
    text = _ZONE_BEFORE_OFFSET.sub("", text.partition(" (")[0])
    return parse(text, default=_NoDefault(2000, 1, 1), tzinfos=_offset)


def _offset(name: str | None, seconds: int | None) -> int | None:
    if name and seconds is None:  # CST and IST each name several zones
        raise ValueError
    return seconds
