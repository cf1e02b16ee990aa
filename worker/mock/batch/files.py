"""The files that OpenAI's and Mistral's batches read and write."""

from email import message_from_bytes
from email.policy import HTTP
from typing import ClassVar

from msgspec import Raw

from venire.mock.batch.jobs import BatchRoutes, MockBatch, MockItem, json_lines
from venire.mock.exchange import Json, Rejection, json_object
from venire.mock.providers.base import new_id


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
            job.fields[field] = self._keep(new_id("file-"), json_lines(map(result_line, items)))

    def _keep(self, file_id: str, content: bytes) -> str:
        self.batches.files[file_id] = content
        return file_id


def result_line(item: MockItem) -> Json:
    line: Json = {"id": new_id("batch_req_"), "custom_id": item.id, "response": None, "error": None}
    if item.response is None:
        message = "This request could not be executed before the completion window expired."
        return line | {"error": {"code": "batch_expired", "message": message}}
    response = {"status_code": item.response.status, "body": Raw(item.response.content)}
    return line | {"response": response}
