"""The reason of a vote that saw a pair's responses swapped, made true of the pair as logged.

The judge calls whichever it saw first "A". The vote keeps its own words, since the pair that is
logged the other way round shares it.
"""

import re

_MARK = "[Shown b first"
_NAMED = re.compile(r"(?<![A-Za-z])(response[ _])([AB])(?![A-Za-z0-9])", re.IGNORECASE)
# Other ways to mean a response, which exchanging the names would leave behind.
_UNNAMED = re.compile(
    r"(?<![A-Za-z0-9])(?:[ABb]|a(?! \S))(?![A-Za-z0-9])|[^\W\x00-\x7f]"
    r"|(?i:\b(?:first|second|1st|2nd|former|latter)\b|\b(?:last|earlier|later|left) one\b"
    r"|\bresponse[ _#]*[ab12]\b|\bthan a\b)"
)
_QUOTED = re.compile(r"[\"“`].*?(?:[\"”`]|$)|(?<!\w)['‘].*?(?:['’](?!\w)|$)", re.DOTALL)
_OTHER = {"A": "B", "B": "A"}


def in_logged_order(reason: str | None) -> str | None:
    """For the order "ba". Applying it twice changes nothing more.

    A lone letter may be an article or a quiz's answer, and a quotation must stay as it was said.
    Such a reason keeps its words, and gets a note.
    """
    if not reason or reason.startswith(_MARK):
        return reason
    letters, rest = [it[2] for it in _NAMED.finditer(reason)], _NAMED.sub("", reason)
    is_quoted = any(map(_NAMED.search, _QUOTED.findall(reason)))
    if is_quoted or _UNNAMED.search(rest) or not set(letters) <= _OTHER.keys():
        return f"{_MARK}: the judge calls b “A” and a “B”.] {reason}"
    if not letters:
        return reason
    return f"{_MARK}; letters as logged.] {_NAMED.sub(lambda it: it[1] + _OTHER[it[2]], reason)}"
