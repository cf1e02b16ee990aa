"""Errors, as problem+json (RFC 9457) with a stable `code`."""

from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from venire.store import StoreUnavailable

RETRY_LATER = {"Retry-After": "5"}
_DOORS = {
    **{f"/v1/{door}": door for door in ("requests", "traces", "logs")},
    **dict.fromkeys(("/tt/api/v1/outcomes", "/tt/api/v1/outcomes/otel"), "outcomes"),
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

    def response(self) -> Response:
        title = HTTPStatus(self.status).phrase
        body = {"title": title, "status": self.status, "code": self.code, "detail": str(self)}
        content = msgspec.json.encode(body | self.members)
        return Response(content, self.status, self.headers, "application/problem+json")


def feature_absent(key: str) -> HttpProblem:
    detail = f"This route is switched off. Turn it on with `{key}` in the configuration."
    return HttpProblem(404, "feature_absent", detail, key=key)


def draining() -> HttpProblem:
    detail = "The daemon is stopping. Send this again later."
    return HttpProblem(503, "draining", detail, headers=RETRY_LATER)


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
    problem = _as_problem(error)
    if request.method in ("POST", "PUT"):
        door = _DOORS.get(request.scope["path"], "other")
        # Elsewhere, a detail may quote what was sent.
        is_safe = door in ("requests", "traces", "logs") or problem.status in (401, 403, 404, 413)
        message = f"Rejected a body with {problem.status}. {problem if is_safe else ''}"
        request.app.state.service.losses.reject(door, problem.code, message)
    return problem.response()


def _as_problem(error: Exception) -> HttpProblem:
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
