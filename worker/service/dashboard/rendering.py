"""Templates to text, and pages as HTTP responses. All that a template is given is escaped."""

import re
from collections.abc import Callable, Coroutine, Sequence
from datetime import UTC, datetime
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from venire.budget import format_usd
from venire.evidence.reports import runs
from venire.evidence.validation import summary, wording
from venire.judges import Record
from venire.judges.sections import Section, answer, conversation, references
from venire.outcome import Outcome
from venire.service.context import CurrentService
from venire.service.dashboard import charts, timeline
from venire.service.dashboard.following import FollowedConfig, FollowedLog
from venire.service.dashboard.sessions import ViewState, pages_are_on
from venire.service.dashboard.texts import LogIndex
from venire.service.http.problems import HttpProblem
from venire.store import Database, Store, StoreUnavailable

_HERE = Path(__file__).parent
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
ASSETS = {
    file.name: (file.read_bytes(), _TYPES[file.suffix])
    for file in sorted((_HERE / "static").iterdir())
    if file.suffix in _TYPES
}
_ASSETS_VERSION = sha256(b"".join(content for content, _ in ASSETS.values())).hexdigest()[:10]


def render(template: str, **values: object) -> bytes:
    return _templates.get_template(f"{template}.html").render(values).encode(errors="replace")


def link(page: str, **parameters: object) -> str:
    """A relative URL, so that a proxy may serve the pages under any path."""
    given = {name: value for name, value in parameters.items() if value not in (None, "")}
    query = urlencode(given, errors="replace")
    return f"./{page}?{query}" if query else f"./{page}"


def _stylesheet(name: str) -> Markup:
    return Markup('<link rel="stylesheet" href="./static/{}?v={}">').format(name, _ASSETS_VERSION)


def _script(name: str) -> Markup:
    tag = Markup('<script type="module" src="./static/{}?v={}"></script>')
    return tag.format(name, _ASSETS_VERSION)


def _percent(share: float | None, digits: int = 1) -> str:
    return "–" if share is None else f"{share:.{digits}%}"


def _usd(usd: float) -> str:
    return re.sub(r"(\.\d\d+?)0+$", r"\1", format_usd(usd))


def _with_code(text: str) -> Markup:
    """A message as the terminal has it, with what is in backticks set as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _when(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%d %H:%M")


def _verdict(outcome: Outcome) -> tuple[str, str]:
    """A verdict badge's text and colour class."""
    if outcome.status == "failed":
        return "no verdict", "warn"  # "failed" would read as a fail
    if outcome.status != "scored":
        return outcome.status, "plain" if outcome.status == "abstained" else "warn"
    if outcome.winner:
        return "tie" if outcome.winner == "tie" else f"{outcome.winner} wins", "info"
    if outcome.category:
        return outcome.category, {True: "good", False: "bad", None: "info"}[outcome.passed]
    if outcome.passed is None:
        return wording.figure(outcome.value), "info"
    words, tone = ("pass", "good") if outcome.passed else ("fail", "bad")
    return words if outcome.score is None else f"{words} · {outcome.score}", tone


def _asked(record: Record) -> Sequence[Section]:
    return [*conversation(record), *(("reference", text) for text in references(record))]


def _answered(record: Record) -> Sequence[Section]:
    captured = record.response is not None or record.tool_calls or record.state is not None
    return answer(record) if captured else []


def _gist(record: Record) -> str:
    """The start of what the user last said."""
    prompt = next((turn.text for turn in reversed(record.turns) if turn.role == "user"), None)
    return (prompt or record.response or "")[:200]


_templates = Environment(
    loader=FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(
    link=link, charts=charts, runs=runs, wording=wording, assets=_ASSETS_VERSION
)
_templates.globals.update(
    stylesheet=_stylesheet, script=_script, timeline=timeline, summary=summary
)
_templates.filters.update(
    percent=_percent,
    figure=wording.figure,
    number="{:,}".format,
    usd=_usd,
    when=_when,
    with_code=_with_code,
    verdict=_verdict,
    asked=_asked,
    answered=_answered,
    gist=_gist,
)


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
    for name in _templates.list_templates():
        _templates.get_template(name)
    import_module("venire.service.dashboard.overview")
    import_module("venire.service.dashboard.compare")
    import_module("scipy.special")


def view_state(request: Request) -> ViewState | None:
    return getattr(request.app.state, "viewing", None)


def _followed(request: Request) -> tuple[FollowedConfig | None, FollowedLog | None]:
    return getattr(request.app.state, "followed", (None, None))


def page(request: Request, template: str, status: int = 200, **values: object) -> Response:
    viewing = view_state(request)
    html = render(
        template,
        role=getattr(request.state, "role", None),
        judging=viewing is None,
        log=viewing and viewing.log,
        scripted=viewing and viewing.scripted,
        faults=[it.fault for it in _followed(request) if it and it.fault],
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
    needed = [Depends(_follow_config), Depends(pages_are_on), *map(Depends, dependencies)]
    return APIRouter(route_class=PageRoute, dependencies=needed, include_in_schema=False)


async def _follow_config(request: Request, service: CurrentService) -> None:
    if config := _followed(request)[0]:
        await config.refresh(service)


async def _log(request: Request, service: CurrentService) -> LogIndex | None:
    viewing, log = view_state(request), _followed(request)[1]
    if viewing and log:
        viewing.log = await service.reader.read(log.refresh)
    return viewing.log if viewing else None


CurrentLog = Annotated[LogIndex | None, Depends(_log)]
