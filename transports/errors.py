"""The root of Venire's errors, and what can go wrong on the way to a provider.

VenireError         anything that Venire explains to its user; the message is safe to print
    SetupError      bad usage or configuration: nothing was sent
    Fault           one attempt at a call brought no reply
        Unavailable the endpoint, not the request, is to blame
"""

from enum import Enum, auto


class VenireError(Exception):
    """The message names the cause and the cure, and holds no key or endpoint URL."""


class SetupError(VenireError):
    """Bad usage or configuration. Nothing was sent."""


class FaultKind(Enum):
    RATE_LIMITED = auto()  # wait and try again; uses up no retries
    TRANSIENT = auto()  # 5xx, a broken connection, a garbled body
    TIMEOUT = auto()
    SCHEMA_REJECTED = auto()  # the server has no structured output: ask in plain JSON
    TOO_LONG = auto()  # past the model's context
    REFUSED = auto()  # a content filter
    REJECTED = auto()  # this request would fail the same way again
    FATAL = auto()  # every request would: a bad key, no credit, an unknown model or parameter


class Fault(VenireError):
    """One attempt brought no reply."""

    def __init__(
        self,
        kind: FaultKind,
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


class Unavailable(Fault):
    """The endpoint is down or overloaded, whatever was asked of it."""


def ungrouped(error: BaseException) -> BaseException:
    """The error itself, without the task groups that it passed through."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
