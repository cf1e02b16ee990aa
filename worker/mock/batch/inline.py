"""Anthropic's and Gemini's batches, whose requests are sent inline."""

import re
from typing import ClassVar

from msgspec import Raw

from venire.mock.batch.jobs import MEGABYTE, BatchRoutes, MockBatch, MockItem, timestamp
from venire.mock.exchange import Json, Rejection, json_lines, json_object
from venire.mock.providers.base import new_id
from venire.mock.providers.gemini import known_fields

ITEM_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
TYPE = "type.googleapis.com/google.ai.generativelanguage.v1main.GenerateContentBatch"
BATCH_FIELDS = {"model", "displayName", "inputConfig", "priority", "webhookConfig"}
# An item's error carries gRPC's code, not HTTP's.
RPC_CODES = {400: 3, 401: 16, 403: 7, 404: 5, 429: 8, 503: 14, 504: 4}
RPC_INTERNAL = 13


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
        return self.describe(self.open(new_id("msgbatch_"), items, 24, {}))

    def list(self) -> Json:
        return self.listing("after_id", 1000)

    def results(self, job_id: str) -> bytes:
        job = self.find(job_id)
        if job.ended_at is None:
            raise Rejection(400, "The batch has no results yet: it is still processing.")
        return json_lines(
            {"custom_id": item.id, "result": _anthropic_result(item)} for item in job.items
        )

    def delete(self, job_id: str) -> Json:
        job = self.find(job_id)
        if job.ended_at is None:
            raise Rejection(400, "A batch can only be deleted once it has finished processing.")
        job.deleted = True
        return {"id": job.id, "message_batch_id": job.id, "type": "message_batch_deleted"}

    def describe(self, job: MockBatch) -> Json:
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


def _anthropic_result(item: MockItem) -> Json:
    if item.response is None:
        return {"type": "expired"}
    if item.response.status == 200:
        return {"type": "succeeded", "message": Raw(item.response.content)}
    return {"type": "errored", "error": Raw(item.response.content)}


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
        return self.describe(self.open(new_id("batches/"), items, 48, fields))

    def list(self) -> Json:
        size = self.page_size("pageSize", 50, 1000)
        jobs, more = self.page_after(self.incoming.query.get("pageToken"), size)
        page: Json = {"operations": [self.describe(job) for job in jobs]} if jobs else {}
        return page | {"nextPageToken": jobs[-1].id} if more else page

    def get(self, job_id: str) -> Json:
        job = self.find(job_id)
        operation = self.describe(job)
        if operation["metadata"]["state"] == "BATCH_STATE_SUCCEEDED":
            results = [_gemini_result(job, item) for item in job.items]
            output = {"inlinedResponses": {"inlinedResponses": results}}
            operation["metadata"]["output"] = output
            operation["response"] = {"@type": TYPE + "Output", **output}
        return operation

    def delete(self, job_id: str) -> Json:
        self.find(job_id).deleted = True
        return {}

    def describe(self, job: MockBatch) -> Json:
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


def _gemini_result(job: MockBatch, item: MockItem) -> Json:
    label = job.fields["labels"][int(item.id)]
    result: Json = {"metadata": label} if label else {}
    if item.response is None:
        return result | {"error": {"code": RPC_CODES[504], "message": "Deadline expired."}}
    if item.response.status == 200:
        return result | {"response": Raw(item.response.content)}
    message = json_object(item.response.content)["error"]["message"]
    code = RPC_CODES.get(item.response.status, RPC_INTERNAL)
    return result | {"error": {"code": code, "message": message}}
