"""What the Langfuse SDK calls. Its secret key is the ingest token."""

from typing import TypeVar

import msgspec
from fastapi import APIRouter, Request, Response

from venire.service.context import CurrentService
from venire.service.http.bodies import malformed, read_body
from venire.service.http.problems import LANGFUSE_OTLP, json_response
from venire.service.http.tokens import needs
from venire.service.routes import otlp

T = TypeVar("T")

router = APIRouter(dependencies=[needs("ingest", basic=True)], include_in_schema=False)
router.include_router(otlp.router, prefix=LANGFUSE_OTLP)

_NAMED = {"id": "venire", "name": "Venire"}
_MEDIA_ID_LENGTH = 22


class _Media(msgspec.Struct):
    sha256: str = msgspec.field(name="sha256Hash")


@router.get("/api/public/projects")
async def list_projects() -> Response:
    """For `auth_check()`."""
    return json_response({"data": [{**_NAMED, "organization": _NAMED, "metadata": {}}]})


@router.post("/api/public/media")
async def decline_media(request: Request) -> Response:
    """The SDK offers each image or sound in a call. With no `uploadUrl`, it uploads nothing."""
    digest = (await _read(request, _Media)).sha256
    media_id = digest.replace("+", "-").replace("/", "_")[:_MEDIA_ID_LENGTH]
    return json_response({"mediaId": media_id, "uploadUrl": None}, 201)


@router.post("/api/public/scores")
async def pass_over_scores(request: Request, service: CurrentService) -> Response:
    """A score does not say whether a person or a model gave it, so none is kept."""
    scores = await _read(request, object)
    count = len(scores) if isinstance(scores, list) else 1
    service.losses.pass_over("outcomes", "langfuse_score", count)
    return json_response({"message": "Accepted"}, 202)


async def _read(request: Request, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(await read_body(request), type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise malformed("The body is not the JSON that the Langfuse SDK sends.") from None
