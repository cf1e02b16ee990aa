"""What this process knows of each evaluator's queue. It is kept across reloads."""

import asyncio
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from statistics import median_low

from venire.budget import Nanos
from venire.budget.money import NANOS_PER_USD
from venire.budget.pacing import Pacer
from venire.judges import Record, Verdict
from venire.judges.record import ANY_RECORD
from venire.outcome import Outcome
from venire.pipeline.savings import likely_usage
from venire.pipeline.work import Job, Work
from venire.plan import Evaluator
from venire.store.daemon.traffic import TrafficReport

STALL_SECONDS = 10
OUTAGE_SECONDS = 300
_MOST_ESTIMATES = 50
_WORST_CASES_KEPT = 15
_FEW = 3
_OUTAGE = "Its provider has given no answer for minutes."


@dataclass(slots=True)
class EvaluatorState:
    """What metrics, alerts and pages show of an evaluator. It is at most a second or so old."""

    rate: float  # the sample rate in force; under `sample_rate` while it is paced
    stopped: str | None = None  # why: an error, or a long outage; set until it judges again
    cap_used_up: bool = False
    backlog: int = 0  # requests that wait, in the whole store
    used: Nanos = 0  # of today's cap, by all processes
    stalled: bool = False  # requests wait, and none has lately got an outcome


@dataclass(slots=True)
class Health:
    """Why an evaluator is not judging. Only its supervisor writes this."""

    halted: str | None = None  # the error that stopped it; it then gets one request at a time
    outage: str | None = None  # its provider's last error, and the cure
    logged_causes: frozenset[str] = frozenset()  # of the current outage
    budget_closed: tuple[str, Nanos | None, Nanos | None] | None = None  # day, cap and total cap


class QueueState:
    """One evaluator's backlog and traffic. Intake, the workers and the heartbeat report to it."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        self.state = EvaluatorState(evaluator.sample_rate)
        self.health = Health()
        self.pacer = Pacer(evaluator.sample_rate)
        self.costs = CostTracker(self.pacer)
        self.claimable = asyncio.Event()  # set when there may be requests to claim
        self._arriving = 0
        # Since the last traffic report:
        self._progressed = True
        self._offered = self._judged = self._cost = 0

    @property
    def depth(self) -> int:
        """The backlog, and the requests that are being written to it."""
        return self.state.backlog + self._arriving

    def reconfigure(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        self.costs.forget_worst_cases()

    def offer(self, record: Record, draw: float, now: float) -> float:
        """A sampled request's chance of inclusion. Pacing drops it unless `draw` is under that."""
        self._offered += 1
        if self._offered <= _FEW:  # a few each second are enough
            self.costs.note_worst_case(self.evaluator, record, now)
        self.costs.estimate(self.evaluator, record, now)
        return self.pacer.offer(draw)

    @contextmanager
    def arriving(self, count: int) -> Iterator[None]:
        """Count these requests toward `depth` while they are being written."""
        self._arriving += count
        try:
            yield
        finally:
            self._arriving -= count

    def enqueued(self, count: int) -> None:
        self._progressed |= not self.state.backlog  # an empty queue was not stalled
        self.state.backlog += count
        self.claimable.set()

    def dequeued(self, outcomes: Sequence[Outcome]) -> None:
        self._progressed = True
        self.state.backlog = max(0, self.state.backlog - len(outcomes))
        for outcome in outcomes:
            if outcome.status != "refused":
                self._judged += 1
                self._cost += round((outcome.cost_usd or 0) * NANOS_PER_USD)

    def set_halted(self, reason: str | None) -> None:
        self.health.halted = self.state.stopped = reason

    def take_report(self) -> TrafficReport:
        """The traffic since the last report."""
        counts = self._progressed or not self.state.backlog, self._offered, self._judged, self._cost
        self._progressed, self._offered, self._judged, self._cost = False, 0, 0, 0
        evaluator = self.evaluator
        return TrafficReport(evaluator.id, evaluator.metric, evaluator.version, *counts)

    def refresh(self, backlog: int, used: Nanos, seconds_without_progress: float) -> None:
        """Take over the figures of the whole fleet."""
        state, health = self.state, self.health
        waited = seconds_without_progress if backlog else 0
        outage = f"{_OUTAGE} {health.outage or 'Requests wait for it.'}"
        state.backlog, state.used = backlog, used
        state.stopped = health.halted or (outage if waited > OUTAGE_SECONDS else None)
        state.stalled = waited > STALL_SECONDS or bool(health.halted)
        if backlog:
            self.claimable.set()  # another process may have queued them, or died holding them


class CostTracker:
    """Keeps a pacer's cost of a judgment: from the first requests' sizes, then from the bills."""

    def __init__(self, pacer: Pacer) -> None:
        self._pacer = pacer
        self._is_billed = False
        self._estimates = 0
        self._worst_cases: deque[Nanos] = deque(maxlen=_WORST_CASES_KEPT)

    def note_billed(self, mean_cost: float | None) -> None:
        self._is_billed = mean_cost is not None
        if mean_cost is not None:
            self._pacer.cost = mean_cost

    def estimate(self, evaluator: Evaluator, record: Record, now: float) -> None:
        if self._is_billed or self._estimates >= _MOST_ESTIMATES or not self._pacer.outlooks:
            return
        if _is_too_dear(evaluator, _worst_case(evaluator, record, now)):
            return
        self._estimates += 1
        with suppress(Exception):  # the pipeline will meet the same error, and report it
            cost = _likely_cost(evaluator, record, now) / evaluator.sharers
            self._pacer.cost += (cost - self._pacer.cost) / self._estimates

    def note_worst_case(self, evaluator: Evaluator, record: Record, now: float) -> None:
        if (worst := _worst_case(evaluator, record, now)) and not _is_too_dear(evaluator, worst):
            self._worst_cases.append(worst)

    def forget_worst_cases(self) -> None:
        self._worst_cases.clear()

    def usual_reservation(self, evaluator: Evaluator, now: float) -> float:
        """What must be left of a cap for a judgment to start: far more than it will cost."""
        if len(self._worst_cases) >= _FEW:
            return max(self._pacer.cost, median_low(self._worst_cases))
        return max(self._pacer.cost, _worst_case(evaluator, ANY_RECORD, now))


def _is_too_dear(evaluator: Evaluator, worst: Nanos) -> bool:
    """Such a request is refused alone, and says nothing of what the others need."""
    return evaluator.cap is not None and 2 * worst > evaluator.cap


def _worst_case(evaluator: Evaluator, record: Record, now: float) -> Nanos:
    prices, calls = evaluator.prices, []
    if prices:
        with suppress(Exception):  # the pipeline will meet the same error, and report it
            job = Job(evaluator.judge, Work(record, "", 1))
            calls = [ask.call for ask in job.unvoted().values()]
    return sum(prices[call.seat].worst_case(call, now) for call in calls)


def _likely_cost(evaluator: Evaluator, record: Record, now: float) -> Nanos:
    job = Job(evaluator.judge, Work(record, "", 1))
    first = {} if isinstance(job.first_step, Verdict) else job.distinct(job.first_step)
    calls = [ask.call for ask in first.values()]
    return sum(evaluator.prices[call.seat].cost(likely_usage(call), now) for call in calls)
