"""Every way that data can leave the process, and the variables that each needs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from venire.config.problems import Abandoned, Findings, KeyPath, format_path
from venire.config.schema.block import Block
from venire.core import SetupError
from venire.transports import Egress, Seat, shown_variable
from venire.transports.clouds import CLOUDS, missing_extra
from venire.transports.providers import provider_for
from venire.transports.variables import read_variable

_VARIABLE_KEYS = (
    *("api_key_env", "endpoint_env", "sidecar_endpoint_env", "url_env", "headers_env"),
    *("public_key_env", "secret_key_env"),
)


@dataclass(frozen=True, slots=True)
class EgressPath:
    path: str  # of the block that opens it
    to: str  # a vendor's or proxy's host, or a variable's name, never a URL
    sends: str
    evaluator: str | None = None
    model: str | None = None


class EgressAudit:
    """Lists the egress paths, and checks each one's variables and host."""

    def __init__(self, environ: Mapping[str, str], findings: Findings) -> None:
        self.paths: list[EgressPath] = []
        self.unset = Findings(findings.line_of)
        self._environ = environ
        self._findings = findings

    def value(self, name: str | None) -> str | None:
        with suppress(SetupError):  # `note_unset` reports it
            return read_variable(self._environ, name) or None
        return None

    def note_unset(self, block: Block, at: KeyPath) -> None:
        for key in filter(block.given, _VARIABLE_KEYS):
            try:
                if read_variable(self._environ, name := getattr(block, key)):
                    continue
                message = (
                    f"{shown_variable(name, key)} is not set. Export it before you send anything."
                )
            except SetupError as error:
                message = str(error)
            self.unset.warn((*at, key), message[0].upper() + message[1:])

    def to_variable(self, egress: Egress, block: Block, at: KeyPath, key: str) -> str:
        """Check the host that a variable holds, if it is set, and describe the destination."""
        name = getattr(block, key)
        if (host := _host_of(self.value(name))) and not egress.allows(host):
            message = "The host in this variable is not in `egress.hosts`. Add it there."
            raise self._findings.fatal((*at, key), message)
        return f"the URL in {shown_variable(name, key)}"

    def to_vendor(self, egress: Egress, host: str, at: KeyPath) -> str:
        if not egress.allows(host):
            message = f"Calls {host}, which is not in `egress.hosts`. Add it there."
            raise self._findings.fatal((*at, "model"), message)
        return host

    def add_seat(self, seat: Seat, at: KeyPath, to: str, evaluator: str) -> None:
        """List a seat's paths, and refuse now what sending would, such as a malformed key."""
        if all(map(self.value, seat.variables)):
            from venire.transports.pool import check_seat  # brings in the HTTP client

            with self._findings.catching(at):
                check_seat(seat, self._environ)
        path = EgressPath(format_path(at), to, "prompts and responses", evaluator, seat.model)
        url = self.value(seat.endpoint_env) if seat.endpoint_env else provider_for(seat).vendor_url
        self._list(path, url)
        if seat.cloud:
            cloud = CLOUDS[seat.cloud]
            self._list(replace(path, to=cloud.sources, sends="sign-in requests"), cloud.token_url)
            if problem := missing_extra(seat.cloud):
                self.unset.warn((*at, "auth"), problem)

    def add(self, egress: Egress, block: Block, at: KeyPath, key: str, sends: str) -> None:
        """List a path that is not a judge's."""
        self.note_unset(block, at)
        with suppress(Abandoned):
            path = EgressPath(format_path(at), self.to_variable(egress, block, at, key), sends)
            self._list(path, self.value(getattr(block, key)))

    def _list(self, path: EgressPath, url: str | None) -> None:
        """List a path, and the proxy that it goes through."""
        self.paths.append(path)
        if not (url and any(name.lower().endswith("_proxy") for name in self._environ)):
            return
        from venire.transports.http.environment import parse_url, proxy_for  # brings in httpx

        with suppress(SetupError):  # no HTTP URL: the store's, or one that sending will refuse
            target = parse_url(url, "")
            if found := proxy_for(self._environ, target):
                name, proxy = found
                how = "encrypted" if target.scheme == "https" else "readable, with any key"
                to = f"the proxy {proxy.netloc.decode()} in {name}"
                self.paths.append(replace(path, to=to, sends=f"{path.sends} ({how})"))


def _host_of(url: str | None) -> str | None:
    try:
        return urlsplit(url or "").hostname
    except ValueError:  # explained by whatever connects to it
        return None
