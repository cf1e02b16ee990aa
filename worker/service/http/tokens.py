"""Bearer tokens, and the roles that they carry."""

import hmac
import secrets
import tempfile
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from venire.core import SetupError
from venire.service.http.problems import HttpProblem
from venire.store.db.sqlite import make_state_dir
from venire.transports.variables import read_variable

Role = Literal["admin", "ingest", "read"]

VARIABLES: dict[Role, str] = {role: f"VENIRE_{role.upper()}_TOKEN" for role in get_args(Role)}


class Tokens:
    """A role's variable holds a token on each line, so a new one can join before the old goes."""

    def __init__(self, environ: Mapping[str, str], state_dir: Path) -> None:
        given = {role: _lines(read_variable(environ, name)) for role, name in VARIABLES.items()}
        self.file = None if any(given.values()) else state_dir / "admin-token"
        if self.file:
            given["admin"] = _lines(_read_or_create_token(self.file))
        self.opens_dashboard = bool(given["admin"] or given["read"])
        self._tokens = [(role, token) for role, tokens in given.items() for token in tokens]
        for role, token in self._tokens:
            if not (token.isascii() and token.isprintable()):
                raise SetupError(f"{VARIABLES[role]} cannot go in a header. Use plain ASCII.")
            if role != "admin" and token in given["admin"]:
                raise SetupError(f"{VARIABLES[role]} is the admin's token too. Give it its own.")

    def authorize(self, authorization: str | None, role: Role, *, basic: bool = False) -> Role:
        """The caller's role, this one or admin. Raises `HttpProblem`, with 401 or 403.

        With `basic`, the token may also be the password of basic authentication.
        """
        cure = f"Send `Authorization: Bearer TOKEN` with the {role} token"
        cure += ", or that token as the password (the secret key)." if basic else "."
        if not authorization or authorization.strip().lower() in ("", "bearer"):
            raise _unauthorized(f"There is no token. {cure}", "Bearer")
        offered = _token_in(authorization, basic)
        if not (roles := self.roles(offered)):
            wrong = "This token is not known" if offered else "The header is in another form"
            raise _unauthorized(f"{wrong}. {cure}", 'Bearer error="invalid_token"')
        if "admin" in roles:
            return "admin"
        if role not in roles:
            raise HttpProblem(403, "forbidden", f"This route needs the token in {VARIABLES[role]}.")
        return role

    def roles(self, offered: str) -> set[Role]:
        return {role for role, token in self._tokens if _same(token, offered)}

    def digests(self, secret: str, offered: str = "") -> dict[str, Role]:
        """A session's secret under each token that may sign in, with its role, admin first.

        If `offered` is one of those tokens, then only under that one.
        """
        tokens = [(role, token) for role, token in self._tokens if role != "ingest"]
        return {
            hmac.new(token.encode(), f"{role}:{secret}".encode(), "sha256").hexdigest(): role
            for role, token in [each for each in tokens if _same(each[1], offered)] or tokens
        }


def _lines(text: str) -> list[str]:
    return [token for line in text.split("\n") if (token := line.strip())]


def _same(token: str, offered: str) -> bool:
    return secrets.compare_digest(token.encode(), offered.encode(errors="replace"))


def _token_in(authorization: str, basic: bool) -> str:
    scheme, _, credentials = authorization.strip().partition(" ")
    if basic and scheme.lower() == "basic":
        with suppress(ValueError):
            return b64decode(credentials).decode().partition(":")[2]
    return credentials.strip() if scheme.lower() == "bearer" else ""


def _unauthorized(detail: str, challenge: str) -> HttpProblem:
    return HttpProblem(401, "unauthorized", detail, headers={"WWW-Authenticate": challenge})


def _read_or_create_token(file: Path) -> str:
    if not file.exists():
        make_state_dir(file.parent)
        # Linked into place whole, with mode 0600, so two processes that start together agree.
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft, suppress(FileExistsError):
            print(secrets.token_urlsafe(32), file=draft, flush=True)
            file.hardlink_to(draft.name)
    if token := file.read_text("utf-8-sig", "replace").strip():
        return token
    raise SetupError(f"{file} is empty. Delete it, and a new token is made.")


Offered = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def needs(role: Role, *, basic: bool = False) -> Any:
    """A route's dependency. Its value is what `Tokens.authorize` gives."""

    async def check(request: Request, _: Offered) -> Role:  # `Offered` is for /openapi.json
        tokens: Tokens = request.app.state.service.tokens
        return tokens.authorize(request.headers.get("authorization"), role, basic=basic)

    return Depends(check)
