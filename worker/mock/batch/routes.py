"""What the vendors' batch routes have in common."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import ClassVar

import msgspec

from venire.mock.backend import MALFORMED, error_response, malformed, with_connection_fault
from venire.mock.batch.jobs import BatchStep, MockBatch, MockBatches, MockBatchItem
from venire.mock.exchange import HttpRequest, Json, MockResponse, Rejection, json_response
from venire.mock.providers.base import MockVendor

HOUR = 3600
MEGABYTE = 1_000_000


class BatchRoutes:
    """Serves one request. Each step is the method of its name, given the path's groups."""

    paths: ClassVar[Mapping[BatchStep, str]]  # "METHOD pattern"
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

    def _as_scripted(self, step: BatchStep, groups: tuple[str, ...]) -> MockResponse:
        self.batches.requests[step] += 1
        if not self.batches.failures[step]:
            return self._run(step, groups)
        failure, after = self.batches.failures[step].popleft()
        if after:
            response = self._run(step, groups)
            if failure.kind in ("drip", "cut"):
                return with_connection_fault(response, failure)
        return error_response(self.vendor, failure)

    def _run(self, step: BatchStep, groups: tuple[str, ...]) -> MockResponse:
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

    def open(
        self, job_id: str, items: list[MockBatchItem], hours: float, fields: Json
    ) -> MockBatch:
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

    def check_size(self, status: int) -> None:
        most = min(self.max_bytes, self.batches.max_bytes or self.max_bytes)
        if len(self.incoming.content) > most:
            raise Rejection(status, f"The request exceeds the maximum size of {most} bytes.")

    def check_items(self, items: list[MockBatchItem]) -> None:
        most = min(self.max_items, self.batches.max_items or self.max_items)
        if not 1 <= len(items) <= most:
            message = f"A batch holds from 1 to {most} requests."
            raise Rejection(400, message, code="maximum_requests_exceeded")
        queued = sum(len(job.items) for job in self.newest_first() if job.ended_at is None)
        if self.batches.max_queued is not None and queued + len(items) > self.batches.max_queued:
            raise Rejection(429, "Enqueued token limit reached.", code="token_limit_exceeded")
        if len({item.id for item in items}) < len(items):
            raise Rejection(400, "Each custom_id must be unique.", code="duplicate_custom_id")


def listing(entries: list[Json], more: bool) -> Json:
    ids = [entry["id"] for entry in entries] or [None]
    return {"data": entries, "first_id": ids[0], "last_id": ids[-1], "has_more": more}


def json_lines(lines: Iterable[Json]) -> bytes:
    return msgspec.json.Encoder().encode_lines(list(lines))


def timestamp(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
