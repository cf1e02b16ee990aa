"""The dashboard's pages.

Those that need the statistics import them late, off the event loop: a daemon whose pages are
never opened uses less memory.
"""

import re
from functools import partial
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl

from anyio.to_thread import run_sync
from fastapi import BackgroundTasks, Depends, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field, ValidationError

from venire.evidence.labels.annotation_queue import Strategy
from venire.service.context import CurrentService, ServiceContext
from venire.service.dashboard import labelling
from venire.service.dashboard.outcomes import OutcomeFilter, listing
from venire.service.dashboard.rendering import (
    ASSETS,
    CurrentLog,
    link,
    page,
    page_from,
    page_router,
    view_state,
    warm_up,
)
from venire.service.dashboard.sessions import from_our_page, may_write, sign_in, sign_out, signed_in
from venire.service.http.bodies import malformed, read_body
from venire.service.http.problems import HttpProblem
from venire.store import Database
from venire.store.reporting.browsing import release_picks

router = page_router(signed_in)
open_router = page_router()

_MOST_BYTES = 2**17
_MOST_FORM_BYTES = 2**14
_A_PAGE = re.compile(r"[a-z]*(\?[!-~]*)?")
_SAME_ORIGIN = [Depends(from_our_page)]


@router.get("/")
async def overview_page(
    request: Request, service: CurrentService, span: Literal["24h", "7d", "30d", "all"] = "all"
) -> Response:
    def gather(db: Database) -> dict[str, Any]:
        from venire.service.dashboard.overview import overview

        return overview(db, service, span)

    return await page_from(request, "overview", gather)


@router.get("/outcomes")
async def outcomes_page(
    request: Request,
    service: CurrentService,
    log: CurrentLog,
    wanted: Annotated[OutcomeFilter, Query()],
) -> Response:
    plan = service.config.plan
    return await page_from(request, "outcomes", lambda db: listing(db, plan, log, wanted))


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


# Signing in and out, and the files that every page needs.
@open_router.get("/static/{name}")
async def asset(name: str) -> Response:
    if name not in ASSETS:
        raise HttpProblem(404, "not_found", "There is no such file.")
    content, kind = ASSETS[name]
    return Response(content, media_type=kind, headers={"Cache-Control": "max-age=86400"})


@open_router.get("/sign-in")
async def sign_in_page(
    request: Request, service: CurrentService, background: BackgroundTasks, next: str = ""
) -> Response:
    background.add_task(warm_up)
    return _form(request, service, next)


@open_router.post("/sign-in", dependencies=_SAME_ORIGIN)
async def submit_token(request: Request, service: CurrentService, next: str = "") -> Response:
    form = dict(parse_qsl((await read_body(request, _MOST_FORM_BYTES)).decode(errors="replace")))
    offered, viewing = form.get("token", "").strip(), view_state(request)
    roles = service.tokens.roles(offered)
    invited = viewing is not None and viewing.redeems(offered)
    for role in service.tokens.digests(""):
        if invited or role in roles:
            response = RedirectResponse(f"./{next}" if _A_PAGE.fullmatch(next) else "./", 303)
            await sign_in(request, service, role, response)
            return response
    if roles:
        return _form(request, service, next, "That token only sends traffic in. Use another.")
    used = " A sign-in link works only once." * (viewing is not None)
    return _form(request, service, next, f"That token is not known here.{used}")


@open_router.post("/sign-out", dependencies=_SAME_ORIGIN)
async def leave(request: Request, service: CurrentService) -> Response:
    response = RedirectResponse(link("sign-in"), 303)
    await sign_out(request, service, response)
    return response


def _form(request: Request, service: ServiceContext, next: str, fault: str = "") -> Response:
    made = service.tokens.file is not None
    return page(request, "sign_in", 403 if fault else 200, next=next, fault=fault, made=made)
