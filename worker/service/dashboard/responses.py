"""Pages as HTTP responses, errors included."""

from collections.abc import Callable, Coroutine
from importlib import import_module
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute

from venire.service.dashboard.rendering import compile_templates, link, render
from venire.service.dashboard.sessions import ViewState, pages_are_on
from venire.service.dashboard.texts import LogIndex
from venire.service.http.problems import HttpProblem
from venire.store import Database, Store, StoreUnavailable

_ALLOW_SELF = ("style-src", "script-src", "img-src", "connect-src", "form-action")
_ALLOW_NONE = ("default-src", "base-uri", "frame-ancestors")
_POLICY = [*(f"{name} 'none'" for name in _ALLOW_NONE), *(f"{name} 'self'" for name in _ALLOW_SELF)]
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with no-referrer, a form's Origin would be null
}


def warm_up() -> None:
    """Compile the templates and load the slow imports, so that the first page opens quickly."""
    compile_templates()
    for name in ("overview", "judge"):
        import_module(f"venire.service.dashboard.{name}")
    import_module("scipy.special")


def view_state(request: Request) -> ViewState | None:
    return getattr(request.app.state, "viewing", None)


def page(request: Request, template: str, status: int = 200, **values: object) -> Response:
    viewing = view_state(request)
    html = render(
        template,
        role=getattr(request.state, "role", None),
        judging=viewing is None,
        log=viewing and viewing.log,
        **values,
    )
    return Response(html, status, media_type="text/html")


async def page_from(
    request: Request, template: str, gather: Callable[[Database], dict[str, Any]]
) -> Response:
    """Read and render a page off the event loop, on the read connection."""
    reader: Store = request.app.state.service.reader
    return await reader.read(lambda db: page(request, template, **gather(db)))


class PageRoute(APIRoute):
    """A route that adds security headers, and shows errors as pages (as JSON to the script)."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            try:
                response = await handle(request)
            except (HttpProblem, RequestValidationError, StoreUnavailable) as error:
                if getattr(error, "code", "") == "feature_absent" or _is_script(request):
                    raise
                response = _error_page(request, error)
            response.headers.update(_HEADERS)
            response.headers.setdefault("Cache-Control", "no-store")
            return response

        return guarded


def _is_script(request: Request) -> bool:
    return request.headers.get("content-type") == "application/json"


def _error_page(request: Request, error: Exception) -> Response:
    status, detail = 503, "The store cannot be used now. Try again in a moment."
    if isinstance(error, RequestValidationError):
        problems = (f"{it['loc'][-1]}: {it['msg']}." for it in error.errors())
        status, detail = 400, f"This address is not valid. {' '.join(problems)}"
    elif isinstance(error, HttpProblem):
        status, detail = error.status, str(error)
    if status != 401:
        return page(request, "error", status, detail=detail)
    wanted = f"{request.url.path[1:]}?{request.url.query}".rstrip("?")
    return RedirectResponse(link("sign-in", next=wanted if request.method == "GET" else ""), 303)


def page_router(*dependencies: Callable[..., Any]) -> APIRouter:
    needed = [Depends(each) for each in (pages_are_on, *dependencies)]
    return APIRouter(route_class=PageRoute, dependencies=needed, include_in_schema=False)


async def _log(request: Request) -> LogIndex | None:
    viewing = view_state(request)
    return viewing.log if viewing else None


CurrentLog = Annotated[LogIndex | None, Depends(_log)]
