"""A sidecar, at any path that is no vendor's. Its model is "sidecar", or NAME at /sidecar/NAME."""

import re

import msgspec

from venire.mock.completion import Completion
from venire.mock.exchange import HttpRequest, Json, Rejection
from venire.mock.providers.base import MockVendor
from venire.mock.providers.openai import MockCompatible
from venire.mock.script import Request

NEEDS = {
    "score": {"response"},
    "pointwise-bool": {"criteria", "response"},
    "reference": {"criteria", "response", "references"},
    "pointwise-rubric": {"criteria", "response", "levels"},
    "pairwise": {"criteria", "response_a", "response_b"},
}


class MockSidecar(MockVendor):
    name = "sidecar"
    route = re.compile("")
    needs_key = False
    errors = MockCompatible.errors

    def read(self, incoming: HttpRequest, body: Json) -> Request:
        if body["method"] not in NEEDS:
            raise Rejection(422, f"method must be one of {', '.join(NEEDS)}")
        if missing := NEEDS[body["method"]] - body.keys():
            raise Rejection(422, f"{min(missing)} is required for {body['method']}")
        turns = [message["content"] for message in body.get("messages", ())]
        texts = [body.get(key) for key in ("context", "response", "response_a", "response_b")]
        return Request(
            self.name,
            incoming.path.partition("/sidecar/")[2] or self.name,
            body.get("criteria", ""),
            "\n".join(filter(None, turns + texts)),
            body,
            incoming.headers,
            schema={"properties": {"reason": {"type": "string"}} | _verdict_field(body)},
        )

    def reply(self, request: Request, completion: Completion) -> msgspec.Raw:
        return msgspec.Raw(completion.text.encode())

    def error_body(self, error: Rejection) -> Json:
        return {"detail": error.message}


def _verdict_field(body: Json) -> Json:
    match body["method"]:
        case "score":
            return {"score": {"enum": [0, 1]}}
        case "pointwise-rubric":
            return {"score": {"enum": [int(level) for level in body["levels"]]}}
        case "pairwise":
            return {"winner": {"enum": ["A", "B", "tie"]}}
    return {"pass": {"type": "boolean"}}
