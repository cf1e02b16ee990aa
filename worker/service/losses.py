"""Counts and logs what the daemon rejects or passes over: a line a minute for each cause."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic

from venire.judges import Record
from venire.service.metrics import Metrics
from venire.sources import Item, Skipped, Unreadable

log = logging.getLogger(__name__)

LOG_EVERY = 60.0
# Healthy traffic has these all the time, so they are no warning.
_USUAL = ("not_a_model_call", "same_call", "judge_call", "not_a_chat", "purged", "idle")
_CURES = {
    "no_content": "Unless its text follows in log events, turn on content capture in the tracer.",
    "late": "These spans came after their trace had been judged and erased. Raise `idle`.",
    "expired": "These traces or sessions could not be queued within a day.",
    "langfuse_score": "These scores are free text, lack a name or target, or change a stored one.",
    "no_spans": "The tool lists these traces without all their spans. They are asked for again.",
    "no_answer": "The log event of the answer never came.",
}


@dataclass(slots=True)
class _Line:
    message: str = ""
    count: int = 0  # since it was last logged
    due: float = -LOG_EVERY


class Losses:
    """Causes and doors come from fixed lists, so a sender cannot make this grow."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._lines: dict[tuple[str, str, str], _Line] = {}

    def reject(self, door: str, code: str, message: str) -> None:
        """A whole body was turned away."""
        self._metrics.rejected.labels(door, code).inc()
        self._note("rejected", door, code, 1, message)

    def close(self, cause: str, message: str) -> None:
        """A connection was closed for sending nothing."""
        self._metrics.closed.labels(cause).inc()
        self._note("connection_closed", "", cause, 1, message)

    def pass_over(self, door: str, cause: str, count: int = 1) -> None:
        if count > 0:
            self._metrics.requests.labels(door, cause).inc(count)
            message = f"Not judged: {cause}. {_CURES.get(cause, '')}"
            self._note("passed_over", door, cause, count, message)

    def count_items(self, door: str, items: Sequence[Item]) -> None:
        others = [item for item in items if type(item) is not Record]
        self._metrics.requests.labels(door, "accepted").inc(len(items) - len(others))
        skipped = [item.why for item in others if isinstance(item, Skipped)]
        for cause in dict.fromkeys(skipped):
            self.pass_over(door, cause, skipped.count(cause))
        if bad := [item for item in others if isinstance(item, Unreadable)]:
            self._metrics.requests.labels(door, "unreadable").inc(len(bad))
            self._note("unreadable", door, "unreadable", len(bad), f"{bad[0].place}: {bad[0].why}")

    def flush(self, *, everything: bool = False) -> None:
        """Log the counts that were held back."""
        for key, line in self._lines.items():
            if line.count and (everything or monotonic() >= line.due):
                _log(*key, line)

    def _note(self, action: str, door: str, cause: str, count: int, message: str) -> None:
        line = self._lines.setdefault((action, door, cause), _Line())
        line.message, line.count = message, line.count + count
        if monotonic() >= line.due:
            _log(action, door, cause, line)


def _log(action: str, door: str, cause: str, line: _Line) -> None:
    fields = {"action": action, "door": door or None, "cause": cause, "count": line.count}
    log.log(logging.INFO if cause in _USUAL else logging.WARNING, "%s", line.message, extra=fields)
    line.count, line.due = 0, monotonic() + LOG_EVERY
