"""What can go wrong with one attempt at a call to a provider."""

from enum import Enum, auto

from venire.core import VenireError


class CallErrorKind(Enum):
    RATE_LIMITED = auto()  # wait and try again; uses up no retries
    TRANSIENT = auto()  # 5xx, a broken connection, a garbled body
    TIMEOUT = auto()
    SCHEMA_REJECTED = auto()  # the server has no structured output: ask in plain JSON
    TOO_LONG = auto()  # past the model's context
    REFUSED = auto()  # a content filter
    REJECTED = auto()  # this request would fail the same way again
    FATAL = auto()  # every request would: a bad key, no credit, an unknown model or parameter


class CallError(VenireError):
    """One attempt brought no reply."""

    def __init__(
        self,
        kind: CallErrorKind,
        message: str,
        *,
        maybe_billed: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        # False only when the provider answered with an error or the request never left.
        self.maybe_billed = maybe_billed
        self.retry_after = retry_after


class Unavailable(CallError):
    """The endpoint is down or overloaded, whatever was asked of it."""
