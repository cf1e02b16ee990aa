"""Gemini's batches, with their requests inline."""

from typing import ClassVar

import msgspec

from venire.mock.batch.jobs import MEGABYTE, BatchRoutes, MockBatch, MockItem, timestamp
from venire.mock.exchange import Json, json_object
from venire.mock.providers.base import new_id
from venire.mock.providers.gemini import known_fields

TYPE = "type.googleapis.com/google.ai.generativelanguage.v1main.GenerateContentBatch"
BATCH_FIELDS = {"model", "displayName", "inputConfig", "priority", "webhookConfig"}
# An item's error carries gRPC's code, not HTTP's.
RPC_CODES = {400: 3, 401: 16, 403: 7, 404: 5, 429: 8, 503: 14, 504: 4}
RPC_INTERNAL = 13


class GeminiBatchRoutes(BatchRoutes):
    paths: ClassVar = {
        "create": "POST /v1(?:beta)?/(models/[^/:]+):batchGenerateContent",
        "list": "GET /v1(?:beta)?/batches",
        "get": "GET /v1(?:beta)?/(batches/[^/:]+)",
        "delete": "DELETE /v1(?:beta)?/(batches/[^/:]+)",
    }
    max_items = 1_000_000  # the size is what limits it
    max_bytes = 20 * MEGABYTE

    def create(self, model: str) -> Json:
        self.check_size(400)
        batch = known_fields(json_object(self.incoming.content)["batch"], BATCH_FIELDS)
        lines = batch["inputConfig"]["requests"]["requests"]
        items = [MockItem(str(index), line["request"]) for index, line in enumerate(lines)]
        self.check_items(items)
        labels = [line.get("metadata") for line in lines]
        fields = {"model": model, "displayName": batch.get("displayName"), "labels": labels}
        return _describe(self.open(new_id("batches/"), items, 48, fields))

    def list(self) -> Json:
        size = self.page_size("pageSize", 50, 1000)
        jobs, more = self.page_after(self.incoming.query.get("pageToken"), size)
        page: Json = {"operations": [_describe(job) for job in jobs]} if jobs else {}
        return page | {"nextPageToken": jobs[-1].id} if more else page

    def get(self, job_id: str) -> Json:
        job = self.find(job_id)
        operation = _describe(job)
        if operation["metadata"]["state"] == "BATCH_STATE_SUCCEEDED":
            results = [_result(job, item) for item in job.items]
            output = {"inlinedResponses": {"inlinedResponses": results}}
            operation["metadata"]["output"] = output
            operation["response"] = {"@type": TYPE + "Output", **output}
        return operation

    def delete(self, job_id: str) -> Json:
        self.find(job_id).deleted = True
        return {}


def _describe(job: MockBatch) -> Json:
    metadata = {
        "@type": TYPE,
        "name": job.id,
        "model": job.fields["model"],
        "displayName": job.fields["displayName"],
        "createTime": timestamp(job.created_at),
        "state": "BATCH_STATE_PENDING",
        "batchStats": {"requestCount": str(len(job.items))},
    }
    if job.ended_at is None:
        return {"name": job.id, "metadata": metadata}
    ending = "EXPIRED" if len(job.expired) == len(job.items) else "SUCCEEDED"
    metadata |= {"state": f"BATCH_STATE_{ending}", "endTime": timestamp(job.ended_at)}
    return {"name": job.id, "metadata": metadata, "done": True}


def _result(job: MockBatch, item: MockItem) -> Json:
    label = job.fields["labels"][int(item.id)]
    result: Json = {"metadata": label} if label else {}
    if item.response is None:
        return result | {"error": {"code": RPC_CODES[504], "message": "Deadline expired."}}
    if item.response.status == 200:
        return result | {"response": msgspec.Raw(item.response.content)}
    message = json_object(item.response.content)["error"]["message"]
    code = RPC_CODES.get(item.response.status, RPC_INTERNAL)
    return result | {"error": {"code": code, "message": message}}
