"""The HTTP application, and the server around it."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from urllib.parse import quote

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse

from venire.core import SetupError
from venire.service.context import ServiceContext
from venire.service.http.bodies import Uploads
from venire.service.http.connections import KEEP_ALIVE_SECONDS, Connection, IdleConnections
from venire.service.http.problems import answer_errors
from venire.service.http.tokens import needs
from venire.service.ingest.intake import Intake
from venire.service.ingest.span_join import SpanJoiner
from venire.service.routes import (
    analysis_pages,
    health,
    labelling,
    langfuse,
    otlp,
    outcomes,
    pages,
    requests,
    sign_in,
)

_SECONDS_TO_FINISH_UPLOADS = 2
SECONDS_TO_FINISH_ANSWERS = 10


def build_app(service: ServiceContext) -> FastAPI:
    app = FastAPI(
        title="Venire",
        version=version("venire"),
        docs_url=None,  # these two pages load scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,
        # OTEL_* variables meant for another program must not open a way out.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    app.state.service = service
    app.state.uploads = Uploads()
    answer_errors(app)
    app.include_router(otlp.router, dependencies=[needs("ingest")])
    for module in (requests, langfuse, outcomes, health, pages, analysis_pages, labelling, sign_in):
        app.include_router(module.router)
    app.include_router(pages.open_router)
    app.add_route("/{path:path}/", _without_slash, ["GET", "POST"], include_in_schema=False)
    return app


async def _without_slash(request: Request) -> Response:
    """The framework's own redirect is absolute, and so would leave a proxy's path prefix."""
    last, query = request.path_params["path"].rpartition("/")[2], request.url.query
    return RedirectResponse(f"../{quote(last)}{'?' * bool(query)}{query}", 307)


def listen(host: str, port: int, option: str = "--port") -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise SetupError(
            f"Cannot listen on {host} port {port}: {cause}. Choose another --host or {option}."
        ) from error


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class HttpServer(uvicorn.Server):
    """`await serve([listener])` runs until `should_exit` is set."""

    def __init__(
        self,
        service: ServiceContext,
        intake: Intake | None = None,
        span_joiner: SpanJoiner | None = None,
    ) -> None:
        """Without an intake, as under `venire view`, it accepts no requests to judge."""
        app = build_app(service)
        app.state.intake, app.state.span_joiner = intake, span_joiner
        self.uploads: Uploads = app.state.uploads
        self._idle = IdleConnections(service.losses)
        config = uvicorn.Config(
            app,
            http=partial(Connection, self._idle),  # type: ignore[arg-type]
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=SECONDS_TO_FINISH_ANSWERS,
        )
        super().__init__(config)

    async def on_tick(self, counter: int) -> bool:
        self._idle.close_expired()
        self._idle.losses.flush()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.uploads.cut_after(_SECONDS_TO_FINISH_UPLOADS)
        await super().shutdown(sockets)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the command handles signals
