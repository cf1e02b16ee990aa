"""HTTP as the mock sees it, whether it came over a socket or through httpx."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import msgspec

Json = dict[str, Any]
Mishap = Literal["hang", "drip", "cut", "disconnect", "connect_error"]


class Incoming(msgspec.Struct):
    method: str
    origin: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]  # names in lower case
    content: bytes


class Response(msgspec.Struct):
    status: int
    content: bytes
    headers: dict[str, str]
    mishap: Mishap | None = None
    drip_seconds: float = 0.0
    delay: float = 0.0
    done: Callable[[], None] = lambda: None  # the call is no longer in flight


Handler = Callable[[Incoming], Response]


def json_response(body: object, status: int = 200) -> Response:
    return Response(status, msgspec.json.encode(body), {"content-type": "application/json"})


class Rejection(Exception):
    """Ends a request with an error, which its wire puts in the vendor's own body."""

    def __init__(
        self, status: int, message: str, *, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.param = param


def json_object(content: bytes) -> Json:
    try:
        return msgspec.json.decode(content, type=dict)
    except ValueError:
        raise Rejection(400, "The request body is not a valid JSON object.") from None
