"""Finds the built-in kinds of personal data in a text, in linear time.

Each search starts from a mark that is quick to find, such as "@" or a run of digits, and looks a
bounded distance around it.
"""

import re
import string
import unicodedata
from contextlib import suppress
from ipaddress import IPv6Address

from venire.redaction.cues import REFERENCE, cue_before
from venire.redaction.numbers import Span, find_numbers

# Models write no-break spaces and hyphens into numbers, and some keyboards give wide characters.
_PLAIN = (
    dict.fromkeys("\u00a0\u2007\u2009\u202f\u3000", " ")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
    | {
        digit: str(unicodedata.digit(digit))
        for zero in (0x660, 0x6F0, 0x966)  # Arabic, Persian and Devanagari
        for digit in map(chr, range(zero, zero + 10))
    }
)
_UNUSUAL = re.compile(f"[{''.join(_PLAIN)}]")
_ESCAPE = re.compile(r"\\[nrt]")

# Maps a text to its outline, in which plain substring searches stand in for slower patterns.
_OUTLINE = bytes.maketrans(
    (string.ascii_letters + string.digits).encode(), b"a" * len(string.ascii_letters) + b"0" * 10
)
_TOKEN_CHARACTERS = (string.ascii_letters + string.digits + "_+/.-").encode()
_TOKENS = bytes(ord("a" if code in _TOKEN_CHARACTERS else " ") for code in range(256))
_SHORTEST_KEY = b"a" * 16

_LETTERS = "A-Za-z0-9À-ÖØ-öø-ɏͰ-ϿЀ-ӿ"
_LABEL = rf"[{_LETTERS}][{_LETTERS}-]{{0,62}}"
_DOT = r"(?:\.| ?[\[(]dot[\])] ?)"
_AT_DOMAIN = re.compile(
    rf"(?:@|%40|\[at\] ?|\(at\) ?)((?:{_LABEL}{_DOT}){{1,8}}(?:[A-Za-z]{{2,24}}|рф))"
)
_LOCAL_REVERSED = re.compile(rf"[{_LETTERS}._%+'-]{{0,63}}[{_LETTERS}]")
_IMAGE = re.compile(r"\dx\.(?:png|jpe?g|gif|webp|svg)")
_URL_PASSWORD = re.compile(r"://[^\s:/@]{0,64}:([^\s/@<{$*][^\s/]{0,127})@")

_COLONS = re.compile(r":[0-9A-Fa-f]{0,4}:[0-9A-Fa-f:]*(?:(?:\.[0-9]{1,3}){3})?")
_FIRST_GROUP = re.compile(r"(?<![A-Za-z0-9])[0-9A-Fa-f]{1,4}$")

_IBAN_LENGTH = {
    country: length
    for length, countries in {
        15: "NO",
        16: "BE",
        18: "DK FI FK FO GL NL SD",
        19: "MK SI",
        20: "AT BA EE KZ LT LU MN XK",
        21: "CH HR LI LV",
        22: "BG BH CR DE GB GE IE ME RS VA",
        23: "AE GI IL IQ OM SO TL",
        24: "AD CZ ES MD PK RO SA SE SK TN VG",
        25: "LY PT ST",
        26: "IS TR",
        27: "BI DJ FR GR IT MC MR SM",
        28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
        29: "BR EG PS QA UA",
        30: "JO KW MU YE",
        31: "MT SC",
        32: "LC",
        33: "RU",
    }.items()
    for country in countries.split()
}
_IBAN_START = re.compile(rb"aa ?00")
_IBAN_BY_LENGTH = r"(?<![A-Za-z0-9])(?:[A-Za-z0-9][ -]?){%d}[A-Za-z0-9](?![A-Za-z0-9])"
_ANY_IBAN = re.compile(r"(?<![A-Za-z0-9])[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?\d{1,3})?\b")

_KNOWN_KEY = re.compile(
    r"""(?<![A-Za-z0-9]) (?:
      sk-(?:proj|ant|or|svcacct|admin|lf)-[\w-]{12,} | sk-(?=[\w-]{0,40}[A-Z\d])[\w-]{16,}
    | [sr]k_(?:live|test)_\w{12,} | whsec_\w{20,} | sk_[A-Za-z\d]{32,}
    | (?:AKIA|ASIA)[A-Z\d]{16} | ABSK[\w+/]{40,} | AIza[\w-]{30,} | ya29\.[\w.-]{20,}
    | GOCSPX-[\w-]{20,} | gh[opsur]_[A-Za-z\d]{20,} | github_pat_\w{20,} | glpat-[\w-]{16,}
    | xox[abeprs]-[\w-]{10,} | xapp-\d-[\w-]{10,} | (?<=hooks\.slack\.com/services/)[\w/]{20,}
    | (?:hf|gsk|r8|npm|shpat|dop_v1|lsv2_pt|lsv2_sk)_[A-Za-z\d]{24,}\w*
    | (?:xai|pplx|tvly)-[A-Za-z\d]{24,} | (?:nvapi-|pcsk_|pypi-AgE)[\w-]{30,} | dapi[a-f\d]{32}
    | SG\.[\w-]{16,64}\.[\w-]{16,} | (?<![_-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*
    )""",
    re.VERBOSE | re.ASCII,
)
# A stretch that no word or name has: a digit among letters, or capitals scattered in lower case.
_RANDOM = re.compile(r"[0-9][A-Za-z]{1,16}[0-9]|(?:[a-z][A-Z]{1,8}[a-z]?){3}|[A-Za-z][0-9]{6}")
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(?:[A-Za-z0-9+/=\s\\:,]|-(?!-))*"
    r"(?:-----END [A-Z ]{0,40}-----)?"
)


def detect(text: str) -> list[Span]:
    """In no order, and they may overlap."""
    if not text.isascii():
        text = _UNUSUAL.sub(lambda match: _PLAIN[match[0]], text)
    if "\\" in text:
        text = _ESCAPE.sub(" \n", text)  # or the "n" of JSON's line break would join the next word
    spans: list[Span] = []
    data = text.encode("ascii", "replace")  # a byte for each character, so positions agree
    outline = data.translate(_OUTLINE)
    if b"00" in outline or b"0.0.0" in outline:
        find_numbers(text, spans)
        if b"aa00" in outline or "IBAN" in text:
            _find_ibans(text, outline, spans)
    if "@" in text or "%40" in text or "[at]" in text or "(at)" in text:
        _find_emails(text, spans)
    if ":" in text:
        if "::" in text or text.count(":") >= 7:
            _find_ipv6(text, spans)
        if "://" in text and "@" in text:
            spans += [Span(*it.span(1), "api_key", it[1]) for it in _URL_PASSWORD.finditer(text)]
    if _SHORTEST_KEY in (tokens := data.translate(_TOKENS)):
        _find_keys(text, tokens, spans)
    if "PRIVATE KEY" in text:
        spans += [Span(*it.span(), "api_key", it[0]) for it in _PRIVATE_KEY.finditer(text)]
    return spans


def _find_emails(text: str, spans: list[Span]) -> None:
    for match in _AT_DOMAIN.finditer(text):
        at, domain = match.start(), match[1].lower()
        if match[0][0] in "[(" and text[at - 1 : at] == " ":
            at -= 1
        local = _LOCAL_REVERSED.match(text[max(0, at - 64) : at][::-1])
        name = local[0][::-1] if local else ""
        if name not in ("", "git") and not _IMAGE.fullmatch(domain):  # git@github.com, a@2x.png
            spans.append(Span(at - len(name), match.end(), "email", f"{name.lower()}@{domain}"))


def _find_ipv6(text: str, spans: list[Span]) -> None:
    for match in _COLONS.finditer(text):
        start, end = match.span()
        if end - start > 45 or (text[end : end + 1].isalnum() and text[end].isascii()):
            continue
        if first := _FIRST_GROUP.search(text, max(0, start - 4), start):
            start = first.start()
        elif text[start + 1] != ":":
            start += 1  # the colon ends a label, as in "ip:2001:db8::1"
        if text[end - 1] == ":" and text[end - 2] != ":":
            end -= 1
        with suppress(ValueError):
            address = IPv6Address(text[start:end])
            # Global, local and link-local ones. Code such as `a[1::2]` is in none of those ranges.
            first_group = int(address) >> 112
            is_assigned = first_group >> 12 == 2 or first_group >= 0xFC00
            is_slice = text[start - 1 : start] == "[" and end - start < 9
            # Eight groups, and longer than the pairs of digits in a hardware address.
            is_spelled_out = text.count(":", start, end) == 7 and end - start > 23
            if (is_assigned and not is_slice) or is_spelled_out:
                spans.append(Span(start, end, "ip", address.compressed))


def _find_ibans(text: str, outline: bytes, spans: list[Span]) -> None:
    for mark in _IBAN_START.finditer(outline):
        start = mark.start()
        length = _IBAN_LENGTH.get(text[start : start + 2].upper())
        if length and (match := re.compile(_IBAN_BY_LENGTH % (length - 1)).match(text, start)):
            iban = match[0].replace(" ", "").replace("-", "")
            # A mistyped one gives the account away too.
            if (iban.isupper() and _has_account(iban)) or _passes_mod_97(iban):
                spans.append(Span(start, match.end(), "iban", iban.upper()))
                continue
        if match := _ANY_IBAN.match(text, start):
            iban = match[0].replace(" ", "")
            is_valid = len(iban) >= 18 and _passes_mod_97(iban)
            if is_valid or cue_before(text, start).meaning == "iban":
                spans.append(Span(start, match.end(), "iban", iban))


def _has_account(iban: str) -> bool:
    return sum(map(str.isalpha, iban)) <= 7


def _passes_mod_97(iban: str) -> bool:
    return int("".join([str(int(it, 36)) for it in iban[4:] + iban[:4]])) % 97 == 1


def _find_keys(text: str, tokens: bytes, spans: list[Span]) -> None:
    end = 0
    while (start := tokens.find(_SHORTEST_KEY, end)) >= 0:
        end = tokens.find(b" ", start)
        end = len(tokens) if end < 0 else end
        token = text[start:end].rstrip(".")
        if token.isalpha() and token[1:].islower():
            continue
        if known := list(_KNOWN_KEY.finditer(text, start, start + len(token))):
            spans += [Span(*it.span(), "api_key", it[0]) for it in known]
        elif _RANDOM.search(token):
            cue = cue_before(text, start)
            is_key = cue.meaning == "api_key" and not cue.distance and cue.qualifier != REFERENCE
            spans.append(Span(start, start + len(token), "api_key" if is_key else None, token))
