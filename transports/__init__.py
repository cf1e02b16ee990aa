"""Provider wires, the egress gate, retries and flow control."""

from venire.transports.egress import Egress
from venire.transports.errors import CallError, CallErrorKind
from venire.transports.types import JUDGE_MARK, Call, Instructions, Provider, Reply, Seat, Usage
from venire.transports.variables import shown_variable

__all__ = [
    "JUDGE_MARK",
    "Call",
    "CallError",
    "CallErrorKind",
    "Egress",
    "Instructions",
    "Provider",
    "Reply",
    "Seat",
    "Usage",
    "shown_variable",
]
