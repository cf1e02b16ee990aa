"""What a judgment need not pay for: votes that it reuses, and calls that it never makes."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from venire.budget import Nanos, to_nanos, to_usd
from venire.judges import Judge, Record, Slot, Verdict
from venire.judges.cascades import Cascade
from venire.judges.record import ANY_RECORD
from venire.outcome import KEPT, Outcome
from venire.plan import Evaluator
from venire.transports import Call, Usage
from venire.transports.providers import BATCH_APIS

BYTES_PER_TOKEN = 4
LIKELY_OUTPUT_TOKENS = 60


def likely_usage(call: Call) -> Usage:
    output = min(LIKELY_OUTPUT_TOKENS * call.instructions.answers, call.seat.max_output_tokens)
    return Usage(call.size() // BYTES_PER_TOKEN, output, flex=call.seat.flex)


def saving_method(judge: Judge) -> str | None:
    """How the judge avoids calls, if it does: `cascade` or `early_stop`."""
    if not judge.seats:
        return None
    if isinstance(judge, Cascade):
        return "cascade"
    first = judge.step(ANY_RECORD, {})
    stops = not isinstance(first, Verdict) and len(first) < len(judge.asks(ANY_RECORD))
    return "early_stop" if stops else None


def baseline_calls(judge: Judge, record: Record, used: Collection[Slot] = ()) -> list[Call]:
    """What a saving is measured against: every seat and sample, or a cascade's last stage.

    A last stage that stops early counts for the votes that it `used`, or else for its fewest.
    """
    alone = judge.stages[-1].judge if isinstance(judge, Cascade) else judge
    first = alone.step(record, {})
    if isinstance(first, Verdict):
        return []
    if isinstance(judge, Cascade) and (
        last := {slot for slot in used if slot.stage == judge.stages[-1].name}
    ):
        return [ask.call for slot, ask in judge.asks(record).items() if slot in last]
    asks = alone.asks(record)
    return [asks[slot].call for slot in (asks if alone is judge else first)]


def live_seats(evaluator: Evaluator) -> list[str]:
    return [seat.model for seat in evaluator.judge.seats if seat.provider not in BATCH_APIS]


def in_usd(savings: Mapping[str, Nanos]) -> dict[str, float]:
    return {name: to_usd(amount) for name, amount in savings.items() if amount}


class Savings:
    """Adds up what a run saved by reuse, early stop or a cascade."""

    def __init__(self, evaluator: Evaluator, now: float) -> None:
        self._evaluator = evaluator
        self._now = now
        self._method = saving_method(evaluator.judge)
        self._reused: Nanos = 0
        self._actual: Nanos = 0  # the cost of the votes that were used
        self._likely: Nanos = 0  # the forecast cost of those votes
        self._likely_baseline: Nanos = 0

    def count(self, record: Record, outcome: Outcome) -> None:
        if outcome.status not in KEPT:
            return
        worth = sum([ballot.cost_usd for ballot in outcome.votes])
        if (reused := worth - (outcome.cost_usd or 0)) > 1e-10:
            self._reused += round(reused * 1e9)
        if self._method:
            used = {ballot.slot for ballot in outcome.votes}
            self._actual += to_nanos(worth)
            self._count_baseline(record, used)

    def total(self) -> Counter[str]:
        """Calls never made count at their forecast, scaled by actual over forecast cost."""
        saved = Counter(reuse=self._reused)
        if self._method:
            scale = self._actual / self._likely if self._likely else 1
            saved[self._method] = round(scale * (self._likely_baseline - self._likely))
        return saved

    def _count_baseline(self, record: Record, used: Collection[Slot]) -> None:
        judge = self._evaluator.judge
        asks = judge.asks(record) if used else {}
        self._likely += self._cost(ask.call for slot, ask in asks.items() if slot in used)
        self._likely_baseline += self._cost(baseline_calls(judge, record, used))

    def _cost(self, calls: Iterable[Call]) -> Nanos:
        prices = self._evaluator.prices
        return sum(prices[call.seat].cost(likely_usage(call), self._now) for call in calls)
