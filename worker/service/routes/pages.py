"""The dashboard's pages.

Those that need the statistics import them late, off the event loop: a daemon whose pages are
never opened uses less memory.
"""

from typing import Annotated, Any, Literal

from anyio.to_thread import run_sync
from fastapi import Depends, Query, Request, Response
from fastapi.responses import RedirectResponse

from venire.service.context import CurrentService
from venire.service.dashboard.outcomes import OutcomeFilter, listing, one_request
from venire.service.dashboard.rendering import link
from venire.service.dashboard.responses import CurrentLog, page_from, page_router
from venire.service.dashboard.sessions import may_write, signed_in
from venire.store import Database

router = page_router(signed_in)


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


@router.get("/request")
async def request_page(request: Request, log: CurrentLog, id: str, content: str = "") -> Response:
    return await page_from(request, "request", lambda db: one_request(db, log, id, content))


@router.get("/judge")
async def judge_page(
    request: Request, service: CurrentService, log: CurrentLog, evaluator: str = ""
) -> Response:
    def gather(db: Database) -> dict[str, Any]:
        from venire.service.dashboard.judge import evidence_on

        return evidence_on(db, service.config, log, evaluator)

    return await page_from(request, "judge", gather)


@router.post("/validate", dependencies=[Depends(may_write)])
async def record_validation(service: CurrentService, evaluator: str) -> Response:
    def record() -> None:
        from venire.service.dashboard.judge import validate_named

        validate_named(service.reader, service.config, evaluator)

    await run_sync(record)
    return RedirectResponse(link("judge", evaluator=evaluator), 303)
