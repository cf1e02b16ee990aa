"""Tells from a reply's token count that the server dropped part of the prompt.

Ollama does so with no error. It keeps half of its window; older versions keep a full one.
"""

import re

from venire.transports import Call, Seat
from venire.transports.providers import infer_provider

CHARS_PER_TOKEN = 5  # more than real text averages
_SMALLEST_KEPT = 500
_KEPT_BEYOND_HALF = range(-1, 6)  # it also keeps the first few tokens

# Tokenizers split at least this finely: words, short numbers, punctuation, and CJK in pairs.
_PIECE = re.compile(r"[\u2e80-\ud7ff]{1,2}|[^\W\d_\u2e80-\ud7ff]+|\d{1,3}|[^\w\s]+(?![^\W\d])")
# And seldom more finely than this. The letters of a very long word go in pairs.
_SMALL_PIECE = re.compile(r"(?<=[a-z]{9})[a-z]{1,2}|[A-Za-z][a-z]{0,3}|[\u0370-\u06ff]{1,2}|\S")


def was_cut(call: Call, counted: int) -> bool:
    """Whether `counted` input tokens are too few for the call, or just what a cut would leave."""
    seat = call.seat
    if counted < _SMALLEST_KEPT or not _may_cut(seat):
        return False
    if seat.context_tokens and counted >= seat.context_tokens - 1:
        return True
    prompt = f"{call.instructions.text}\n{call.text}"
    size = len(prompt.encode(errors="replace"))
    if size > counted * CHARS_PER_TOKEN and len(_PIECE.findall(prompt)) > counted * 1.1:
        return True
    if infer_provider(seat.underlying_model, None) in ("anthropic", "openai", "gemini"):
        return False  # a closed model, which Ollama cannot run
    is_half = any(_is_window(2 * (counted - more), seat) for more in _KEPT_BEYOND_HALF)
    is_full = not seat.context_tokens and (
        _is_window(counted, seat) or _is_window(counted + 1, seat)
    )
    if not (is_half or is_full):
        return False
    # A whole prompt can have such a count by chance, so it must also be long enough to be cut.
    most = max(size / 4, len(_SMALL_PIECE.findall(prompt)))
    return most > counted * (1.05 if is_full else 1.7)


def _may_cut(seat: Seat) -> bool:
    if seat.provider == "anthropic":  # local servers speak this format too
        return "claude" not in seat.underlying_model
    return seat.provider in ("openai-compatible", "openai")


def _is_window(tokens: int, seat: Seat) -> bool:
    """`context_tokens` may be the model's window and not the server's, so usual sizes count too."""
    is_usual = tokens == 1024 or tokens % 2048 == 0 or tokens % 2000 == 0
    return is_usual or tokens // 2 == (seat.context_tokens or 0) // 2
