"""Every vendor's batch jobs, and the settings with which a test controls them."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from typing import Literal

from venire.mock.backend import Backend, error_response
from venire.mock.exchange import HttpRequest, Json, MockResponse, Rejection
from venire.mock.providers.base import MockVendor
from venire.mock.script import Failure

BatchStep = Literal["upload", "create", "list", "get", "results", "delete", "list_files"]


@dataclass
class MockBatchItem:
    id: str
    body: Json
    response: MockResponse | None = None  # None in an ended job: the item expired


@dataclass(eq=False)
class MockBatch:
    id: str
    vendor: MockVendor
    incoming: HttpRequest
    items: list[MockBatchItem]
    created_at: float
    expires_at: float
    fields: Json = field(default_factory=dict)  # what the vendor echoes about it
    ended_at: float | None = None
    deleted: bool = False

    @property
    def succeeded(self) -> list[MockBatchItem]:
        return [item for item in self.items if item.response and item.response.status == 200]

    @property
    def errored(self) -> list[MockBatchItem]:
        return [item for item in self.items if item.response and item.response.status != 200]

    @property
    def expired(self) -> list[MockBatchItem]:
        return [] if self.ended_at is None else [i for i in self.items if i.response is None]


class MockBatches:
    """Items are answered by the provider's script, and billed, when their job ends.

    seconds: how long a job takes by the provider's clock. With None it waits for `finish`,
        or expires when its vendor would let it.
    max_items, max_bytes, page_size: lower the vendor's own limits.
    max_queued: the most items that open jobs may hold together.
    results_origin: the origin named in Anthropic's `results_url`, if not the provider's own.
    """

    def __init__(self, backend: Backend) -> None:
        self.seconds: float | None = 0.0
        self.max_items: int | None = None
        self.max_bytes: int | None = None
        self.max_queued: int | None = None
        self.page_size: int | None = None
        self.results_origin: str | None = None
        self.jobs: list[MockBatch] = []
        self.files: dict[str, bytes] = {}
        self.file_names: dict[str, str] = {}  # of those that were uploaded
        self.requests: Counter[BatchStep] = Counter()
        self.failures: dict[BatchStep, deque[tuple[Failure, bool]]] = defaultdict(deque)
        self.backend = backend

    def fail(
        self, step: BatchStep, failure: Failure, *, after: bool = False, times: int = 1
    ) -> None:
        """Fails the next requests for this step: before they take effect, or `after`."""
        self.failures[step].extend([(failure, after)] * times)

    def finish(self, *, expire: bool = False) -> None:
        """Ends every open job now. With `expire`, none of its items is answered."""
        with self.backend.lock:
            for job in self.jobs:
                if job.ended_at is None:
                    self._end(job, expire)

    def finish_due(self) -> None:
        with self.backend.lock:
            now = self.backend.clock.time()
            for job in self.jobs:
                due = job.expires_at if self.seconds is None else job.created_at + self.seconds
                if job.ended_at is None and now >= min(due, job.expires_at):
                    self._end(job, expire=due >= job.expires_at)

    def _end(self, job: MockBatch, expire: bool) -> None:
        job.ended_at = self.backend.clock.time()
        for item in () if expire else job.items:
            item.response = self._answer(job, item)
        job.items.sort(key=lambda _: self.backend.clock.random())

    def _answer(self, job: MockBatch, item: MockBatchItem) -> MockResponse | None:
        try:
            request = self.backend.read(job.vendor, job.incoming, item.body)
        except Rejection as rejection:
            return job.vendor.error(rejection)
        request.batch, request.time = True, job.created_at
        answer = self.backend.script.answer(request)
        if not isinstance(answer, Failure):
            response = self.backend.answer(job.vendor, request, answer)
        elif answer.kind == "expired":
            return None
        else:
            # An item has no connection of its own to lose: such a fault is the server's error.
            is_error = isinstance(answer.kind, int) or answer.kind in job.vendor.errors
            response = error_response(
                job.vendor, answer if is_error else Failure(500), request.model
            )
        request.status = response.status
        return response
