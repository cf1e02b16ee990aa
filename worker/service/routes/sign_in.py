"""Signing in to the dashboard, and out."""

import re

from fastapi import BackgroundTasks, Depends, Request, Response
from fastapi.responses import RedirectResponse

from venire.service.context import CurrentService, ServiceContext
from venire.service.dashboard.rendering import (
    link,
    page,
    page_router,
    view_state,
    warm_up,
)
from venire.service.dashboard.sessions import from_our_page, read_form, sign_in, sign_out

router = page_router()

_A_PAGE = re.compile(r"[a-z-]*(\?[!-~]*)?")
_SAME_ORIGIN = [Depends(from_our_page)]


@router.get("/sign-in")
async def sign_in_page(
    request: Request, service: CurrentService, background: BackgroundTasks, next: str = ""
) -> Response:
    background.add_task(warm_up)
    return _form(request, service, next)


@router.post("/sign-in", dependencies=_SAME_ORIGIN)
async def submit_token(request: Request, service: CurrentService, next: str = "") -> Response:
    form = await read_form(request)
    offered, viewing = form.get("token", "").strip(), view_state(request)
    roles = service.tokens.roles(offered)
    invited = viewing is not None and viewing.redeems(offered)
    if invited or roles - {"ingest"}:
        response = RedirectResponse(f"./{next}" if _A_PAGE.fullmatch(next) else "./", 303)
        await sign_in(request, service, offered, response)
        return response
    if roles:
        return _form(request, service, next, "That token only sends traffic in. Use another.")
    used = " A sign-in link works only once." * (viewing is not None)
    return _form(request, service, next, f"That token is not known here.{used}")


@router.post("/sign-out", dependencies=_SAME_ORIGIN)
async def leave(request: Request, service: CurrentService) -> Response:
    response = RedirectResponse(link("sign-in"), 303)
    await sign_out(request, service, response)
    return response


def _form(request: Request, service: ServiceContext, next: str, fault: str = "") -> Response:
    made = service.tokens.file is not None
    return page(request, "sign_in", 403 if fault else 200, next=next, fault=fault, made=made)
