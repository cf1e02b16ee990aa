"""Keeps a `Venire`'s runtime, and replaces it when it has closed or its keys have changed."""

from collections.abc import Iterator
from threading import RLock

from venire.api.judging import Caller, JudgeQueue
from venire.api.runtime import Runtime, Task
from venire.judges import Record
from venire.pipeline import Options
from venire.pipeline.bulk_queue import ThreadEvent
from venire.plan import Plan
from venire.transports.variables import read_variable


class Dispatcher:
    """Hands work to a `Venire`'s runtime, and starts one when there is none."""

    def __init__(self, plan: Plan, options: Options) -> None:
        self._plan, self._options = plan, options
        seats = [seat for evaluator in plan.evaluators for seat in evaluator.judge.seats]
        self._names = list({name for seat in seats for name in seat.variables})
        self._values: list[str] = []  # of those variables, when the runtime started
        self._runtime: Runtime | None = None
        self._queues: dict[str, JudgeQueue] = {}
        self._lock = RLock()

    def start(self, task: Task) -> None:
        with self._lock:
            while not self._open_runtime().start(task):
                pass

    def submit(self, evaluator: str, record: Record, caller: Caller) -> None:
        with self._lock:
            queue = self._queues.get(evaluator)
            is_open = self._runtime and self._runtime.is_open
            if not (queue and is_open and queue.submit(record, caller)):
                queue = JudgeQueue(evaluator)
                queue.submit(record, caller)
                self.start(queue)
                self._queues[evaluator] = queue

    def close(self) -> Iterator[ThreadEvent]:
        """Returns what to wait for. Takes no lock, so that a finaliser can call it."""
        runtime, queues = self._runtime, list(self._queues.values())
        if not runtime or runtime.is_inherited:
            return iter(())
        runtime.close()
        for queue in queues:
            queue.stopping.set()
        return _endings(runtime, queues)

    def _open_runtime(self) -> Runtime:
        """A changed key or endpoint needs new clients, and so a new runtime."""
        values = [read_variable(self._options.environ, name) for name in self._names]
        if self._runtime and self._runtime.is_open and values == self._values:
            return self._runtime
        if self._runtime and not self._runtime.is_inherited:
            self._runtime.close()
            for queue in self._queues.values():
                queue.close()
        self._queues = {}
        self._runtime, self._values = Runtime(self._plan, self._options), values
        return self._runtime


def _endings(runtime: Runtime, queues: list[JudgeQueue]) -> Iterator[ThreadEvent]:
    yield from (queue.ended for queue in queues)
    if not runtime.is_busy:  # a run may be waiting for the very thread that closes
        yield runtime.ended
