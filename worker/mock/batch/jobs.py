"""Every vendor's batch jobs, a test's control over them, and the base class of their routes."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import ClassVar, Literal

from venire.mock.backend import MALFORMED, Backend, error_response, malformed, with_connection_fault
from venire.mock.completion import HOUR
from venire.mock.exchange import HttpRequest, Json, MockResponse, Rejection, json_response
from venire.mock.providers.base import MockVendor
from venire.mock.script import Failure

Step = Literal["upload", "create", "list", "get", "results", "delete", "list_files"]
MEGABYTE = 1_000_000


@dataclass
class MockItem:
    id: str
    body: Json
    response: MockResponse | None = None  # None in an ended job: the item expired


@dataclass(eq=False)
class MockBatch:
    id: str
    vendor: MockVendor
    incoming: HttpRequest
    items: list[MockItem]
    created_at: float
    expires_at: float
    fields: Json = field(default_factory=dict)  # what the vendor echoes about it
    ended_at: float | None = None
    deleted: bool = False

    @property
    def succeeded(self) -> list[MockItem]:
        return [item for item in self.items if item.response and item.response.status == 200]

    @property
    def errored(self) -> list[MockItem]:
        return [item for item in self.items if item.response and item.response.status != 200]

    @property
    def expired(self) -> list[MockItem]:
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
        self.requests: Counter[Step] = Counter()
        self.failures: dict[Step, deque[tuple[Failure, bool]]] = defaultdict(deque)
        self.backend = backend

    def fail(self, step: Step, failure: Failure, *, after: bool = False, times: int = 1) -> None:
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

    def _answer(self, job: MockBatch, item: MockItem) -> MockResponse | None:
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


class BatchRoutes:
    """Serves one request. Each step is the method of its name, given the path's groups."""

    paths: ClassVar[Mapping[Step, str]]  # "METHOD pattern"
    max_items: ClassVar[int]
    max_bytes: ClassVar[int]

    def __init__(self, batches: MockBatches, vendor: MockVendor, incoming: HttpRequest) -> None:
        self.batches = batches
        self.vendor = vendor
        self.incoming = incoming
        self.now = batches.backend.clock.time()

    def handle(self) -> MockResponse | None:
        for step, route in self.paths.items():
            method, pattern = route.split()
            found = re.search(pattern + "$", self.incoming.path)
            if found and method == self.incoming.method:
                return self._as_scripted(step, found.groups())
        return None

    def _as_scripted(self, step: Step, groups: tuple[str, ...]) -> MockResponse:
        self.batches.requests[step] += 1
        if not self.batches.failures[step]:
            return self._run(step, groups)
        failure, after = self.batches.failures[step].popleft()
        if after:
            response = self._run(step, groups)
            if failure.kind in ("drip", "cut"):
                return with_connection_fault(response, failure)
        return error_response(self.vendor, failure)

    def _run(self, step: Step, groups: tuple[str, ...]) -> MockResponse:
        self.batches.finish_due()
        try:
            self.batches.backend.authenticate(self.vendor, self.incoming)
            result: Json | bytes = getattr(self, step)(*groups)
        except Rejection as rejection:
            return self.vendor.error(rejection)
        except (*MALFORMED, ValueError) as error:
            return self.vendor.error(malformed(error))
        self.batches.finish_due()  # a job that nobody asks about again is still billed
        if isinstance(result, bytes):
            return MockResponse(200, result, {"content-type": "application/octet-stream"})
        return json_response(result)

    def describe(self, job: MockBatch) -> Json:
        raise NotImplementedError

    def get(self, job_id: str) -> Json:
        return self.describe(self.find(job_id))

    def open(self, job_id: str, items: list[MockItem], hours: float, fields: Json) -> MockBatch:
        job = MockBatch(
            job_id, self.vendor, self.incoming, items, self.now, self.now + hours * HOUR, fields
        )
        self.batches.jobs.append(job)
        return job

    def newest_first(self) -> list[MockBatch]:
        return [j for j in reversed(self.batches.jobs) if j.vendor is self.vendor and not j.deleted]

    def find(self, job_id: str) -> MockBatch:
        for job in self.newest_first():
            if job.id == job_id:
                return job
        raise Rejection(404, f"No batch found with id '{job_id}'.")

    def page_size(self, parameter: str, usual: int, most: int) -> int:
        size = int(self.incoming.query.get(parameter, usual))
        if not 1 <= size <= most:
            raise Rejection(400, f"{parameter}: must be between 1 and {most}", param=parameter)
        return min(size, self.batches.page_size or most)

    def page_after(self, job_id: str | None, size: int) -> tuple[list[MockBatch], bool]:
        """The jobs on the page, and whether more follow."""
        jobs = self.newest_first()
        start = jobs.index(self.find(job_id)) + 1 if job_id else 0
        return jobs[start : start + size], start + size < len(jobs)

    def listing(self, after: str, most: int) -> Json:
        """A page as Anthropic and OpenAI give it. `after` names the cursor's parameter."""
        size = self.page_size("limit", 20, most)
        jobs, more = self.page_after(self.incoming.query.get(after), size)
        first, last = (jobs[0].id, jobs[-1].id) if jobs else (None, None)
        data = list(map(self.describe, jobs))
        return {"data": data, "first_id": first, "last_id": last, "has_more": more}

    def check_size(self, status: int) -> None:
        most = min(self.max_bytes, self.batches.max_bytes or self.max_bytes)
        if len(self.incoming.content) > most:
            raise Rejection(status, f"The request exceeds the maximum size of {most} bytes.")

    def check_items(self, items: list[MockItem]) -> None:
        most = min(self.max_items, self.batches.max_items or self.max_items)
        if not 1 <= len(items) <= most:
            message = f"A batch holds from 1 to {most} requests."
            raise Rejection(400, message, code="maximum_requests_exceeded")
        queued = sum(len(job.items) for job in self.newest_first() if job.ended_at is None)
        if self.batches.max_queued is not None and queued + len(items) > self.batches.max_queued:
            raise Rejection(429, "Enqueued token limit reached.", code="token_limit_exceeded")
        if len({item.id for item in items}) < len(items):
            raise Rejection(400, "Each custom_id must be unique.", code="duplicate_custom_id")


def timestamp(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
