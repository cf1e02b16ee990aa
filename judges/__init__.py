"""What is asked and how a reply is read: methods, panels and code checks."""

from venire.judges.protocol import Ask, Ballot, Judge, Slot, Verdict, Vote, eval_ver
from venire.judges.record import Record, ToolCall, Turn

__all__ = [
    "Ask",
    "Ballot",
    "Judge",
    "Record",
    "Slot",
    "ToolCall",
    "Turn",
    "Verdict",
    "Vote",
    "eval_ver",
]
