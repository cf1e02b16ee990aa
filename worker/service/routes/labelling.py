"""The pages on which people label rows, and see what their labels say of a judge."""

from functools import partial
from typing import Annotated

from anyio.to_thread import run_sync
from fastapi import Depends, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field, ValidationError

from venire.evidence.labels.annotation_queue import Strategy
from venire.service.context import CurrentService
from venire.service.dashboard import labelling
from venire.service.dashboard.rendering import (
    CurrentLog,
    link,
    page,
    page_from,
    page_router,
)
from venire.service.dashboard.sessions import may_write, signed_in
from venire.service.http.bodies import malformed, read_body
from venire.store.reporting.browsing import release_picks

router = page_router(signed_in)

_MOST_BYTES = 2**17


@router.get("/judge")
async def judge_page(
    request: Request, service: CurrentService, log: CurrentLog, evaluator: str = ""
) -> Response:
    gather = partial(labelling.evidence_on, config=service.config, log=log, name=evaluator)
    return await page_from(request, "judge", gather)


@router.post("/validate", dependencies=[Depends(may_write)])
async def record_validation(service: CurrentService, evaluator: str) -> Response:
    await run_sync(labelling.validate_named, service.reader, service.config, evaluator)
    return RedirectResponse(link("judge", evaluator=evaluator), 303)


# The labelling page, and what its script asks for. The labels go through the outcomes route.


class PageBody(BaseModel):
    evaluator: str
    strategy: Strategy = "uniform"
    model: str = ""
    rows: Annotated[list[tuple[str, str]], Field(max_length=100)] = []  # ids and content hashes


async def _read_page_body(request: Request, _: Annotated[None, Depends(may_write)]) -> PageBody:
    try:
        return PageBody.model_validate_json(await read_body(request, _MOST_BYTES))
    except ValidationError:
        raise malformed("This is not what the labelling page sends. Reload it.") from None


CurrentBody = Annotated[PageBody, Depends(_read_page_body)]


@router.get("/label")
async def label_page(request: Request, service: CurrentService, evaluator: str = "") -> Response:
    return await page_from(
        request, "label", lambda db: labelling.label_page(db, service.config, evaluator)
    )


@router.post("/label-rows")
async def next_rows(
    request: Request, service: CurrentService, log: CurrentLog, body: CurrentBody
) -> Response:
    judge = await service.reader.read(labelling.judge_named, service.config, body.evaluator)

    def lease_rows() -> Response:
        rows = labelling.lease_rows(
            service.reader, log, judge.judge_version, body.strategy, body.model
        )
        return page(request, "label_rows", rows=rows, scale=judge.judge_version.scale)

    return await run_sync(lease_rows)


@router.post("/label-progress")
async def progress(request: Request, service: CurrentService, body: CurrentBody) -> Response:
    """`rows` holds the one that was just answered, if any."""
    return await page_from(
        request,
        "label_progress",
        lambda db: labelling.progress(db, service.config, body.evaluator, body.rows[:1]),
    )


@router.post("/label-return")
async def return_rows(service: CurrentService, body: CurrentBody) -> Response:
    """Rows that were leased and not answered go back to the queue."""
    judge = await service.store.read(labelling.judge_named, service.config, body.evaluator)
    await service.store.write(release_picks, judge.judge_version.metric, body.rows)
    return Response(status_code=204)
