"""The output limit that a seat's calls are sent with: room to reason, within the window."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from venire.transports import Call, CallError, CallErrorKind, Seat

_USUAL = 512  # a verdict with room to spare
_LEAST = 256
_BYTES_A_TOKEN = 4
_WINDOW = r"(?:context (?:length|size|window)|max_model_len)\D{0,20}(\d{3,})"
_NAMES_LIMIT = r"(?i)max_?(?:completion_|output_?|new_)?tokens|in the completion|output tokens"


class OutputLimit:
    def __init__(self, seat: Seat) -> None:
        self.tokens = seat.max_output_tokens
        self.ceiling = max(seat.output_ceiling, self.tokens)
        self._default = seat.max_output_tokens
        self._window = seat.context_tokens

    def apply(self, call: Call) -> Call:
        """The call as it is to be sent. One that has a limit of its own keeps it."""
        if call.output_limit or self.tokens <= _USUAL == self._default:
            return call
        tokens = self._fitted(call, self.tokens)
        return call if tokens == self._default else replace(call, output_limit=tokens)

    def doubled(self, sent: Call) -> Call | None:
        """The call with a higher limit, if the ceiling and the window leave room for one."""
        tokens = self._fitted(sent, min(2 * sent.max_output_tokens, self.ceiling))
        return replace(sent, output_limit=tokens) if tokens > sent.max_output_tokens else None

    def attempts(self, call: Call) -> Iterator[Call]:
        """The call at each limit that it could be sent with, from now on."""
        attempt: Call | None = self.apply(call)
        while attempt:
            yield attempt
            attempt = self.doubled(attempt)

    def lowered(self, sent: Call, error: CallError) -> Call | None:
        """The call with a lower limit, if that may cure the error."""
        tokens, names_limit = sent.max_output_tokens, re.search(_NAMES_LIMIT, str(error))
        if error.kind is CallErrorKind.FATAL and names_limit and tokens > self._default:
            # The limit was raised past the most that the model gives.
            self.ceiling = min(self.ceiling, max(self._default, tokens // 2))
            self.tokens = min(self.tokens, self.ceiling)
            return replace(sent, output_limit=self.ceiling)
        # Some servers count the limit against the window, whatever the reply would take.
        least = _LEAST if names_limit else _USUAL
        if error.kind is not CallErrorKind.TOO_LONG or tokens <= least:
            return None
        if stated := re.search(_WINDOW, str(error)):
            self._window = int(stated[1])
        fitted = self._fitted(sent, tokens)
        return replace(sent, output_limit=fitted if fitted < tokens else max(least, tokens // 2))

    def _fitted(self, call: Call, tokens: int) -> int:
        if self._window is None:
            return tokens
        # In steps, since each limit needs a request template of its own.
        room = (self._window - call.size() // _BYTES_A_TOKEN) // _LEAST * _LEAST
        return min(tokens, max(_USUAL, room))
