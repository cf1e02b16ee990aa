"""Bearer tokens, and the roles that they carry."""

import hmac
import secrets
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from venire.core import SetupError
from venire.service.http.problems import HttpProblem
from venire.store.db.sqlite import make_state_dir

Role = Literal["admin", "ingest", "read"]

VARIABLES: dict[Role, str] = {role: f"VENIRE_{role.upper()}_TOKEN" for role in get_args(Role)}


class Tokens:
    def __init__(self, environ: Mapping[str, str], state_dir: Path) -> None:
        given = {role: environ.get(name, "").strip() for role, name in VARIABLES.items()}
        self._tokens = {role: token for role, token in given.items() if token}
        self.file = None if self._tokens else state_dir / "admin-token"
        if self.file:
            self._tokens["admin"] = _read_or_create_token(self.file)
        for role, token in self._tokens.items():
            if not (token.isascii() and token.isprintable()):
                raise SetupError(f"{VARIABLES[role]} cannot go in a header. Use plain ASCII.")
            if role != "admin" and token == given["admin"]:
                raise SetupError(f"{VARIABLES[role]} is the admin's token too. Give it its own.")

    def roles(self, offered: str) -> set[Role]:
        return {
            role
            for role, token in self._tokens.items()
            if secrets.compare_digest(token.encode(), offered.encode(errors="replace"))
        }

    def digests(self, secret: str) -> dict[Role, str]:
        """A session's secret under the token of each role that may sign in, admin first."""
        return {
            role: hmac.new(token.encode(), f"{role}:{secret}".encode(), "sha256").hexdigest()
            for role, token in self._tokens.items()
            if role != "ingest"
        }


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


def needs(role: Role) -> Any:
    """A route's dependency. Its value is the caller's role: this one, or admin."""

    async def check(request: Request, offered: Offered) -> Role:
        roles = request.app.state.service.tokens.roles(offered.credentials) if offered else ()
        if not roles:
            wrong = "This token is not known" if offered else "There is no token"
            detail = f"{wrong}. Send `Authorization: Bearer TOKEN` with the {role} token."
            raise HttpProblem(401, "unauthorized", detail, headers={"WWW-Authenticate": "Bearer"})
        if "admin" in roles:
            return "admin"
        if role not in roles:
            raise HttpProblem(403, "forbidden", f"This route needs the token in {VARIABLES[role]}.")
        return role

    return Depends(check)
