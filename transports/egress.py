"""The gate. Whatever opens a connection needs an `Egress`, and only consent makes one."""

from dataclasses import dataclass

from venire.core import SetupError


@dataclass(frozen=True, slots=True)
class Egress:
    external: str
    hosts: frozenset[str] | None = None

    def __post_init__(self) -> None:
        if self.external != "allow":
            raise SetupError("Nothing may leave this process without `external: allow`.")

    def check(self, host: str, what: str) -> None:
        """Refuse a host outside `egress.hosts`. `what` names it without giving it away."""
        if self.hosts is not None and host.lower() not in self.hosts:
            raise SetupError(f"The host of {what} is not in `egress.hosts`. Add it there.")
