"""The pages that look into results: one request, runs, failures and versions."""

from fastapi import Request, Response

from venire.service.dashboard.rendering import CurrentLog, page_from, page_router
from venire.service.dashboard.request import one_request
from venire.service.dashboard.sessions import signed_in

router = page_router(signed_in)


@router.get("/request")
async def request_page(request: Request, log: CurrentLog, id: str, content: str = "") -> Response:
    return await page_from(request, "request", lambda db: one_request(db, log, id, content))
