"""Finds phone, card and social security numbers, and IPv4 addresses.

Logs are full of other numbers. So a number is taken if its form is that of one kind alone, or if
the words beside it name the kind.
"""

import re
from typing import NamedTuple

from venire.redaction.cues import CONTACT, REFERENCE, VERSION, Cue, cue_before, follows_own_number


class Span(NamedTuple):
    start: int
    end: int
    kind: str | None  # None: personal only if the same value is known to be from elsewhere
    value: str  # the same however it is spaced or spelled


_RUN = re.compile(r"[0-9][0-9 .()/-]{4,}[0-9]")
_OCTET = r"(?:25[0-5]|2[0-4]\d|[01]?\d?\d)"
_EXTENSION = r"(?:,?[ ]?(?:x|ext\.?[ ]?|extension[ ])\d{1,6})?"
_DIGIT = r"(?:(?:[ ./-]|[ ]?\(|\)[ .-]?)?\d)"  # with what may stand before it
# Every repeat is bounded, so the work at each position is too.
_FORM = re.compile(
    rf"""(?=[\d(+]) (?<![A-Za-z\d]) (?<!\d\.) (?:
      (?P<date> (?:19|20)\d\d [-/.] [01]?\d [-/.] [0-3]?\d
              | [0-3]?\d [-/.] [0-3]?\d [-/.] (?:19|20)\d\d | [0-3]\d\ [01]\d\ (?:19|20)\d\d
              | \d\d [-/.] [0-3]\d [-/.] \d\d \ [0-2]?\d [:.] [0-5]\d ) (?![-/.]?\d)
    | (?P<ip> {_OCTET} (?:\.{_OCTET}){{3}} ) (?![A-Za-z]|\.?\d)
    | (?<!\d-) (?:
          (?P<ssn> \d{{3}}-\d\d-\d{{4}} )
        | (?P<card> \d{{12,19}} | \d{{4}} [ .-] \d{{6}} [ .-] \d{{4,5}}
            | \d{{4}} (?:(?:[ .-]|\ -\ |\ \ )\d{{4}}){{3}} (?:[ -]\d{{3}})? )
        | (?P<american> (?:(?:\+|00)?1[ .-]?)? (?:\(\d{{3}}\)[ -]?|\d{{3}}[ .-]) \d{{3}}[ .-]\d{{4}}
            {_EXTENSION} )
        | (?P<international> (?:\+\ ?|\(\+|00(?=[1-9]\d{{0,2}}[ -])) [1-9]
            {_DIGIT}{{7,14}} {_EXTENSION} )
        | (?P<other> (?:\((?=\d{{1,5}}\)))? \d {_DIGIT}{{5,18}} {_EXTENSION} )
      ) (?![A-Za-z]|[.:-]?\d)
    )""",
    re.VERBOSE | re.ASCII,
)
_NOT_DIGITS = str.maketrans("", "", " .()/-+,extension")
_DOUBLED = str.maketrans("0123456789", "0246813579")
# The lengths and first digits of the card networks.
_NETWORK = re.compile(
    r"4(?:\d{12}|\d{15}|\d{18})|(?:5[0-8]|2[2-7]|6\d|35)\d{14}|(?:6[025]|35)\d{17}"
    r"|3[47]\d{13}|3[0689]\d{12}|(?:1800|2131)\d{11}"
    r"|(?:5018|5020|5038|5893|6304|6390|6759|676[1-3])\d{8,15}"  # Maestro
)
_COUNTRY_CODE = re.compile(
    r"[17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|\d{3}", re.ASCII
)
# With a trunk prefix, or an area code in brackets.
_NATIONAL = re.compile(
    r"(?:0[1-9]\d{0,3}[ ./-]|\(0?[1-9]\d{1,2}\) ?|\(0\d{1,4}\) ?)\d{2,8}(?:[ .-]\d{2,6}){0,3}"
    r"|1[3-9]\d[ -]\d{4}[ -]\d{4}|0[1-9]\d{8,9}"
)
_AMOUNT = re.compile(r"\+?\d+\.\d+|\+?\d{1,3}(?:[ .]\d{3})*[ .]000|(?:19|20)\d\d-(?:19|20)\d\d")
_SPACED_SSN = re.compile(r"\d{3}([ .])\d\d\1\d{4}")
_PHONE_AFTER = re.compile(
    r"[ (-]{1,3}(?:office|fax|mobile|cell|home|work|phone)(?![ /-]?\w)", re.IGNORECASE
)
_IN_A_LIST = re.compile(r"(?<=\d )|.{12} \d+ \d")
_END_OF_UUID = re.compile(r"(?<=-[0-9a-fA-F]{4}-)")


def find_numbers(text: str, spans: list[Span]) -> None:
    position = 0
    while run := _RUN.search(text, position):
        start, end = run.span()
        position = max(position, start - 2)  # for "+" and "("
        # The margin holds an extension, and what shows that the number goes on.
        while position < end and (form := _FORM.search(text, position, end + 20)):
            if form.start() >= end:
                break
            position = _take(text, form, spans)
        position = max(position, end)


def _take(text: str, form: re.Match[str], spans: list[Span]) -> int:
    """Returns where to search on."""
    (start, end), written, shape = form.span(), form[0], form.lastgroup
    if shape == "date":
        return end
    if shape == "ip":
        if _is_address(text, start, written):
            spans.append(Span(start, end, "ip", written))
        return end
    digits = written.translate(_NOT_DIGITS)
    if shape == "card":
        if len(digits) == 19 and not written.isdigit() and not passes_luhn(digits):
            end, digits = end - 4, digits[:16]  # the last three are something else
        kind = _long_number(text, start, digits, grouped=not written.isdigit())
    elif shape == "international":
        kind = None if _AMOUNT.fullmatch(written) and written[:3] != "+1." else "phone"
    else:
        kind = _short_number(text, form, digits)
    if kind != "card":
        digits = _national_part(written, digits, kind)
    spans.append(Span(start, end, kind, digits))
    if kind is None and shape != "card" and (gap := written.find(" ")) > 0:
        return form.start() + gap  # a number may follow another, as in "room 12 415-555-0132"
    return end


def passes_luhn(digits: str) -> bool:
    total = sum((digits[::-2] + digits[-2::-2].translate(_DOUBLED)).encode())
    return (total - ord("0") * len(digits)) % 10 == 0


def _is_address(text: str, start: int, written: str) -> bool:
    """Not a version, nor an address that is the same on every machine."""
    if written.startswith(("0.", "127.", "255.")) or written.endswith(".0.0"):
        return False
    cue = cue_before(text, start)
    if (cue.meaning == VERSION and not cue.distance) or text.endswith(("==", ">="), 0, start):
        return False
    is_short = len(written) == len("1.2.3.4")
    return not is_short or cue.meaning == "ip" or text.endswith(("//", "@"), 0, start)


def _long_number(text: str, start: int, digits: str, *, grouped: bool) -> str | None:
    if _END_OF_UUID.match(text, start):
        return None
    valid = passes_luhn(digits)
    is_issued = valid and _NETWORK.fullmatch(digits)
    if is_issued and (grouped or len(digits) in (15, 16)):
        return "card"
    cue = cue_before(text, start)
    if cue.meaning == "card" and (valid or (len(digits) in (15, 16) and not cue.distance)):
        return "card"
    if cue.meaning == REFERENCE and not cue.distance:
        return None
    if is_issued or (grouped and digits[0] in "3456" and not _IN_A_LIST.match(text, start)):
        return "card"
    return "phone" if len(digits) <= 15 and _names_a_phone(cue, grouped=grouped) else None


def _short_number(text: str, form: re.Match[str], digits: str) -> str | None:
    (start, end), written, shape = form.span(), form[0], form.lastgroup
    cue, length, grouped = cue_before(text, start), len(digits), not written.isdigit()
    if cue.meaning == "ssn" and length == 9:
        return "ssn"
    is_reference = cue.meaning in (REFERENCE, VERSION) and not cue.distance
    # In "confirm the order on 415-555-0132", the number is not the order's.
    is_reference = is_reference and cue.last_word not in ("at", "on", "to", "or", "and")
    if shape == "ssn" or _SPACED_SSN.fullmatch(written):
        if cue.meaning in ("phone", CONTACT):
            return "phone"
        return None if is_reference or (shape != "ssn" and _IN_A_LIST.match(text, start)) else "ssn"
    if shape == "american":
        if written[0] in "(+":
            return "phone"
        is_list = written[3:8:4] == "  " and (written[0] < "2" or _IN_A_LIST.match(text, start))
        if not (is_reference or is_list):
            return "phone"
    if cue.meaning == "card" and length >= 12 and passes_luhn(digits):
        return "card"
    if length > 17 or length < 7 or _AMOUNT.fullmatch(written):
        return None
    if _names_a_phone(cue, grouped=grouped) or _PHONE_AFTER.match(text, end):
        return "phone"
    if is_reference or text.endswith(("-", "_", "/"), 0, start):  # it is a part of some name
        return None
    if (8 if written[0] == "(" else 10) <= length <= 12 and _NATIONAL.fullmatch(written):
        return "phone"
    return "phone" if follows_own_number(text, start) else None


def _names_a_phone(cue: Cue, *, grouped: bool) -> bool:
    if cue.meaning == CONTACT:
        is_request = cue.last_word in ("at", "on", "to", "me", "us", "call", "dial", "ring")
        return cue.qualifier != REFERENCE and cue.distance <= 2 and (is_request or grouped)
    return cue.meaning == "phone" and cue.distance <= (3 if grouped else 1)


def _national_part(written: str, digits: str, kind: str | None) -> str:
    """So that +44 20 7946 0958 and 020 7946 0958 are one value."""
    if kind == "ssn":
        return digits.lstrip("0")
    if written.startswith(("+", "(+", "00")):
        digits = digits.lstrip("0")
        code = _COUNTRY_CODE.match(digits)
        digits = digits[code.end() :] if code else digits
    elif len(digits) == 11 and digits[0] == "1":
        digits = digits[1:]
    return digits.lstrip("0")
