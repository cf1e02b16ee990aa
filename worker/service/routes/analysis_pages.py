"""The pages that look into results: one request, runs, failures and versions."""

from typing import Annotated

from fastapi import Query, Request, Response

from venire.service.context import CurrentService
from venire.service.dashboard.rendering import CurrentLog, page_from, page_router
from venire.service.dashboard.request import WantedRequest, one_request
from venire.service.dashboard.sessions import signed_in

router = page_router(signed_in)


@router.get("/request")
async def request_page(
    request: Request,
    service: CurrentService,
    log: CurrentLog,
    wanted: Annotated[WantedRequest, Query()],
) -> Response:
    plan = service.config.plan
    return await page_from(request, "request", lambda db: one_request(db, plan, log, wanted))
