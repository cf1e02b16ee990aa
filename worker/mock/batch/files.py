"""OpenAI's and Mistral's batches, which read and write files."""

from email import message_from_bytes
from email.policy import HTTP
from typing import ClassVar

from msgspec import Raw

from venire.mock.batch.jobs import MEGABYTE, BatchRoutes, MockBatch, MockItem
from venire.mock.exchange import Json, Rejection, json_lines, json_object
from venire.mock.providers.base import new_id

ENDPOINT = "/v1/chat/completions"


class FileBatchRoutes(BatchRoutes):
    paths: ClassVar = {
        "upload": "POST /v1/files",
        "list_files": "GET /v1/files",
        "results": "GET /v1/files/([^/]+)/content",
        "delete": "DELETE /v1/files/([^/]+)",
    }
    file_fields: ClassVar[Json]

    def upload(self) -> Json:
        self.check_size(413)
        head = f"content-type: {self.incoming.headers['content-type']}\r\n\r\n".encode()
        form = message_from_bytes(head + self.incoming.content, policy=HTTP).walk()
        parts = {part.get_param("name", header="content-disposition"): part for part in form}
        name, content = parts["file"].get_filename(""), parts["file"].get_payload(decode=True)
        if parts["purpose"].get_payload() != "batch":
            raise Rejection(400, "A batch's file must have the purpose 'batch'.", param="purpose")
        if not name.endswith(".jsonl") or not isinstance(content, bytes):
            raise Rejection(400, "Invalid file format for Batch API. Must be .jsonl")
        file_id = self._keep(new_id("file-"), content)
        self.batches.file_names[file_id] = name
        return self._describe_file(file_id)

    def list_files(self) -> Json:
        kept = [file for file in reversed(self.batches.file_names) if file in self.batches.files]
        return {"object": "list", "data": list(map(self._describe_file, kept)), "has_more": False}

    def _describe_file(self, file_id: str) -> Json:
        return self.file_fields | {
            "id": file_id,
            "object": "file",
            "bytes": len(self.batches.files[file_id]),
            "created_at": int(self.now),
            "filename": self.batches.file_names[file_id],
            "purpose": "batch",
        }

    def results(self, file_id: str) -> bytes:
        if file_id not in self.batches.files:
            raise Rejection(404, f"No such File object: {file_id}")
        return self.batches.files[file_id]

    def delete(self, file_id: str) -> Json:
        self.results(file_id)
        del self.batches.files[file_id]
        return {"id": file_id, "object": "file", "deleted": True}

    def lines(self, file_id: str) -> list[Json]:
        return [json_object(line) for line in self.results(file_id).splitlines()]

    def publish(self, job: MockBatch, field: str, items: list[MockItem]) -> None:
        """Names a file of these items' results in the job's `field`, once."""
        if items and field not in job.fields:
            job.fields[field] = self._keep(new_id("file-"), json_lines(map(_result_line, items)))

    def _keep(self, file_id: str, content: bytes) -> str:
        self.batches.files[file_id] = content
        return file_id


def _result_line(item: MockItem) -> Json:
    line: Json = {"id": new_id("batch_req_"), "custom_id": item.id, "response": None, "error": None}
    if item.response is None:
        message = "This request could not be executed before the completion window expired."
        return line | {"error": {"code": "batch_expired", "message": message}}
    response = {"status_code": item.response.status, "body": Raw(item.response.content)}
    return line | {"response": response}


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
        accepted = self.describe(job) | {"status": "validating"}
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
        return self.listing("after", 100) | {"object": "list"}

    def describe(self, job: MockBatch) -> Json:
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


def _check_lines(lines: list[Json]) -> None:
    for line in lines:
        if missing := {"custom_id", "method", "url", "body"} - line.keys():
            message = f"Missing required parameter: '{min(missing)}'."
            raise Rejection(400, message, code="missing_required_parameter")
        if (line["method"], line["url"]) != ("POST", ENDPOINT):
            raise Rejection(400, "The URL does not match the batch endpoint.", code="invalid_url")
        if line["body"].get("model") != lines[0]["body"].get("model"):
            raise Rejection(400, "A batch must use a single model.", code="mismatched_model")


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
        body = json_object(self.incoming.content)
        lines = [line for file_id in body["input_files"] for line in self.lines(file_id)]
        items = [
            MockItem(line["custom_id"], line["body"] | {"model": body["model"]}) for line in lines
        ]
        self.check_items(items)
        echoed = {key: body.get(key) for key in ("input_files", "endpoint", "model", "metadata")}
        job = self.open(new_id(""), items, body.get("timeout_hours", 24), echoed)
        return self.describe(job) | {"status": "QUEUED"}

    def list(self) -> Json:
        jobs, size = self.newest_first(), self.page_size("page_size", 100, 1000)
        start = int(self.incoming.query.get("page", 0)) * size
        page = [self.describe(job) for job in jobs[start : start + size]]
        return {"object": "list", "data": page, "total": len(jobs)}

    def describe(self, job: MockBatch) -> Json:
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
