"""The egress gate: whatever opens a connection needs an `Egress`."""

from dataclasses import dataclass

from venire.core import SetupError


@dataclass(frozen=True, slots=True)
class Egress:
    """Permission to connect. `Settings.egress_for` makes it from one block's `external` key.

    The one exception is for reading a bucket that the user names: `venire.sources.permitted`.
    """

    external: str
    hosts: frozenset[str] | None = None

    def __post_init__(self) -> None:
        if self.external != "allow":
            raise SetupError("Nothing may leave this process without `external: allow`.")

    def allows(self, host: str) -> bool:
        return self.hosts is None or host.lower() in self.hosts

    def check(self, host: str, what: str) -> None:
        """Refuse a host outside `egress.hosts`. The error names `what`, never the host."""
        if not self.allows(host):
            raise SetupError(f"The host of {what} is not in `egress.hosts`. Add it there.")
