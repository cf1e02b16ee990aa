"""Every way that data can leave the process, and the variables that each needs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from venire.config.problems import Abandoned, Findings, KeyPath, format_path
from venire.config.schema.block import Block
from venire.transports import Egress, Seat, shown_variable

_VARIABLE_KEYS = ("api_key_env", "endpoint_env", "sidecar_endpoint_env", "url_env", "headers_env")


@dataclass(frozen=True, slots=True)
class EgressPath:
    path: str  # of the block that opens it
    to: str  # a vendor's host or a variable's name, never a URL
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
        return (name and self._environ.get(name, "").strip()) or None

    def note_unset(self, block: Block, at: KeyPath) -> None:
        for key in filter(block.given, _VARIABLE_KEYS):
            if not self.value(name := getattr(block, key)):
                shown = shown_variable(name, key)
                message = f"{shown} is not set. Export it before you send anything."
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

    def check_seat(self, seat: Seat, at: KeyPath) -> None:
        """Refuse now what sending would: a malformed key or URL, or a proxy that is not allowed."""
        if all(self.value(name) for name in (seat.api_key_env, seat.endpoint_env) if name):
            from venire.transports.pool import check_seat  # brings in the HTTP client

            with self._findings.catching(at):
                check_seat(seat, self._environ)

    def add(self, egress: Egress, block: Block, at: KeyPath, key: str, sends: str) -> None:
        """List a path that is not a judge's."""
        self.note_unset(block, at)
        with suppress(Abandoned):
            self.paths.append(
                EgressPath(format_path(at), self.to_variable(egress, block, at, key), sends)
            )


def _host_of(url: str | None) -> str | None:
    try:
        return urlsplit(url or "").hostname
    except ValueError:  # explained by whatever connects to it
        return None
