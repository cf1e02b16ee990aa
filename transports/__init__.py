"""Calls to providers: their formats, the egress gate, rate limits and retries."""

from venire.transports.backoff import Backoff, RetryPolicy
from venire.transports.egress import Egress
from venire.transports.http.secrets import shown_variable
from venire.transports.types import (
    JUDGE_MARK,
    Call,
    CallError,
    CallErrorKind,
    Instructions,
    Reply,
    Seat,
    Usage,
)

__all__ = [
    "JUDGE_MARK",
    "Backoff",
    "Call",
    "CallError",
    "CallErrorKind",
    "Egress",
    "Instructions",
    "Reply",
    "RetryPolicy",
    "Seat",
    "Usage",
    "shown_variable",
]
