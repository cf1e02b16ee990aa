"""Every way that data can leave the process, and the variables that each needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from venire.config.problems import Findings, KeyPath, Reported, spell
from venire.config.schema.block import Block, rule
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
    def __init__(self, gate: Egress, environ: Mapping[str, str], findings: Findings) -> None:
        self.paths: list[EgressPath] = []
        self.unset = Findings(findings.line_of)
        self._environ = environ
        self._findings = findings
        self.gate = gate

    def value(self, name: str | None) -> str | None:
        return (name and self._environ.get(name, "").strip()) or None

    def note_unset(self, block: Block, at: KeyPath) -> None:
        for key in filter(block.given, _VARIABLE_KEYS):
            with rule:
                if not self.value(name := getattr(block, key)):
                    shown = shown_variable(name, key)
                    message = f"{shown} is not set. Export it before you send anything."
                    self.unset.warn((*at, key), message[0].upper() + message[1:])

    def to_variable(self, block: Block, at: KeyPath, key: str) -> str:
        """Check the host that a variable holds, if it is set, and say where the path leads."""
        name = getattr(block, key)
        if (host := _host_of(self.value(name))) and not self._allows(host):
            self._findings.fault(
                (*at, key), "The host in this variable is not in `egress.hosts`. Add it there."
            )
            raise Reported
        return f"the URL in {shown_variable(name, key)}"

    def to_vendor(self, host: str, at: KeyPath) -> str:
        if not self._allows(host):
            message = f"Calls {host}, which is not in `egress.hosts`. Add it there."
            self._findings.fault((*at, "model"), message)
            raise Reported
        return host

    def rehearse(self, seat: Seat, at: KeyPath) -> None:
        """Refuse now what sending would: a malformed key or URL, or a proxy that is not allowed."""
        if all(self.value(name) for name in (seat.api_key_env, seat.endpoint_env) if name):
            from venire.transports.pool import check_seat  # brings in the HTTP client

            with self._findings.catching(at):
                check_seat(seat, self._environ)

    def open(self, block: Block | None, at: KeyPath, key: str, sends: str) -> None:
        if block is not None:
            self.note_unset(block, at)
            self.paths.append(EgressPath(spell(at), self.to_variable(block, at, key), sends))

    def _allows(self, host: str) -> bool:
        return self.gate.hosts is None or host in self.gate.hosts


def _host_of(url: str | None) -> str | None:
    try:
        return urlsplit(url or "").hostname
    except ValueError:  # explained by whatever connects to it
        return None
