"""The dashboard's pages.

Those that need the statistics import them late, off the event loop: a daemon whose pages are
never opened uses less memory.
"""

from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response

from venire.service.context import CurrentService
from venire.service.dashboard.outcomes import OutcomeFilter, listing
from venire.service.dashboard.rendering import (
    ASSETS,
    CurrentLog,
    page_from,
    page_router,
)
from venire.service.dashboard.sessions import signed_in
from venire.service.http.problems import HttpProblem
from venire.store import Database

router = page_router(signed_in)
open_router = page_router()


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


@open_router.get("/static/{name}")
async def asset(name: str) -> Response:
    if name not in ASSETS:
        raise HttpProblem(404, "not_found", "There is no such file.")
    content, kind = ASSETS[name]
    return Response(content, media_type=kind, headers={"Cache-Control": "max-age=86400"})
