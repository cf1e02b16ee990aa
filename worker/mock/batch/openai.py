"""OpenAI's Batch API."""

from collections.abc import Sequence
from typing import ClassVar

from venire.mock.batch.files import FileBatchRoutes
from venire.mock.batch.jobs import MEGABYTE, MockBatch, MockItem, listing
from venire.mock.exchange import Json, Rejection, json_object
from venire.mock.providers.base import new_id

ENDPOINT = "/v1/chat/completions"


class OpenAIBatchRoutes(FileBatchRoutes):
    paths: ClassVar = {
        **FileBatchRoutes.paths,
        "create": "POST /v1/batches",
        "list": "GET /v1/batches",
        "get": "GET /v1/batches/([^/]+)",
    }
    max_items = 50_000
    max_bytes = 200 * MEGABYTE
    file_fields: ClassVar = {"status": "processed"}

    def create(self) -> Json:
        body = json_object(self.incoming.content)
        if (body["endpoint"], body["completion_window"]) != (ENDPOINT, "24h"):
            raise Rejection(400, f"Expected endpoint '{ENDPOINT}' and completion_window '24h'.")
        lines = self.lines(body["input_file_id"])
        job = self.open(new_id("batch_"), [], 24, {"metadata": None} | body)
        accepted = self._describe(job) | {"status": "validating"}
        # A file that does not validate is still accepted: the job fails afterwards.
        try:
            _check_lines(lines)
            items = [MockItem(line["custom_id"], line["body"]) for line in lines]
            self.check_items(items)
            job.items = items
        except Rejection as error:
            problem = {"code": error.code, "message": error.message}
            job.fields["errors"], job.ended_at = {"object": "list", "data": [problem]}, self.now
        return accepted

    def list(self) -> Json:
        size = self.page_size("limit", 20, 100)
        jobs, more = self.page_after(self.incoming.query.get("after"), size)
        return listing([self._describe(job) for job in jobs], more) | {"object": "list"}

    def get(self, job_id: str) -> Json:
        return self._describe(self.find(job_id))

    def _describe(self, job: MockBatch) -> Json:
        succeeded, failed = job.succeeded, job.errored + job.expired
        self.publish(job, "output_file_id", succeeded)
        self.publish(job, "error_file_id", failed)
        counts = {"total": len(job.items), "completed": len(succeeded), "failed": len(failed)}
        described: Json = {
            "id": job.id,
            "object": "batch",
            "status": "in_progress",
            "created_at": int(job.created_at),
            "expires_at": int(job.expires_at),
            "request_counts": counts,
            "errors": None,
            "output_file_id": None,
            "error_file_id": None,
        }
        if job.ended_at is not None:
            ending = "failed" if not job.items else "expired" if job.expired else "completed"
            described |= {"status": ending, f"{ending}_at": int(job.ended_at)}
        return described | job.fields


def _check_lines(lines: Sequence[Json]) -> None:
    for line in lines:
        if missing := {"custom_id", "method", "url", "body"} - line.keys():
            message = f"Missing required parameter: '{min(missing)}'."
            raise Rejection(400, message, code="missing_required_parameter")
        if (line["method"], line["url"]) != ("POST", ENDPOINT):
            raise Rejection(400, "The URL does not match the batch endpoint.", code="invalid_url")
        if line["body"].get("model") != lines[0]["body"].get("model"):
            raise Rejection(400, "A batch must use a single model.", code="mismatched_model")
