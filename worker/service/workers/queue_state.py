"""One evaluator's line of waiting requests, as this process knows it. It outlives reloads."""

import asyncio
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from statistics import median_low

from venire.budget import Nanos
from venire.budget.budget import REFUSALS_TO_CLOSE
from venire.budget.pacing import Pacer
from venire.judges import Record, Verdict
from venire.judges.record import ANY_RECORD
from venire.pipeline.savings import likely_usage
from venire.pipeline.work import Job, Work
from venire.plan import Evaluator

STALL_SECONDS = 10
OUTAGE_SECONDS = 300
_GUESSES = 50
_SIZED = 15


@dataclass(slots=True)
class EvaluatorState:
    """As this process sees it, at most a second or so ago."""

    rate: float  # in force now; under `sample_rate` while it is paced
    stopped: str | None = None  # why: a fault, or a long outage; set until it judges again
    cap_used_up: bool = False
    backlog: int = 0  # in the whole store
    used: Nanos = 0  # of today's cap, by all processes
    stalled: bool = False  # requests wait, and none has lately got an outcome


class QueueState:
    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        self.state = EvaluatorState(evaluator.sample_rate)
        self.pacer = Pacer(evaluator.sample_rate)
        self.more = asyncio.Event()  # there may be requests to claim
        self.halted: str | None = None  # why it gets only one request at a time, on trial
        self.outage: str | None = None  # what its provider last said, and the cure
        self.outage_causes: set[str] = set()  # those of this outage that have been logged
        self.arriving = 0  # let in, and not yet written
        self.cost_is_known = False
        self.unfunded_under: object = None  # the day and caps under which its budget closed
        self._guesses = 0
        self._worst_cases: deque[Nanos] = deque(maxlen=_SIZED)
        # Since the store was last told:
        self.moved = True
        self.offered = self.judged = self.cost = 0

    def take_over(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        self._worst_cases.clear()

    def usual_need(self, now: float) -> float:
        """What must be left of a cap for a judgment to start: far more than it will cost."""
        if len(self._worst_cases) >= REFUSALS_TO_CLOSE:
            return max(self.pacer.cost, median_low(self._worst_cases))
        return max(self.pacer.cost, self._worst_case(ANY_RECORD, now))

    def guess_cost(self, record: Record, now: float) -> None:
        """Until a judgment has been billed, the pacing goes by the first requests' sizes."""
        # A few each second are enough.
        if self.offered <= REFUSALS_TO_CLOSE and (worst := self._worst_case(record, now)):
            self._worst_cases.append(worst)
        if self.cost_is_known or self._guesses >= _GUESSES or not self.pacer.outlooks:
            return
        self._guesses += 1
        with suppress(Exception):  # the judging will meet it too, and name it
            cost = self._likely_cost(record, now)
            self.pacer.cost += (cost - self.pacer.cost) / self._guesses

    def _worst_case(self, record: Record, now: float) -> Nanos:
        prices, calls = self.evaluator.prices, []
        if prices:
            with suppress(Exception):  # the judging will meet it too, and name it
                job = Job(self.evaluator.judge, Work(record, "", 1))
                calls = [ask.call for ask in job.unvoted().values()]
        return sum(prices[call.seat].worst_case(call, now) for call in calls)

    def _likely_cost(self, record: Record, now: float) -> Nanos:
        job, prices = Job(self.evaluator.judge, Work(record, "", 1)), self.evaluator.prices
        first = {} if isinstance(job.first_step, Verdict) else job.distinct(job.first_step)
        calls = [ask.call for ask in first.values()]
        return sum(prices[call.seat].cost(likely_usage(call), now) for call in calls)
