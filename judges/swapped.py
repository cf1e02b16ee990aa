"""The reason of a vote that saw a pair's responses swapped, made true of the pair as logged.

The judge calls whichever it saw first "A". The vote keeps its own words, since the pair that is
logged the other way round shares it.
"""

import re

_MARK = "[Shown b first"
_NAMED = re.compile(r"(?<![A-Za-z])(response[ _])([AB])(?![A-Za-z0-9])", re.IGNORECASE)
_LETTER = re.compile(r"(?<![A-Za-z0-9])[AB](?![A-Za-z0-9])")
_BY_ORDER = re.compile(r"\b(?:first|second|former|latter)\b", re.IGNORECASE)
_OTHER = {"A": "B", "B": "A"}


def in_logged_order(reason: str | None) -> str | None:
    """For the order "ba". Applying it twice changes nothing more.

    A lone letter may be an article or a quiz's answer, so such a reason only gets a note.
    """
    if not reason or reason.startswith(_MARK):
        return reason
    letters, rest = [it[2] for it in _NAMED.finditer(reason)], _NAMED.sub("", reason)
    if _LETTER.search(rest) or _BY_ORDER.search(rest) or not set(letters) <= _OTHER.keys():
        return f"{_MARK}: the judge calls b “A” and a “B”.] {reason}"
    if not letters:
        return reason
    return f"{_MARK}; letters as logged.] {_NAMED.sub(lambda it: it[1] + _OTHER[it[2]], reason)}"
