"""Error responses. Gateways pass on each other's shapes, so one reader serves every provider."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

import msgspec

from venire.transports.types import CallError, CallErrorKind, Unavailable

_MOST_READ = 8192

_NO_CREDIT = (
    r"insufficient_quota|credit_balance|credit balance|spend_limit|billing_not_active"
    r"|budget_exceeded|budget has been exceeded|specified (\w+ )?api usage limits"
    r"|quotaid\W+[\w-]*perday|credits are depleted|spend(ing)? cap"
)
_BAD_KEY = r"api_key_invalid|invalid_api_key|api key (not valid|expired)|incorrect api key"
_TOO_LONG = (
    r"context[_ ](length|size|window|limit)|maximum context|(prompt|input) is too long"
    r"|request[_ ]too[_ ]large|exceeds the maximum number of tokens|maximum model length"
    r"|string_above_max_length|maximum prompt length|input is too large|max_model_len"
    r"|`inputs` tokens \+ `max_new_tokens`"
)
_CUT_OFF = r"could not finish the message because"
_FILTERED = r"content_filter|content_?policy|invalid_prompt|was flagged|content filtering"
_BAD_SETTING = (
    r"model_not_found|invalid[_ ]model|unknown[_ ]model|not a valid model"
    r"|\bmodel\b.{0,80}(not found|not exist|retired|deprecated|decommissioned)"
    r"|(unsupported|unknown|unrecognized)[_ ](parameter|value|field|name|request argument)"
    r"|extra inputs are not permitted|max_(completion_|output_)?tokens|failed_precondition"
    r"|anthropic-version|anthropic-workspace-id"
)
CHECK_THE_KEY = "Check the key in the variable that `api_key_env` names."
_CURES = {
    401: CHECK_THE_KEY,
    404: "Check `model` and the endpoint.",
    405: "Check the endpoint.",
    407: "Check the proxy's user name and password.",
}


class ErrorBody(NamedTuple):
    words: str  # what the provider says to a person
    everything: str  # with its codes, in lower case
    is_error: bool = False
    status: int | None = None  # where the body states one
    shows_work: bool = False  # it has usage or choices, so the call may have been billed

    def names_any(self, names: Iterable[str]) -> bool:
        """Whether it names one of these fields, as top_p, topP or "top p"."""
        for name in names:
            words = map(re.escape, re.split(r"_|(?<=[a-z])(?=[A-Z])", name))
            if re.search(rf"\b{'[_ ]?'.join(words).lower()}\b", self.everything):
                return True
        return False


def read_error_body(body: bytes) -> ErrorBody:
    try:
        return _read(msgspec.json.decode(body))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        text = body[:_MOST_READ].decode(errors="replace")
        page = re.search(r"<title>([^<]*)", text, re.IGNORECASE)
        words = page[1] if page else text
        return ErrorBody(words, words.lower())


def error_from_response(
    status: int, headers: Mapping[str, str], body: bytes, now: float, options: Iterable[str]
) -> CallError:
    parsed = read_error_body(body)
    wait = _retry_after(headers, parsed, now)
    kind = _kind(status, parsed, wait, options)
    advice = headers.get("x-should-retry")
    if advice == "true" and kind is CallErrorKind.REJECTED:
        kind = CallErrorKind.TRANSIENT
    elif advice == "false" and kind in (CallErrorKind.TRANSIENT, CallErrorKind.RATE_LIMITED):
        kind = CallErrorKind.FATAL if status == 429 else CallErrorKind.REJECTED
    if 300 <= status < 400:
        return CallError(kind, f"HTTP {status}: redirects are not followed. Give the final URL.")
    message = f"HTTP {status}: {parsed.words.strip() or 'no reason given.'}"
    if status in _CURES:
        message = f"{message.removesuffix('.')}. {_CURES[status]}"
    if "anthropic-workspace-id" in parsed.everything:
        message = f"{message.removesuffix('.')}. Give the seat a `workspace_id`."
    down = kind is CallErrorKind.TRANSIENT and status in (502, 503, 529)
    # A gateway that gives up waiting cannot speak for the provider behind it.
    billed = status in (504, 524)
    return (Unavailable if down else CallError)(
        kind, message, maybe_billed=billed, retry_after=wait
    )


def _kind(
    status: int, parsed: ErrorBody, wait: float | None, options: Iterable[str]
) -> CallErrorKind:
    def says(pattern: str) -> bool:
        return re.search(pattern, parsed.everything) is not None

    if status < 500 and says(f"{_NO_CREDIT}|{_BAD_KEY}"):
        return CallErrorKind.FATAL
    if status == 429:
        # One request above the whole limit for a minute would be refused for ever.
        return CallErrorKind.TOO_LONG if says("request too large") else CallErrorKind.RATE_LIMITED
    if status == 402 and wait is not None:
        return CallErrorKind.RATE_LIMITED
    if status == 400 and says(_CUT_OFF):
        return CallErrorKind.TRUNCATED
    if status == 413 or says(_TOO_LONG):
        return CallErrorKind.TOO_LONG
    if status < 500 and says(_FILTERED):
        return CallErrorKind.REFUSED
    if status in (200, 408, 409) or (status >= 500 and status != 501):
        return CallErrorKind.TRANSIENT
    if status in (400, 422) and not says(_BAD_SETTING) and not parsed.names_any(options):
        return CallErrorKind.REJECTED
    return CallErrorKind.FATAL


def _read(document: Any) -> ErrorBody:
    top = document[0] if isinstance(document, list) else document
    choices = top.get("choices") or [{}]
    error = top.get("error") or choices[0].get("error")
    is_error = bool(error) or top.get("object") == "error"
    fields = error if isinstance(error, dict) else top
    words = _words(fields.get("message") or fields.get("detail") or error or "")
    if isinstance(routed := fields.get("metadata"), dict) and routed.get("raw"):
        words += f" {routed['raw']}"
    codes = [fields.get(name) for name in ("type", "code", "param", "status", "details")]
    words = words[:_MOST_READ]
    everything = f"{words} {[code for code in codes if code]}"[: 2 * _MOST_READ].lower()
    code = fields.get("code")
    status = code if isinstance(code, int) and 400 <= code < 600 else None
    shows_work = bool(top.get("usage") or top.get("choices"))
    return ErrorBody(words or str(code or ""), everything, is_error, status, shows_work)


def _words(message: Any) -> str:
    """Validation errors also echo their input, which may be the judged text: leave that out."""
    if isinstance(message, list):
        return "; ".join(map(_words, message))
    if isinstance(message, dict) and "msg" in message:
        return f"{'.'.join(map(str, message.get('loc', ())))}: {message['msg']}"
    if isinstance(message, dict):
        return _words(message.get("detail") or message.get("message") or message.get("error") or "")
    return str(message)


def _retry_after(headers: Mapping[str, str], parsed: ErrorBody, now: float) -> float | None:
    in_body = re.search(r"retrydelay\W+([\d.]+)s", parsed.everything)
    hints = (
        (headers.get("retry-after-ms", ""), 1000),
        (headers.get("retry-after", ""), 1),
        (in_body[1] if in_body else "", 1),
    )
    for hint, per_second in hints:
        with suppress(ValueError):
            if 0 <= float(hint) < math.inf:
                return float(hint) / per_second
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(0.0, mktime_tz(date) - now)
    return None
