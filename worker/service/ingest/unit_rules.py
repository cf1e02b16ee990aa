"""What the running evaluators want of traces and sessions: which wait, and for how long."""

from collections.abc import Iterable, Sequence

from venire.judges import Record, Unit
from venire.judges.cascades import parts_of
from venire.pipeline.selection import draw, draw_of
from venire.plan import Evaluator
from venire.sources.last_calls import is_traced_row

ROOT_WAIT = 7.0  # the SDKs export spans every 5 seconds
ENTRY_WAIT = 60.0  # after a span that a request to this service began: its caller's may follow


def needs_trace(evaluator: Evaluator) -> bool:
    """Whether it needs more of a call than the call's own span holds."""
    judges, where = parts_of(evaluator.judge), evaluator.where
    asks = any(getattr(each, "needs_trace", False) for each in judges)
    return asks or bool(where.agents or where.metadata)


class UnitRules:
    def __init__(self, evaluators: Sequence[Evaluator]) -> None:
        self._by_unit = {
            unit: [it for it in evaluators if it.unit == unit]
            for unit in ("call", "trace", "session")
        }
        calls, traces, sessions = self._by_unit.values()
        self.call_evaluators = calls
        with_trace = [it for it in calls if needs_trace(it)]
        self._with_trace = {it.id for it in with_trace}
        self.units = {it.unit for it in (*traces, *sessions)}
        # The highest sample rate that wants: anything of a trace, all its text, or its last call.
        self._any_rate = _rate([*calls, *traces])
        self._text_rate = _rate([*with_trace, *traces])
        self._step_rate = _rate(it for it in calls if not it.where.tool_steps)
        self._rates = {unit: _rate(some) for unit, some in self._by_unit.items()}
        self.takes_all = self._any_rate >= 1 or self._rates["session"] >= 1
        self.idle: dict[Unit, float] = {
            "trace": _idle(traces or sessions or with_trace or calls),
            "session": _idle(sessions),
        }

    def versions(self, unit: Unit) -> set[tuple[str, str]]:
        return {(it.id, it.version) for it in self._by_unit[unit]}

    def waits(self, evaluator: Evaluator, is_tool_step: bool) -> bool:
        """Whether it takes a span's call when the trace is complete, and not at once."""
        return evaluator.id in self._with_trace or (is_tool_step and not evaluator.where.tool_steps)

    def samples(self, unit: Unit, name: str) -> bool:
        return draw_of(name) < self._rates[unit]

    def wants(self, trace: str, session: str | None) -> bool:
        """`session` is None while it is not known, and then any session's evaluator may want it."""
        return draw_of(trace) < self._any_rate or self._may_sample(session)

    def wants_text(self, trace: str, session: str | None) -> bool:
        return draw_of(trace) < self._text_rate or self._may_sample(session)

    def wants_last_call(self, trace: str) -> bool:
        return draw_of(trace) < self._step_rate

    def holds(self, row: Record) -> bool:
        """Whether it is a row of a trace whose last call some evaluator may want."""
        return is_traced_row(row) and draw(row) < self._step_rate

    def _may_sample(self, session: str | None) -> bool:
        return "session" in self.units and (session is None or self.samples("session", session))


def is_from_a_span(call: Record) -> bool:
    return bool(call.trace_id and call.span_id)


def _rate(evaluators: Iterable[Evaluator]) -> float:
    return max((it.sample_rate for it in evaluators), default=0)


def _idle(evaluators: Sequence[Evaluator]) -> float:
    return max((it.idle for it in evaluators), default=0)
