"""One seat's batch API, and what a run has learnt about it."""

from hashlib import sha256

from venire.budget import Nanos
from venire.pipeline.pipeline import Pipeline
from venire.plan import Evaluator
from venire.store.judging.batches import Batch
from venire.transports import Seat
from venire.transports.providers import BATCH_APIS
from venire.transports.variables import read_variable

FAILURES_TO_HALT = 5


class BatchEndpoint:
    def __init__(self, pipeline: Pipeline, evaluator: Evaluator, seat: Seat) -> None:
        self.evaluator = evaluator
        self.seat = seat
        self.api = BATCH_APIS[seat.provider](pipeline.clients.client(seat))
        self._executor = executor = pipeline.executor(evaluator)
        self.budget, self.halt = executor.budget, executor.halt
        self.meter = executor.meters[seat]
        self.queued = 0  # calls in this wave
        self._max_calls: int | None = None  # per wave; set once a batch was too large
        self._too_large: list[int] = []
        self._failures = 0
        self._secrets = [
            read_variable(pipeline.options.environ, name)
            for name in (seat.api_key_env, seat.endpoint_env)
        ]
        if seat.workspace_id:  # another workspace does not see this one's batches
            self._secrets.append(seat.workspace_id)

    def raise_bound(self, worst: Nanos, cost: Nanos) -> None:
        self.meter.raise_bound(worst, cost)
        self._executor.save_margin(self.seat)

    def serves(self, batch: Batch) -> bool:
        seat = self.seat
        target = batch.provider, batch.model, batch.endpoint_env
        return target == (seat.provider, seat.model, seat.endpoint_env)

    def fingerprint(self, batch_id: str) -> str:
        """Shows that the key or URL has changed. Too short to recover either from."""
        return sha256(repr([batch_id, *self._secrets]).encode()).hexdigest()[:6]

    @property
    def full(self) -> bool:
        return self._max_calls is not None and self.queued >= self._max_calls

    def note_too_large(self, calls: int, reason: str) -> None:
        """The account's queue, or a gateway's size limit, had no room for a batch."""
        self._too_large.append(calls)
        if self._max_calls == 1:
            self.note_failure(reason)

    def note_failure(self, reason: str) -> None:
        self._failures += 1
        if self._failures >= FAILURES_TO_HALT:
            self.stop(f"{FAILURES_TO_HALT} batches in a row could not be submitted. {reason}")

    def note_success(self) -> None:
        self._failures = 0

    def stop(self, reason: str) -> None:
        self.halt.request(f"{self.seat.model}: {reason}")

    def begin_wave(self) -> None:
        """Shrink the wave after a batch was too large, and grow it by 25% after a full one."""
        if self._too_large:
            taken = self.queued - sum(self._too_large)
            self._max_calls = max(1, taken, max(self._too_large) // 2)
        elif self.full:
            self._max_calls = self.queued + self.queued // 4 + 1
        self.queued, self._too_large = 0, []
