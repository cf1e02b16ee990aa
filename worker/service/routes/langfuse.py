"""What the Langfuse SDK calls. Its secret key is the ingest token."""

from typing import TypeVar

import anyio
import msgspec
from fastapi import APIRouter, Request, Response

from venire.service.context import CurrentService
from venire.service.http.bodies import malformed, read_body
from venire.service.http.problems import LANGFUSE_OTLP, json_response
from venire.service.http.tokens import needs
from venire.service.ingest.external.otel import read_langfuse_score
from venire.service.ingest.external.writing import write_entries
from venire.service.routes import otlp
from venire.sources.values import mapping_of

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
async def take_scores(request: Request, service: CurrentService) -> Response:
    """A score does not say whether a person gave it, so it is an outcome and never a label."""
    scores = await _read(request, object)
    now = service.now()
    listed = scores if isinstance(scores, list) else [scores]
    entries = await anyio.to_thread.run_sync(
        lambda: [read_langfuse_score(mapping_of(it), now) for it in listed]
    )
    receipt = await write_entries(service, entries)
    service.losses.pass_over("outcomes", "langfuse_score", receipt.refused)
    return json_response({"message": "Accepted"}, 202)


async def _read(request: Request, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(await read_body(request), type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise malformed("The body is not the JSON that the Langfuse SDK sends.") from None
