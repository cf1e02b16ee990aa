"""Google's Vertex AI: Gemini, and Claude."""

import re
from typing import ClassVar

from venire.mock.completion import Completion
from venire.mock.exchange import HttpRequest, Json
from venire.mock.providers.anthropic import MockHostedClaude
from venire.mock.providers.base import MockVendor
from venire.mock.providers.gemini import MockGemini
from venire.mock.script import Request

PROJECT = r"/projects/[^/]+/locations/[^/]+"
ERRORS: dict[str, tuple[int, str, str | None]] = {
    "no_key": (401, "Request is missing required authentication credential.", None),
    "bad_key": (401, "Request had invalid authentication credentials.", None),
    "no_credit": (403, "This API method requires billing to be enabled.", "BILLING_DISABLED"),
    "unknown_model": (404, "Publisher Model `{model}` was not found.", None),
}


class MockVertex(MockGemini):
    name = "vertex"
    route = re.compile(rf"/v1(?:beta1)?(?:{PROJECT})?/publishers/google/models/.+:generateContent$")
    errors: ClassVar = {**MockGemini.errors, **ERRORS}

    def key(self, incoming: HttpRequest) -> str | None:
        return super().key(incoming) or MockVendor.key(self, incoming)

    def read(self, incoming: HttpRequest, body: Json) -> Request:
        request = super().read(incoming, body)
        request.flex = incoming.headers.get("x-vertex-ai-llm-shared-request-type") == "flex"
        return request

    def reply(self, request: Request, completion: Completion) -> Json:
        reply = super().reply(request, completion)
        if usage := reply.get("usageMetadata"):
            del usage["serviceTier"]
            usage["trafficType"] = "ON_DEMAND_FLEX" if request.flex else "ON_DEMAND"
        return reply


class MockVertexClaude(MockHostedClaude):
    name = "vertex"
    route = re.compile(rf"/v1{PROJECT}/publishers/anthropic/models/(.+):rawPredict$")
    errors: ClassVar = MockHostedClaude.errors | {
        name: (status, message, None) for name, (status, message, _) in ERRORS.items()
    }

    def key(self, incoming: HttpRequest) -> str | None:
        return MockVendor.key(self, incoming)
