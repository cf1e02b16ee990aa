"""One seat's batch API, and what a run has learnt about it."""

from hashlib import sha256

from venire.budget import Nanos
from venire.judges import Ask
from venire.judges.record import ANY_RECORD
from venire.pipeline.pipeline import Pipeline
from venire.plan import Evaluator
from venire.store.judging.batches import Batch
from venire.transports import Call, Seat
from venire.transports.providers import BATCH_APIS

SETBACKS_TO_HALT = 5


class BatchEndpoint:
    def __init__(self, pipeline: Pipeline, evaluator: Evaluator, seat: Seat) -> None:
        self.evaluator = evaluator
        self.seat = seat
        self.price = evaluator.prices[seat]
        self.api = BATCH_APIS[seat.provider](pipeline.network.client(seat))
        executor = pipeline.executor(evaluator)
        self.budget, self.halt = executor.budget, executor.halt
        self.excess: Nanos = 0  # allowed for once the seat bills past its bound
        self.queued = 0  # calls in this wave
        self._allowance: int | None = None  # calls a wave, once the provider has had no room
        self._turned_away: list[int] = []
        self._setbacks = 0
        self._secrets = [
            pipeline.options.environ.get(name or "", "").strip()
            for name in (seat.api_key_env, seat.endpoint_env)
        ]

    def reaches(self, batch: Batch) -> bool:
        seat = self.seat
        place = batch.provider, batch.model, batch.endpoint_env
        return place == (seat.provider, seat.model, seat.endpoint_env)

    def account(self, batch_id: str) -> str:
        """Enough to tell that the key or the endpoint has changed, and too little to find it."""
        return sha256(repr([batch_id, *self._secrets]).encode()).hexdigest()[:6]

    def worst(self, call: Call, now: float) -> Nanos:
        return self.price.worst_case(call, now, batch=True) + self.excess

    @property
    def full(self) -> bool:
        return self._allowance is not None and self.queued >= self._allowance

    def turn_away(self, calls: int, why: str) -> None:
        """The account's queue, or a gateway's size limit, had no room for a batch."""
        self._turned_away.append(calls)
        if self._allowance == 1:
            self.set_back(why)

    def set_back(self, why: str) -> None:
        self._setbacks += 1
        if self._setbacks >= SETBACKS_TO_HALT:
            self.stop(f"{SETBACKS_TO_HALT} batches in a row could not be submitted. {why}")

    def succeed(self) -> None:
        self._setbacks = 0

    def stop(self, why: str) -> None:
        self.halt.request(f"{self.seat.model}: {why}")

    def begin_wave(self) -> None:
        if self._turned_away:
            taken = self.queued - sum(self._turned_away)
            self._allowance = max(1, taken, max(self._turned_away) // 2)
        elif self.full:
            self._allowance = self.queued + self.queued // 4 + 1
        self.queued, self._turned_away = 0, []


def readers(evaluators: tuple[Evaluator, ...]) -> dict[str, Ask]:
    """A call with each of the instructions in use, by their digest."""
    return {
        ask.call.instructions.digest.hex(): ask
        for evaluator in evaluators
        if evaluator.judge.seats
        for ask in evaluator.judge.asks(ANY_RECORD).values()
    }
