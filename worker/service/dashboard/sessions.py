"""Browser sessions, and protection from cross-site request forgery."""

import secrets
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from fastapi import Depends, Request, Response

from venire.evidence.labels.people import is_persons_name
from venire.service.context import CurrentService, ServiceContext
from venire.service.dashboard.texts import LogIndex
from venire.service.http.bodies import read_body
from venire.service.http.problems import HttpProblem, feature_absent
from venire.service.http.tokens import VARIABLES, Offered, Role, needs
from venire.store.daemon.sign_ins import begin_session, end_sessions, live_sessions

SESSION_SECONDS = 14 * 86_400
_NAME_SECONDS = 400 * 86_400  # the longest that browsers keep a cookie
_NAME_COOKIE = "venire-name"  # it has no port, since `view` takes a new one at each start
_MOST_FORM_BYTES = 2**15
_MOST_COOKIES = 4  # of one name


@dataclass(slots=True)
class ViewState:
    """The state of `venire view`: the log that it was given, and its one-time sign-in code."""

    log: LogIndex | None = None
    scripted: bool = False  # it shows the demo
    # It works only once, so unlike a token it is harmless in a terminal's history.
    ticket: str = field(default_factory=lambda: secrets.token_urlsafe(18))

    def redeems(self, offered: str) -> bool:
        valid = secrets.compare_digest(self.ticket.encode(), offered.encode(errors="replace"))
        if valid:
            self.ticket = secrets.token_urlsafe(18)
        return valid


async def pages_are_on(service: CurrentService) -> None:
    if not service.config.settings.dashboard.enabled:
        raise feature_absent("dashboard.enabled")


async def from_our_page(request: Request) -> None:
    """Refuse a cross-origin request. SameSite cookies would let in other ports of this host."""
    if site := request.headers.get("sec-fetch-site"):
        ours = site == "same-origin"
    else:  # browsers send that header only over HTTPS and to loopback
        host = request.headers.get("origin", "").partition("://")[2]
        ours = host == request.headers.get("host")
    if not ours:
        detail = "This did not come from the dashboard's own page. Open the dashboard and retry."
        raise HttpProblem(403, "cross_site", detail)


async def sign_in(
    request: Request, service: ServiceContext, offered: str, response: Response
) -> None:
    secret = secrets.token_urlsafe(32)
    digest = next(iter(service.tokens.digests(secret, offered)))
    await service.store.write(end_sessions, list(_digests(request, service)))
    await service.store.write(begin_session, digest, SESSION_SECONDS)
    _set_cookie(request, response, _cookie(request), secret, SESSION_SECONDS)


async def sign_out(request: Request, service: ServiceContext, response: Response) -> None:
    await service.store.write(end_sessions, list(_digests(request, service)))
    _set_cookie(request, response, _cookie(request), "", 0)


def remember_name(request: Request, response: Response, name: str) -> None:
    _set_cookie(request, response, _NAME_COOKIE, quote(name, safe=""), _NAME_SECONDS)


def name_of(request: Request) -> str:
    """The labeller's, or "" if this browser has not been asked for it."""
    return next(filter(is_persons_name, map(unquote, _cookie_values(request, _NAME_COOKIE))), "")


async def read_form(request: Request) -> dict[str, str]:
    body = (await read_body(request, _MOST_FORM_BYTES)).decode(errors="replace")
    return dict(parse_qsl(body, keep_blank_values=True))


async def signed_in(request: Request, service: CurrentService) -> Role:
    digests = _digests(request, service)
    live = await service.store.read(live_sessions, list(digests)) if digests else ()
    for digest, role in digests.items():
        if digest in live:
            request.state.role = role
            return role
    raise HttpProblem(401, "signed_out", "You are signed out. Reload the page to sign in.")


SignedIn = Annotated[Role, Depends(signed_in)]


async def may_write(request: Request, role: SignedIn) -> None:
    await from_our_page(request)
    if role != "admin":
        detail = f"A read token can only look. Sign in with the one in {VARIABLES['admin']}."
        raise HttpProblem(403, "forbidden", detail)


Caller = Role | Literal["page"]


def page_or(role: Role) -> Any:
    """Like `needs`, but an admin's signed-in page passes too."""
    by_token = needs(role).dependency

    async def check(request: Request, service: CurrentService, offered: Offered) -> Any:
        if offered or _cookie(request) not in request.cookies:
            return await by_token(request, offered)
        await pages_are_on(service)
        await may_write(request, await signed_in(request, service))
        return "page"

    return Depends(check)


def _digests(request: Request, service: ServiceContext) -> dict[str, Role]:
    """The session's digest under each token, so that it ends when its own token is removed."""
    offered = _cookie_values(request, _cookie(request))
    return {digest: role for it in offered for digest, role in service.tokens.digests(it).items()}


def _set_cookie(request: Request, response: Response, name: str, value: str, seconds: int) -> None:
    """With no path, a browser keeps it to the folder of this address: the proxy's prefix."""
    secure = urlsplit(request.headers.get("origin", "")).scheme == "https"
    response.set_cookie(
        name, value, seconds, path=None, httponly=True, samesite="lax", secure=secure
    )


def _cookie_values(request: Request, name: str) -> list[str]:
    """The nearest path's first. `request.cookies` would keep only the whole host's."""
    pairs = (it.strip().partition("=") for it in request.headers.get("cookie", "").split(";"))
    return [value for key, _, value in pairs if key == name and value][:_MOST_COOKIES]


def _cookie(request: Request) -> str:
    """The cookie's name has the port, so two dashboards on one host keep separate sessions."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"venire-{port}" if port.isascii() and port.isdigit() else "venire"
