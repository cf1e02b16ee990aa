"""Mistral's batch jobs, from files or inline."""

from typing import ClassVar

from venire.mock.batch.files import FileBatchRoutes, result_line
from venire.mock.batch.jobs import MEGABYTE, MockBatch, MockItem
from venire.mock.exchange import Json, Rejection, json_object
from venire.mock.providers.base import new_id

MAX_INLINE_ITEMS = 10_000


class MistralBatchRoutes(FileBatchRoutes):
    paths: ClassVar = {
        **FileBatchRoutes.paths,
        "create": "POST /v1/batch/jobs",
        "list": "GET /v1/batch/jobs",
        "get": "GET /v1/batch/jobs/([^/]+)",
    }
    max_items = 1_000_000
    max_bytes = 512 * MEGABYTE
    file_fields: ClassVar = {"sample_type": "batch_request", "source": "upload"}

    def create(self) -> Json:
        self.check_size(413)
        body = json_object(self.incoming.content)
        files, inline = body.get("input_files") or [], body.get("requests") or []
        if bool(files) == bool(inline) or len(inline) > MAX_INLINE_ITEMS:
            raise Rejection(422, f"Give either input_files, or up to {MAX_INLINE_ITEMS} requests.")
        lines = inline or [line for file_id in files for line in self.lines(file_id)]
        model = {"model": body["model"]}
        items = [MockItem(line["custom_id"], line["body"] | model) for line in lines]
        self.check_items(items)
        echoed = {"input_files": files, "endpoint": body["endpoint"]}
        echoed |= model | {"metadata": body.get("metadata")}
        job = self.open(new_id(""), items, body.get("timeout_hours", 24), echoed)
        return self._describe(job) | {"status": "QUEUED"}

    def list(self) -> Json:
        jobs, size = self.newest_first(), self.page_size("page_size", 100, 1000)
        if self.incoming.query.get("order_by") == "created":
            jobs.reverse()
        start = int(self.incoming.query.get("page", 0)) * size
        page = [self._describe(job) for job in jobs[start : start + size]]
        return {"object": "list", "data": page, "total": len(jobs)}

    def get(self, job_id: str) -> Json:
        job = self.find(job_id)
        if self.incoming.query.get("inline") == "true" and job.ended_at is not None:
            outputs = [result_line(item) for item in job.items if item.response]
            return self._describe(job) | {"outputs": outputs}
        return self._describe(job)

    def _describe(self, job: MockBatch) -> Json:
        succeeded, errored = job.succeeded, job.errored
        self.publish(job, "output_file", succeeded)
        self.publish(job, "error_file", errored)
        described: Json = {
            "id": job.id,
            "object": "batch",
            "status": "RUNNING",
            "errors": [],
            "created_at": int(job.created_at),
            "total_requests": len(job.items),
            "completed_requests": len(succeeded) + len(errored),
            "succeeded_requests": len(succeeded),
            "failed_requests": len(errored),
            "output_file": None,
            "error_file": None,
        }
        if job.ended_at is not None:
            ending = "TIMEOUT_EXCEEDED" if job.expired else "SUCCESS"
            described |= {"status": ending, "completed_at": int(job.ended_at)}
        return described | job.fields
