"""Errors with a stable `code`: as problem+json (RFC 9457), or for OTLP as a google.rpc.Status."""

from collections.abc import Mapping
from http import HTTPStatus
from uuid import uuid4

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from google.rpc import code_pb2, status_pb2
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from venire.service.losses import Losses
from venire.store import StoreUnavailable

RETRY_LATER = {"Retry-After": "5"}
PROTOBUF = "application/x-protobuf"
PROTOBUF_TYPES = (PROTOBUF, "application/protobuf")
LANGFUSE_OTLP = "/api/public/otel"

_OTLP_DOORS = {
    f"{prefix}/v1/{door}": door
    for prefix in ("", LANGFUSE_OTLP)
    for door in ("traces", "logs", "metrics")
}
_DOORS = {
    **_OTLP_DOORS,
    "/v1/requests": "requests",
    **{f"/tt/api/v1/{path}": "outcomes" for path in ("outcomes", "outcomes/otel", "feedback")},
}
# Exporters retry UNAVAILABLE and DEADLINE_EXCEEDED, and none of the others here.
_RPC_CODES = {
    400: code_pb2.INVALID_ARGUMENT,
    401: code_pb2.UNAUTHENTICATED,
    403: code_pb2.PERMISSION_DENIED,
    404: code_pb2.UNIMPLEMENTED,
    405: code_pb2.UNIMPLEMENTED,
    408: code_pb2.DEADLINE_EXCEEDED,
    413: code_pb2.INVALID_ARGUMENT,
    415: code_pb2.INVALID_ARGUMENT,
    429: code_pb2.UNAVAILABLE,
    503: code_pb2.UNAVAILABLE,
}


class HttpProblem(Exception):
    """Raise it in a route. `detail` names the cause and the cure."""

    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        *,
        headers: Mapping[str, str] | None = None,
        **members: object,
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.code = code
        self.headers = headers
        self.members = members

    def response(self, **members: object) -> Response:
        title = HTTPStatus(self.status).phrase
        body = {"title": title, "status": self.status, "code": self.code, "detail": str(self)}
        content = msgspec.json.encode(body | members | self.members)
        return Response(content, self.status, self.headers, "application/problem+json")

    def rpc_status(self) -> status_pb2.Status:
        code = _RPC_CODES.get(self.status, code_pb2.INTERNAL)
        return status_pb2.Status(code=code, message=f"{self.code}: {self}")

    def count(self, losses: Losses, door: str) -> None:
        # Elsewhere, a detail may quote what was sent.
        is_safe = door not in ("outcomes", "other") or self.status in (401, 403, 404, 413)
        message = f"Rejected a body with {self.status}. {self if is_safe else ''}"
        losses.reject(door, self.code, message)


def feature_absent(key: str) -> HttpProblem:
    detail = f"This route is switched off. Turn it on with `{key}` in the configuration."
    return HttpProblem(404, "feature_absent", detail, key=key)


def draining() -> HttpProblem:
    detail = "The daemon is stopping. Send this again later."
    return HttpProblem(503, "draining", detail, headers=RETRY_LATER)


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def json_response(result: object, status: int = 200) -> Response:
    """For anything that msgspec encodes, outcomes included."""
    return Response(msgspec.json.encode(result), status, media_type="application/json")


def answer_errors(app: FastAPI) -> None:
    foreseen = (
        HttpProblem,
        HTTPException,
        RequestValidationError,
        StoreUnavailable,
        ClientDisconnect,
    )
    for kind in (*foreseen, Exception):
        app.add_exception_handler(kind, _answer)


async def _answer(request: Request, error: Exception) -> Response:
    problem, path, kind = as_problem(error), request.scope["path"], media_type(request)
    if request.method in ("POST", "PUT") and not _is_probe(request, problem):
        problem.count(request.app.state.service.losses, _DOORS.get(path, "other"))
    if kind in PROTOBUF_TYPES:
        content = problem.rpc_status().SerializeToString()
        return Response(content, problem.status, problem.headers, PROTOBUF)
    if kind == "application/json" and path in _OTLP_DOORS:
        status = problem.rpc_status()
        content = msgspec.json.encode({"code": status.code, "message": status.message})
        return Response(content, problem.status, problem.headers, kind)
    if path.startswith("/tt/"):
        # The `tokentriage` SDK sends its token only after a 401 with such a `type` and
        # `request_id`. `error.message` is what it shows.
        type_ = f"/tt/api/problems/{problem.code}"
        return problem.response(type=type_, request_id=uuid4().hex, error={"message": str(problem)})
    if problem.status == 429 and request.headers.get("user-agent", "").startswith("litellm/"):
        problem.status = 503  # LiteLLM sends a body again after a 5xx, and drops it after a 429
    return problem.response()


def _is_probe(request: Request, problem: HttpProblem) -> bool:
    """The `tokentriage` SDK sends `{}` with no token before each real body."""
    return (
        problem.status == 401
        and request.scope["path"].startswith("/tt/")
        and "authorization" not in request.headers
        and request.headers.get("content-length") == "2"
    )


def as_problem(error: Exception) -> HttpProblem:
    match error:
        case HttpProblem():
            return error
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            detail = f"{error.detail}. /openapi.json lists the routes."
            return HttpProblem(error.status_code, code, detail, headers=error.headers)
        case RequestValidationError():
            faults = (f"`{fault['loc'][-1]}`: {fault['msg']}." for fault in error.errors())
            return HttpProblem(400, "bad_parameter", " ".join(faults))
        case StoreUnavailable():
            detail = "The store cannot be used now. Send this again later."
            return HttpProblem(503, "store_unavailable", detail, headers=RETRY_LATER)
        case ClientDisconnect():
            return HttpProblem(
                400, "malformed_body", "The connection closed before the body ended."
            )
    # The text of an error that nobody foresaw may hold a key, a URL or a body.
    return HttpProblem(500, "internal_error", f"Unexpected {type(error).__name__}. See the log.")
