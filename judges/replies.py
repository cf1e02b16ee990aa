"""Reading a judge's reply: forgive harmless damage, and never guess."""

import json
import math
import re
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import msgspec

from venire.judges.protocol import Vote
from venire.transports import Call, Reply

Fields = dict[str, Any]

REASON_CHARS = 500
_EXCERPT_CHARS = 120
_VERDICT_KEYS = ("pass", "score", "winner")
_NESTED_KEYS = ("pass", "answer", "supported")  # of a criterion or a claim

_decode = msgspec.json.Decoder(Fields).decode
# The markup of reasoning, as the model families write it.
_TAG = r"(?:\w+:)?(?:think(?:ing)?|thoughts?|reasoning|reflection|analysis|scratchpad)"
_OPENS = (
    rf"<{_TAG}>|\[think(?:ing)?\]|◁think▷|<\|(?:think|begin_of_thought|start_thinking)\|>"
    r"|<\|channel\|?>\s*(?:analysis|commentary|thought)|<unused94>|\A(?-i:analysis[A-Z])"
    r"|\Ahere is my thought process:|\Ahere are my reasoning steps:"
)
_CLOSES = (
    rf"</{_TAG}>|\[/think(?:ing)?\]|◁/think▷|<\|(?:/think|end_of_thought|end_thinking)\|>"
    r"|<\|channel\|>\s*final|<channel\|>|<unused95>|assistantfinal"
    r"|here is my response:|\[begin final response\]|\.\.\.done thinking\."
)
_THINKING_OR_OBJECT = re.compile(rf"""(?P<opens>{_OPENS})|{_CLOSES}|\{{\s*["']""", re.IGNORECASE)
_THINKING = re.compile(f"{_OPENS}|{_CLOSES}", re.IGNORECASE)
_THINKING_ENDS = re.compile(_CLOSES, re.IGNORECASE)
_NUMBER = re.compile(r"-?[0-9]{1,9}(\.[0-9]+)?")
_ESCAPE = re.compile(r"""(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|\\""")
_LAST_COMMA = re.compile(r""",(?=\s*\})""")


class UnreadableReply(Exception):
    """Completes the sentence "The reply ..."."""


def read(
    reply: Reply, key: str | None, to_vote: Callable[[Fields], Vote], material: str = ""
) -> Vote:
    """The vote that `key` holds in a reply, or with None, that its nested objects hold.

    `to_vote` may raise `UnreadableReply`.
    """
    if reply.stop != "done":
        return _stopped(reply)
    if reply.detail and not reply.text:
        cure = "Try `options: {response_format: null}`, or turn the model's reasoning off."
        return _no_vote("unreadable_reply", f"The reply holds {reply.detail}. {cure}", reply)
    try:
        clean = _clean_object(reply.text, key) if key else None
        vote = to_vote(clean or _damaged_object(reply.text, material, key))
    except UnreadableReply as problem:
        return _no_vote("unreadable_reply", f"The reply {problem}.", reply)
    if reply.logprobs and key:
        return msgspec.structs.replace(vote, confidence=_confidence(reply, key))
    return vote


def ran_out_reasoning(reply: Reply, call: Call) -> bool:
    """Whether reasoning, hidden or marked up, took the room that the answer needed."""
    if reply.stop != "truncated":
        return False
    if reply.usage and 2 * reply.usage.output_tokens < call.max_output_tokens:
        return False  # something other than the limit cut it off
    is_hidden = len(reply.text) < 2 * call.max_output_tokens  # text has about 4 a token
    return is_hidden or bool(_THINKING.search(reply.text))


def short(reason: object) -> str | None:
    """A reason that any store can hold: bounded, valid Unicode, and with no NUL."""
    if not isinstance(reason, str):
        return None
    if len(reason) > REASON_CHARS:
        reason = reason[: REASON_CHARS - 1] + "…"
    if not reason.isascii():
        reason = reason.encode(errors="replace").decode()
    return reason.replace("\0", "").strip() or None


def as_bool(value: object) -> bool | None:
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.strip().lower())
    return value if isinstance(value, bool) else None


def as_number(value: object) -> float | None:
    if isinstance(value, str):
        return float(value) if _NUMBER.fullmatch(value.strip()) else None
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def as_object(value: object) -> Fields:
    """The fields of a nested object, or none if it is something else."""
    return _fields(value, _NESTED_KEYS) if isinstance(value, _Pairs) else {}


def contradicts(fields: Fields, passed: bool) -> bool:
    """Whether a reply that gave a score also gave the opposite pass flag."""
    return as_bool(fields.get("pass")) is (not passed)


def _stopped(reply: Reply) -> Vote:
    if reply.stop == "truncated":
        problem = "The reply was cut off at the output limit: raise `max_output_tokens`."
        if not reply.text.strip():
            problem += " Hidden reasoning may have used it all."
        return _no_vote("truncated", problem, reply)
    detail = f" ({reply.detail[:_EXCERPT_CHARS]})" if reply.detail else ""
    if reply.stop == "refused":
        return _no_vote("provider_refusal", f"The model refused to judge{detail}.", reply)
    return _no_vote("provider_error", f"The reply stopped for an unknown reason{detail}.", reply)


def _no_vote(cause: str, problem: str, reply: Reply) -> Vote:
    start = reply.text.strip()[:_EXCERPT_CHARS]
    shown = f"It begins: {start}" if start else "It is empty."
    return Vote(cause=cause, reason=short(f"{problem} {shown}"))


def _clean_object(text: str, key: str) -> Fields | None:
    """The usual reply: the verdict and any reason, with no room for either to be repeated."""
    if text.count(f'"{key}"') != 1 or "\\u00" in text:
        return None
    try:
        fields = _decode(text)
    except (ValueError, RecursionError):
        return None
    return fields if key in fields and len(fields) == 1 + ("reason" in fields) else None


class _Pairs(list[tuple[str, Any]]):
    """An object with its repeated keys kept."""


_lenient = json.JSONDecoder(strict=False, object_pairs_hook=_Pairs)


def _damaged_object(text: str, material: str, key: str | None) -> Fields:
    pairs = _own_pairs(_repaired(text).strip(), material)
    if not pairs:
        raise UnreadableReply("holds no JSON object with a verdict")
    return _fields(pairs, (key, *_VERDICT_KEYS) if key else None)


def _fields(pairs: list[tuple[str, Any]], deciding: tuple[str, ...] | None) -> Fields:
    """Each `deciding` key may have one value. With None, each member holds verdicts of its own."""
    fields: Fields = {}
    for written, value in pairs:
        key = written.strip().lower()
        if deciding is None:
            if key in fields and _verdicts_in(fields[key]) != _verdicts_in(value):
                value = None  # only this part has no verdict
        elif key in fields and key in deciding and _plain(fields[key]) != _plain(value):
            raise UnreadableReply(f"gives `{key}` twice, with different values")
        fields[key] = value
    return fields


def _repaired(text: str) -> str:
    """Small models write LaTeX's backslashes bare, and leave a comma before the brace."""
    return _LAST_COMMA.sub("", _ESCAPE.sub(lambda found: found[1] or "\\\\", text))


def _without_spaces(text: str) -> str:
    return "".join(text.split())


def _plain(value: object) -> str | None:
    return None if isinstance(value, list) else str(value).strip().lower()


def _verdicts_in(value: object) -> object:
    if isinstance(value, _Pairs):
        return {key: _plain(it) for key, it in value if key.strip().lower() in _NESTED_KEYS}
    return [_verdicts_in(it) for it in value] if isinstance(value, list) else None


def _own_pairs(text: str, material: str) -> list[tuple[str, Any]]:
    """The members of every object that is neither thinking nor quoted from the material."""
    quotable = _without_spaces(_repaired(material)) if "{" in material else ""
    pairs: list[tuple[str, Any]] = []
    at = 0
    while found := _THINKING_OR_OBJECT.search(text, at):
        if found[0].startswith("{"):
            try:
                more, at = _lenient.raw_decode(text, found.start())
                written = text[found.start() : at]
                if written == text or _without_spaces(written) not in quotable:
                    pairs += more
                continue
            except (ValueError, RecursionError):
                pass  # what lies within broken JSON may be a quotation, so none of it counts
        end = _THINKING_ENDS.search(text, found.start())
        if end is None:
            raise UnreadableReply(
                "holds broken JSON" if "{" in found[0] else "never ends its thinking"
            )
        if not found["opens"]:  # some chat templates open the block themselves
            pairs.clear()
        at = end.end()
    return pairs


def _confidence(reply: Reply, key: str) -> float | None:
    """The probability of the token with which the verdict begins."""
    place = _verdict_token(reply, key)
    if place is None or math.isnan(logprob := reply.logprobs[place][1]):
        return None
    return math.exp(min(logprob, 0.0))


def confidence_between_booleans(reply: Reply, key: str) -> float | None:
    """The written boolean's share of the two, however each is spaced or capitalised."""
    place = _verdict_token(reply, key)
    if place is None or not reply.alternatives:
        return None
    chances = {True: 0.0, False: 0.0}
    for token, logprob in reply.alternatives[place]:
        if (value := as_bool(token)) is not None:
            chances[value] += math.exp(min(logprob, 0.0))
    written = as_bool(reply.logprobs[place][0])
    if written is None or not all(it > 0 for it in chances.values()):
        return None
    return chances[written] / sum(chances.values())


def _verdict_token(reply: Reply, key: str) -> int | None:
    text = "".join(token for token, _ in reply.logprobs)
    starts = [found.end() for found in re.finditer(rf'"{key}"\s*:\s*"?', text)]
    ends = accumulate(len(token) for token, _ in reply.logprobs)
    return next((n for n, end in enumerate(ends) if starts and end > starts[-1]), None)
