"""Provider wires, the egress gate, retries and flow control."""

from venire.transports.clock import Clock
from venire.transports.egress import Egress
from venire.transports.errors import Fault, FaultKind, SetupError, VenireError
from venire.transports.types import JUDGE_MARK, Call, Instructions, Provider, Reply, Seat, Usage
from venire.transports.variables import shown_variable

__all__ = [
    "JUDGE_MARK",
    "Call",
    "Clock",
    "Egress",
    "Fault",
    "FaultKind",
    "Instructions",
    "Provider",
    "Reply",
    "Seat",
    "SetupError",
    "Usage",
    "VenireError",
    "shown_variable",
]
