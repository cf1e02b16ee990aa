"""Anthropic's Message Batches."""

import re
from typing import ClassVar

from msgspec import Raw

from venire.mock.batch.jobs import (
    MEGABYTE,
    BatchRoutes,
    MockBatch,
    MockItem,
    json_lines,
    listing,
    timestamp,
)
from venire.mock.exchange import Json, Rejection, json_object
from venire.mock.providers.base import new_id

ITEM_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")


class AnthropicBatchRoutes(BatchRoutes):
    paths: ClassVar = {
        "create": "POST /v1/messages/batches",
        "list": "GET /v1/messages/batches",
        "get": "GET /v1/messages/batches/([^/]+)",
        "results": "GET /v1/messages/batches/([^/]+)/results",
        "delete": "DELETE /v1/messages/batches/([^/]+)",
    }
    max_items = 100_000
    max_bytes = 256 * MEGABYTE

    def create(self) -> Json:
        self.check_size(413)
        body = json_object(self.incoming.content)
        if unknown := body.keys() - {"requests"}:
            raise Rejection(400, f"{min(unknown)}: Extra inputs are not permitted")
        items = [MockItem(line["custom_id"], line["params"]) for line in body["requests"]]
        if not all(ITEM_ID.fullmatch(item.id) for item in items):
            raise Rejection(400, f"custom_id: String should match pattern '{ITEM_ID.pattern}'")
        self.check_items(items)
        return self._describe(self.open(new_id("msgbatch_"), items, 24, {}))

    def list(self) -> Json:
        query, size = self.incoming.query, self.page_size("limit", 20, 1000)
        if "before_id" in query:
            jobs = self.newest_first()
            newer = jobs[: jobs.index(self.find(query["before_id"]))]
            jobs, more = newer[-size:], len(newer) > size
        else:
            jobs, more = self.page_after(query.get("after_id"), size)
        return listing([self._describe(job) for job in jobs], more)

    def get(self, job_id: str) -> Json:
        return self._describe(self.find(job_id))

    def results(self, job_id: str) -> bytes:
        job = self.find(job_id)
        if job.ended_at is None:
            raise Rejection(400, "The batch has no results yet: it is still processing.")
        return json_lines({"custom_id": item.id, "result": _result(item)} for item in job.items)

    def delete(self, job_id: str) -> Json:
        job = self.find(job_id)
        if job.ended_at is None:
            raise Rejection(400, "A batch can only be deleted once it has finished processing.")
        job.deleted = True
        return {"id": job.id, "message_batch_id": job.id, "type": "message_batch_deleted"}

    def _describe(self, job: MockBatch) -> Json:
        ended = job.ended_at is not None
        origin = self.batches.results_origin or self.incoming.origin
        return {
            "id": job.id,
            "type": "message_batch",
            "processing_status": "ended" if ended else "in_progress",
            "request_counts": {
                "processing": 0 if ended else len(job.items),
                "succeeded": len(job.succeeded),
                "errored": len(job.errored),
                "canceled": 0,
                "expired": len(job.expired),
            },
            "created_at": timestamp(job.created_at),
            "expires_at": timestamp(job.expires_at),
            "ended_at": timestamp(job.ended_at),
            "archived_at": None,
            "cancel_initiated_at": None,
            "results_url": f"{origin}{job.incoming.path}/{job.id}/results" if ended else None,
        }


def _result(item: MockItem) -> Json:
    if item.response is None:
        return {"type": "expired"}
    if item.response.status == 200:
        return {"type": "succeeded", "message": Raw(item.response.content)}
    return {"type": "errored", "error": Raw(item.response.content)}
