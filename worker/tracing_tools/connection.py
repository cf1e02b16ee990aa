"""Gated JSON requests to one tracing tool, with paging, retries and errors that name the cure."""

import json
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from typing import Any
from urllib.parse import urlencode

from venire.config import Config
from venire.config.schema.tracing_tools import SinkBlock, ToolBlock
from venire.core import Clock, SetupError, VenireError
from venire.transports import Backoff, CallError, CallErrorKind
from venire.transports.http.environment import read_headers, read_key, read_url
from venire.transports.pool import ClientPool, HttpResponse
from venire.transports.providers.errors import error_from_response

TIMEOUT = 60.0
ATTEMPTS = 5  # in an outage
RATE_LIMIT_SECONDS = 600  # that one request may wait for its turn
_BACKOFF = Backoff(0.5, 30, jitter=(0.5, 1))
_MOST_BYTES = 2**29
_CHECK_THE_URL = "Check that `endpoint_env` holds the server's own address, with no route after it."


class NotFound(SetupError):
    """HTTP 404."""

    detail = ""  # the server's words, which are never shown


class Rejected(VenireError):
    """The tool will not take this request, though it may take others."""


class ServerError(CallError):
    """HTTP 5xx with no Retry-After: an outage, or else a request that the server chokes on."""


class Connection:
    def __init__(
        self,
        block: ToolBlock,
        config: Config,
        pool: ClientPool,
        environ: Mapping[str, str],
        clock: Clock,
    ) -> None:
        """Opens no socket. Raises `SetupError` if a variable is unset or malformed."""
        self.is_sink = isinstance(block, SinkBlock)
        self.name = f"{'sink' if self.is_sink else 'source'} {block.id}"
        self.project = block.project or ""
        self.metadata_keys = config.plan.metadata_keys
        self.retries = True  # off where the caller has a back-off of its own
        self.timeout = TIMEOUT
        self._block, self.clock = block, clock
        egress = config.settings.egress_for(block)
        self._endpoint = pool.endpoint(egress, block.endpoint_env, api_key_env=block.api_key_env)
        url = read_url(environ, block.endpoint_env)
        self._root = f"{url.scheme}://{url.netloc.decode()}"
        self._root += url.raw_path.decode().partition("?")[0].rstrip("/")
        self._headers = read_headers(environ, block.headers_env) if block.headers_env else {}
        if block.public_key_env and block.secret_key_env:
            public = read_key(environ, block.public_key_env, "public_key_env")
            secret = read_key(environ, block.secret_key_env, "secret_key_env")
            login = b64encode(f"{public}:{secret}".encode()).decode()
            self._headers["authorization"] = f"Basic {login}"
        # Progress is stored under this, so a block that is pointed elsewhere starts afresh.
        place = sha256(f"{block.kind} {self._root} {self.project}".encode()).hexdigest()[:16]
        self.key = f"{self.name} {place}"

    async def get(self, path: str, **query: Any) -> Any:
        return await self.request("GET", path, query)

    async def pages(
        self, path: str, cursor_in: Callable[[Any], str | None], **query: Any
    ) -> AsyncIterator[Any]:
        used = {query.get("cursor")}
        while True:
            page = await self.get(path, **query)
            cursor = cursor_in(page)
            self.check_progress(used, cursor)
            yield page
            if not cursor:
                return
            query["cursor"] = cursor

    def check_progress(self, used: set[str | None], cursor: str | None) -> None:
        """Adds the next page's cursor to those that a list has used."""
        if cursor and type(cursor) is not str:
            raise TypeError("A cursor is text.")
        if cursor and cursor in used:
            raise VenireError(self.says("The server gives the same pages again and again."))
        used.add(cursor)

    async def request(
        self, method: str, path: str, query: Mapping[str, Any] = {}, body: object = None
    ) -> Any:
        """Raises `CallError` if trying again later may help."""
        given = urlencode({key: it for key, it in query.items() if it is not None}, doseq=True)
        target = f"{self._root}{path}?{given}".removesuffix("?")
        data = b"" if body is None else json.dumps(body).encode()
        attempt, failures, waited = 0, 0, 0.0
        while True:
            attempt += 1
            try:
                return self._read(await self._send(method, target, data))
            except CallError as error:
                if error.kind is CallErrorKind.FATAL:
                    raise SetupError(self.says(str(error))) from None
                failures += error.kind is not CallErrorKind.RATE_LIMITED
                wait = _BACKOFF.seconds(attempt, self.clock, error.retry_after)
                waited += wait
                if not self.retries or failures >= ATTEMPTS or waited > RATE_LIMIT_SECONDS:
                    final = ServerError if isinstance(error, ServerError) else CallError
                    why, asked = self.says(str(error)), error.retry_after
                    raise final(CallErrorKind.TRANSIENT, why, retry_after=asked) from None
            await self.clock.sleep(wait)

    async def _send(self, method: str, target: str, data: bytes) -> HttpResponse:
        try:
            return await self._endpoint.request(
                method,
                target,
                body=data,
                headers=self._headers,
                most_bytes=_MOST_BYTES,
                timeout=self.timeout,
            )
        except CallError as error:
            if error.kind is CallErrorKind.TIMEOUT:  # its own words name a key that only seats have
                raise CallError(error.kind, f"No answer came in {self.timeout:g} s.") from None
            raise

    def _read(self, response: HttpResponse) -> Any:
        """No error quotes the body: it can echo a key or a reason."""
        status, now = response.status, self.clock.time()
        if status in (408, 429) or status >= 500:
            asked = error_from_response(status, response.headers, b"", now, ()).retry_after
            if status == 429:
                why = "HTTP 429: the rate limit is used up."
                raise CallError(CallErrorKind.RATE_LIMITED, why, retry_after=asked)
            why = f"HTTP {status}. Check that the server is well."
            kind = ServerError if status >= 500 and asked is None else CallError
            raise kind(CallErrorKind.TRANSIENT, why, retry_after=asked)
        if status in (401, 403):
            raise SetupError(self.says(f"HTTP {status}. {self._key_cure()}"))
        if 300 <= status < 400:
            raise SetupError(self.says("Redirects are not followed. Give the final URL."))
        if status in (404, 405):
            error = NotFound(self.says(f"HTTP {status}. {_CHECK_THE_URL} It may be too old."))
            error.detail = response.body.decode(errors="replace")
            raise error
        if status not in (200, 201, 202, 204):  # 207 means that part of a list was rejected
            raise Rejected(self.says(f"HTTP {status}. The server's own log should say why."))
        if "html" in response.headers.get("content-type", ""):
            raise SetupError(self.says(f"A web page came in place of data. {_CHECK_THE_URL}"))
        try:
            return json.loads(response.body or b"{}")
        except (ValueError, RecursionError):
            raise CallError(CallErrorKind.TRANSIENT, "The answer was not whole JSON.") from None

    def _key_cure(self) -> str:
        if self._block.secret_key_env:
            return "Check the keys that `public_key_env` and `secret_key_env` name, and the region."
        if self._block.api_key_env:
            may = "write scores" if self.is_sink else "read traces"
            return f"Check the key in the variable that `api_key_env` names, and that it may {may}."
        return "The server wants a key. Put one in a variable, and name that in `api_key_env`."

    def says(self, message: str) -> str:
        return f"The {self.name} ({self._block.kind}): {message}"

    def no_project(self, what: str = "project") -> SetupError:
        cure = "Correct `project`, or the address in `endpoint_env`."
        return SetupError(self.says(f"No {what} {self.project[:80]!r} was found. {cure}"))

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turns an answer of the wrong shape into an error. It must never read as an empty one."""
        try:
            yield
        except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
            why = f"The answer is not in this tool's format. Check `kind`. {_CHECK_THE_URL}"
            raise SetupError(self.says(why)) from error
